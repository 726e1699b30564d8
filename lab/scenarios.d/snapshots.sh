#!/usr/bin/env bash
# The kubeadm driver's snapshot of real etcd. Each scenario puts back what it changed.

ETCD_PROGRAMS=${LAB_PREFIX:-/opt/kubeadm-lab}/etcd/usr/bin

# Arms a run, approves the snapshot alone, and gives the run up.
takes_a_snapshot() {
  printf '%s\n' "$CONTEXT" y s | exits 1 upgrade --to "$TO" --driver kubeadm --delete-emptydir-data
  lab exec "${OPERATOR[@]}" resume --abandon --yes >/dev/null 2>&1 || true
}

give_program() { on cp1 install /dev/stdin "/usr/local/bin/$1" <"$ETCD_PROGRAMS/$1"; }

scenario_snapshot() {
  on cp1 'echo ETCDCTL_CACERT=/root/ca.crt >/etc/root.env && echo "Defaults env_file=/etc/root.env" >/etc/sudoers.d/env'
  takes_a_snapshot
  on cp1 rm /etc/sudoers.d/env /etc/root.env
  says "verified by a trial restore: revision"
}

# As in the image etcd:3.6.4-0, whose etcdctl answers what it lacks with its usage.
scenario_no_etcdutl() {
  local bin
  bin=/proc/$(on cp1 pgrep -x etcd)/root/usr/local/bin
  on cp1 "mv $bin/etcdctl $bin/whole && install /dev/stdin $bin/etcdctl" <<'END'
#!/bin/sh
case "$*" in *'snapshot status'* | *'snapshot restore'*) echo 'Manages etcd node snapshots' ;; *) exec "${0%/*}/whole" "$@" ;; esac
END
  previews --to "$TO"
  cp "$OUT" "$STATE/before-the-fix.log"
  give_program etcdutl
  takes_a_snapshot
  on cp1 "mv $bin/whole $bin/etcdctl && rm /usr/local/bin/etcdutl"
  says "verified by a trial restore: revision"
  cp "$STATE/before-the-fix.log" "$OUT"
  says "blocker snapshot-impossible" && says "Put the etcdutl of an etcd 3.5 release"
}

has_etcd_pods() { [[ $(kube -n kube-system get pods -l component=etcd -o name | wc -l) == "$1" ]] && kube get --raw /readyz; }
is_settled() { kube -n kube-system wait --for=condition=Ready pods --all --timeout=5s; }

set_kubeadm_config() {
  kube -n kube-system create configmap kubeadm-config --from-literal="ClusterConfiguration=$(cat)" --dry-run=client -o yaml |
    kube replace -f -
}

scenario_external() {
  local manifest=/etc/kubernetes/manifests/etcd.yaml stacked=$STATE/stacked.yaml pki=/etc/kubernetes/pki
  local login="caFile: $pki/etcd/ca.crt, certFile: $pki/apiserver-etcd-client.crt, keyFile: $pki/apiserver-etcd-client.key"
  give_program etcd
  on cp1 "mv $manifest /root/ && while pgrep -x etcd >/dev/null; do sleep 1; done &&
    systemd-run --quiet --unit etcd etcd \$(sed -n 's/^ *- \\(--.*\\)/\\1/p' /root/etcd.yaml)"
  within 300 has_etcd_pods 0 && within 300 is_settled
  previews --to "$TO"
  cp "$OUT" "$STATE/before-the-fix.log"
  give_program etcdctl
  kube -n kube-system get configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}' >"$stacked"
  sed "/^etcd:/,/^[a-z]/{/^  /d}; s|^etcd:|etcd: {external: {endpoints: ['https://127.0.0.1:2379'], $login}}|" "$stacked" |
    set_kubeadm_config
  # The controller manager restarts each time that etcd goes, and that is a crashloop until it has run for a while.
  is_healthy
  takes_a_snapshot
  set_kubeadm_config <"$stacked"
  on cp1 "systemctl stop etcd && mv /root/etcd.yaml $manifest && rm /usr/local/bin/etcd{,ctl}"
  within 300 has_etcd_pods 1 && is_healthy
  says "verified by a trial restore: revision"
  cp "$STATE/before-the-fix.log" "$OUT"
  says "blocker snapshot-impossible" && says "etcd is external, and this node has no etcdctl"
  says "unknown etcd-upgrade-unsafe" && says "say so under etcd.external in kubeadm-config"
}
