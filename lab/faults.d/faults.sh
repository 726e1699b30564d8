# shellcheck shell=bash
# The faults of lab/faults. Each has three functions, which take the node:
#   stage_NAME   breaks the node
#   bites_NAME   succeeds while the harm can be seen, without asking upkeel
#   heal_NAME    undoes it
# and a pattern, in cause_of, that the hold's title must match.

faults() { echo kubelet containerd firewall cni kube-proxy dns daemonset; }

# cause_of FAULT NODE
cause_of() {
  case $1 in
    kubelet) echo "kubelet on $2 is silent" ;;
    containerd) echo "container runtime is down|pods cannot start on $2" ;;
    firewall) echo "pods on $2 cannot reach .*pod" ;;
    cni) echo "cni plugin not initialized|pods cannot start on $2" ;;
    kube-proxy) echo "pods on $2 cannot reach .*Service" ;;
    dns) echo "pods on $2 cannot reach .*DNS" ;;
    daemonset) echo ingress/edge ;;
  esac
}

# edge_on NODE FIELD: a field of the node's edge pod.
edge_on() { kube -n ingress get pods --field-selector "spec.nodeName=$1" -o jsonpath="{.items[0]$2}"; }

# What the node's edge pod reaches, as in "dns=ok service=failed pod=ok".
# shellcheck disable=SC2016 # the pod's shell expands them
traffic_from() {
  kube -n ingress exec "$(edge_on "$1" .metadata.name)" -- sh -c '
    try() { name=$1; shift; timeout 3 "$@" >/dev/null 2>&1 && echo "$name=ok" || echo "$name=failed"; }
    echo $(try dns nslookup -type=a web.default.svc.cluster.local.) $(try service wget -O- "$0") $(try pod wget -O- "$1")
  ' "http://$WEB/" "http://$(edge_on "$SOUND" .status.podIP):8080/" 2>/dev/null
}

# is_unready_for NODE TEXT: the kubelet itself gives this reason.
is_unready_for() {
  [[ $(kube get node "$1" -o jsonpath='{.status.conditions[?(@.type=="Ready")].message}') == *"$2"* ]]
}

# drop_forwarded NODE CHAIN-TEXT. The rule has a table of its own, which neither kube-proxy nor the CNI plugin rewrites.
drop_forwarded() { on "$1" nft -f - <<<"table inet fault { chain forward { type filter hook forward priority -10; $2; }; }"; }
allow_forwarded() { on "$1" nft -f - <<<'add table inet fault; delete table inet fault'; }

# systemd restarts a service that crashed, and not one that was stopped. A kubelet renews its Lease every 10 s.
stage_kubelet() { on "$1" systemctl stop kubelet; }
bites_kubelet() {
  local renewed
  renewed=$(kube -n kube-node-lease get lease "$1" -o jsonpath='{.spec.renewTime}') &&
    (($(date +%s) - $(date -d "$renewed" +%s) > 15)) && on "$1" '! pgrep -x kubelet'
}
heal_kubelet() { on "$1" systemctl start kubelet; }

# The node's containers go on running.
stage_containerd() { on "$1" systemctl stop containerd; }
bites_containerd() { on "$1" '! ctr --connect-timeout 2s version' && is_unready_for "$1" 'container runtime is down'; }
heal_containerd() { on "$1" systemctl start containerd; }

# Turning off net.ipv4.ip_forward would not last: the CNI plugin turns it on again for the next pod.
stage_firewall() { drop_forwarded "$1" 'policy drop'; }
bites_firewall() { [[ $(traffic_from "$1") == 'dns=failed service=failed pod=failed' ]]; }
heal_firewall() { allow_forwarded "$1"; }

stage_cni() { on "$1" mv /etc/cni/net.d/10-lab.conflist /root/; }
bites_cni() { is_unready_for "$1" 'cni plugin not initialized'; }
# containerd reloads the config when a file is written, and not when one is moved in.
heal_cni() { on "$1" cp /root/10-lab.conflist /etc/cni/net.d/; }

# A kube-proxy that runs would write its rules again. A frozen one has no probe to fail, so its pod stays Ready.
# shellcheck disable=SC2016 # the node's shell expands it
stage_kube_proxy() { on "$1" 'kill -STOP $(pgrep -x kube-proxy) && nft delete table ip kube-proxy'; }
bites_kube_proxy() { [[ $(traffic_from "$1") == 'dns=failed service=failed pod=ok' ]]; }
# shellcheck disable=SC2016 # the node's shell expands it
heal_kube_proxy() {
  on "$1" 'kill -CONT $(pgrep -x kube-proxy)'
  kube -n kube-system delete pods -l k8s-app=kube-proxy --field-selector "spec.nodeName=$1"
}

stage_dns() { drop_forwarded "$1" 'meta l4proto { tcp, udp } th dport 53 drop'; }
bites_dns() { [[ $(traffic_from "$1") == 'dns=failed service=ok pod=ok' ]]; }
heal_dns() { allow_forwarded "$1"; }

stage_daemonset() { on "$1" touch /etc/edge/broken; }
bites_daemonset() {
  [[ $(edge_on "$1" '.status.containerStatuses[0].ready') == false ]] &&
    [[ $(edge_on "$1" '.status.containerStatuses[0].lastState.terminated.exitCode') == 1 ]]
}
heal_daemonset() {
  on "$1" rm -f /etc/edge/broken
  kube -n ingress delete pods --field-selector "spec.nodeName=$1"
}
