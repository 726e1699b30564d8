#!/usr/bin/env bash
# What upkeel prints to put a kubeadm cluster right, run as it is printed.

# printed ID: the commands in the fixes of that finding, with those that a paste leaves out.
printed() {
  awk -v id="[$1]" '/^[^ ]/ { inside = index($0, id); is_fix = 0 } inside && is_fix { print } /^ +fix:$/ { is_fix = 1 }' "$OUT" |
    sed 's/^ *//; s/^#   //; /^#/d; /^$/d' | grep . || die "upkeel printed no command for $1"
}

# as_printed ID PATTERN [NODE]: runs those that match, on the node or else on the bastion. EDIT is what is done in an
# editor, as a sed script.
as_printed() {
  local commands
  commands=$(printed "$1" | grep -E -- "$2" | awk '!seen[$0]++') || die "upkeel printed no $2 for $1"
  log "as printed: $commands"
  if (($# > 2)); then
    on "$3" sh -e <<<"$commands"
  else
    printf '%s\n' "${EDIT:-}" >"$STATE/edit.sed"
    lab exec env KUBE_EDITOR="sed -i -f $STATE/edit.sed" sh -e <<<"$commands"
  fi
}

is_healthy() { within 300 is_settled && within 900 lab exec "${OPERATOR[@]}" check; }

scenario_node_fixes() {
  local before
  on w1 sh -e <<'END'
mkdir -p /root/cut/DEBIAN && cd /root
printf '%s\n' 'Package: cut' 'Version: 1' 'Architecture: all' 'Maintainer: lab' 'Description: cut' >cut/DEBIAN/control
printf '%s\n' '#!/bin/sh' '[ -e /root/cut/once ] || { touch /root/cut/once; kill -KILL $PPID; }' | install /dev/stdin cut/DEBIAN/postinst
dpkg-deb -b cut cut.deb && ! dpkg -i cut.deb
END
  on w2 'mount -t tmpfs -o size=20m tmpfs /var/cache && mkdir /var/cache/hoard && head -c 9M /dev/zero >/var/cache/hoard/file'
  on cp1 mv /etc/kubernetes/admin.conf /root/
  previews --to "$TO"
  as_printed package-manager-interrupted . w1
  as_printed node-disk-full . w2 | grep /var/cache/hoard || die "it does not show what takes the space"
  on w2 umount /var/cache
  as_printed kubeadm-admin-conf . cp1
  previews --to "$TO"
  never_says "blocker "
  on w1 'dpkg --purge cut && rm -r /root/cut*'

  on cp1 "sed '/^kubernetesVersion/a certificateValidityPeriod: 48h' /etc/kubeadm.yaml >/root/short.yaml &&
    kubeadm certs renew apiserver --config /root/short.yaml && sed -i s/48h/1s/ /root/short.yaml &&
    kubeadm certs renew front-proxy-client --config /root/short.yaml && sleep 2"
  before=$(on cp1 pgrep -x "'etcd|kube-apiserver|kube-controller|kube-scheduler'")
  previews --to "$TO"
  says "front-proxy-client has expired" && says "Certificates expire within a week"
  as_printed node-certificate-expired . cp1
  within 200 on cp1 "! ps -p $(paste -sd, <<<"$before")"
  within 200 kube get --raw /readyz
  is_healthy
  previews --to "$TO"
  never_says "blocker " && never_says "Certificates expire"

  renew_a_kubelets_certificate w1
}

# The kubelet that runs keeps the certificate that it has read, so the node stays Ready until its restart.
renew_a_kubelets_certificate() {
  local current=/var/lib/kubelet/pki/kubelet-client-current.pem server make renewed
  on "$1" install /dev/stdin /usr/local/bin/openssl </usr/bin/openssl
  on cp1 kubeadm kubeconfig user --org system:nodes --client-name "system:node:$1" --validity-period 1s |
    sed -n 's/^ *client-.*-data: //p' | while read -r part; do base64 -d <<<"$part"; done |
    on "$1" "cat >$current.expired && ln -sf $current.expired $current"
  previews --to "$TO"
  says "$current expired" && says "set JOIN to what that prints"
  server=$(on "$1" grep server: /etc/kubernetes/kubelet.conf)
  ! as_printed node-certificate-expired . "$1" || die "a paste without the token went through"
  on "$1" test -e $current
  make=$(tr -s ' \n#' ' ' <"$OUT" | grep -o 'kubeadm token create [^.]*')
  on "$1" "JOIN=$(on cp1 "$make") sh" < <(printed node-certificate-expired)
  within 60 on "$1" openssl x509 -checkend 864000 -noout -in $current
  same "its server" "$(on "$1" grep server: /etc/kubernetes/kubelet.conf)" "$server"
  on "$1" "rm /etc/kubernetes/bootstrap-kubelet.conf && systemctl restart kubelet"
  sleep 2 && renewed=$(last_renewal "$1")
  within 60 has_renewed_since "$1" "$renewed"
  is_healthy
  previews --to "$TO"
  never_says "blocker "
  on "$1" rm /usr/local/bin/openssl
}

last_renewal() { kube -n kube-node-lease get lease "$1" -o 'jsonpath={.spec.renewTime}'; }
has_renewed_since() { [[ $(last_renewal "$1") > $2 ]]; }

# give_kubeadm NODE PROGRAM: it is found before the package's.
give_kubeadm() { on "$1" install /dev/stdin /usr/local/bin/kubeadm <"$2"; }

stored_configuration() { kube -n kube-system get configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}'; }

migrate_a_retired_format() {
  local old=1.25.3 before
  "$HERE/../tests/install" $old
  before=$(kube -n kube-system get configmap kubeadm-config -o json | jq -c '{data}')
  kube -n kube-system get configmap kubeadm-config -o yaml |
    sed 's,kubeadm.k8s.io/v1beta4,kubeadm.k8s.io/v1beta2,; /ValidityPeriod:\|encryptionAlgorithm:\|^    proxy:/d' | kube replace -f -
  ! on cp1 kubeadm upgrade node --dry-run >/dev/null || die "kubeadm reads the retired format"
  exits 0 check --to "$TO"
  give_kubeadm cp1 "${UPKEEL_TEST_PROGRAMS:-${XDG_CACHE_HOME:-$HOME/.cache}/upkeel-tests}/$old/bin/kubeadm"
  as_printed kubeadm-state . cp1
  on cp1 rm /usr/local/bin/kubeadm
  same "what is stored" "$(stored_configuration | grep -E '^(apiVersion|kubernetesVersion)' | xargs)" \
    "apiVersion: kubeadm.k8s.io/v1beta3 kubernetesVersion: $FROM"
  on cp1 kubeadm upgrade node --dry-run >/dev/null
  kube -n kube-system patch configmap kubeadm-config -p "$before"
}

# The rollout is paused, so the pods keep their image.
pass_an_unknown_coredns() {
  local image own preflight=(on cp1 kubeadm upgrade apply phase preflight "$TO" --dry-run --yes)
  image=$(kube -n kube-system get deployment coredns -o 'jsonpath={..image}')
  kube -n kube-system rollout pause deployment coredns
  kube -n kube-system set image deployment coredns "coredns=${image%:*}:v1.99.0"
  give_kubeadm cp1 "${LAB_PREFIX:-/opt/kubeadm-lab}/k8s-${TO#v}/bin/kubeadm"
  ! "${preflight[@]}" || die "kubeadm takes a CoreDNS that it does not know"
  exits 1 check --to "$TO"
  "${preflight[@]}" "$(grep -o -- '--ignore-preflight-errors=[A-Za-z,]*' "$OUT")"
  own=$(sed -n "s/.*Set CoreDNS's image to \([^,]*\),.*/\1/p" "$OUT")
  kube -n kube-system set image deployment coredns "coredns=${image%:*}:$own"
  "${preflight[@]}"
  on cp1 rm /usr/local/bin/kubeadm
  previews --to "$TO"
  never_says "blocker "
  kube -n kube-system set image deployment coredns "coredns=$image"
  kube -n kube-system rollout resume deployment coredns
}

scenario_state_fixes() {
  local socket=kubeadm.alpha.kubernetes.io/cri-socket name endpoint
  for name in kubeadm kubelet; do
    kube -n kube-system delete configmap $name-config
    exits 0 check
    sed -i s,FILE,/etc/kubeadm.yaml, "$OUT"
    as_printed kubeadm-state . cp1
  done

  kube annotate node cp1 $socket-
  exits 0 check --to "$TO"
  endpoint=$(as_printed kubeadm-state ^grep cp1 | grep -o 'unix:[^ "]*' | head -n 1)
  EDIT="/^  annotations:/a\\    $socket: $endpoint" as_printed kubeadm-state ^kubectl

  kube label node cp1 node-role.kubernetes.io/control-plane-
  exits 0 check
  as_printed kubeadm-state .

  kube -n kube-system get configmap kubeadm-config -o yaml | sed "s/kubernetesVersion: .*/kubernetesVersion: $TO/" | kube replace -f -
  exits 0 check --to "$TO"
  EDIT="s/kubernetesVersion: .*/kubernetesVersion: $FROM/" as_printed kubeadm-state .

  migrate_a_retired_format
  pass_an_unknown_coredns

  previews --to "$TO"
  never_says kubeadm-state && never_says "blocker "
  on cp1 kubeadm upgrade node --dry-run >/dev/null
}

has_flag() { kube -n kube-system get pod "$1" -o 'jsonpath={.spec.containers[0].command}' | grep -qF -- "$2"; }
most_pods() { kube get node "$1" -o 'jsonpath={.status.capacity.pods}'; }

# add_flag COMPONENT FLAG: by hand, on cp1.
add_flag() {
  on cp1 "sed '/^    - $1\$/a\\    - $2' /etc/kubernetes/manifests/$1.yaml >/root/edited && mv /root/edited /etc/kubernetes/manifests/$1.yaml"
  within 300 has_flag "$1-cp1" "$2"
}

scenario_kept() {
  local config=/var/lib/kubelet/config.yaml skip='["--skip-phases=addon/kube-proxy"]' node
  add_flag kube-controller-manager --terminated-pod-gc-threshold=77
  add_flag kube-scheduler --v=1
  for node in $(nodes); do on "$node" "echo 'containerLogMaxFiles: 7' >>$config"; done
  on w1 "echo 'maxPods: 99' >>$config" && on w2 "echo 'maxPods: 98' >>$config"
  kube -n kube-system patch daemonset kube-proxy -p '{"spec": {"template": {"metadata": {"labels": {"team": "net"}}}}}'
  kube -n kube-system set resources deployment coredns --limits memory=200Mi
  is_healthy
  previews --to "$TO"
  says "--skip-phases=addon/kube-proxy" && says corednsdeployment.yaml && says kubeletconfiguration.yaml

  EDIT='s/controllerManager: {}/controllerManager: {extraArgs: [{name: terminated-pod-gc-threshold, value: "77"}]}/' \
    as_printed static-pod-edited .
  EDIT='/^    kind: KubeletConfiguration/a\    containerLogMaxFiles: 7' as_printed kubelet-edited ^kubectl
  as_printed kubelet-edited ^kubeadm w2
  on w1 "mkdir /root/patches && echo 'maxPods: 99' >/root/patches/kubeletconfiguration.yaml"
  on cp1 'mkdir /root/patches && cat >/root/patches/kube-scheduler+json.yaml' <<<'[{op: add, path: /spec/containers/0/command/-, value: --v=1}]'
  on cp1 'cat >/root/patches/corednsdeployment.yaml' <<<'spec: {template: {spec: {containers: [{name: coredns, resources: {limits: {memory: 200Mi}}}]}}}'

  exits 0 upgrade --to "$TO" --yes --delete-emptydir-data --soak 5s \
    "$(with_settings 'patches = "/root/patches"' "apply-args = $skip" "node-args = $skip")"
  is_upgraded
  has_flag kube-controller-manager-cp1 threshold=77 || die "the flag in extraArgs is gone"
  has_flag kube-scheduler-cp1 --v=1 || die "the flag in the patch is gone"
  same "the pods that the workers take" "$(most_pods w1) $(most_pods w2)" "99 110"
  for node in $(nodes); do on "$node" grep -q "'containerLogMaxFiles: 7'" $config || die "$node has lost the setting"; done
  same "kube-proxy's label" "$(kube -n kube-system get daemonset kube-proxy -o 'jsonpath={.spec.template.metadata.labels.team}')" net
  same "CoreDNS's limit" "$(kube -n kube-system get deployment coredns -o 'jsonpath={..limits.memory}')" 200Mi
}
