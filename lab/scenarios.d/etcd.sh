#!/usr/bin/env bash
# kubeadm with the etcd and CoreDNS that it installs itself, from LAB_PROGRAMS.

control_plane_nodes() { nodes | grep ^cp; }

# As the members that run report it.
etcd_versions() {
  local node
  for node in $(control_plane_nodes); do on "$node" curl -s localhost:2381/metrics; done |
    sed -n 's/^etcd_server_version{server_version="\(.*\)"}.*/\1/p' | sort -u | xargs
}

dns_version() { kube -n kube-system logs deployment/coredns | sed -n 's/^CoreDNS-//p'; }

# kubeadms_own VERSION PROGRAM
kubeadms_own() {
  "${LAB_PREFIX:-/opt/kubeadm-lab}/k8s-${1#v}/bin/kubeadm" config images list --kubernetes-version "$1" |
    sed -n "s,.*/$2:v\?\([0-9.]*\).*,\1,p"
}

# By the line that the snapshot's step printed.
restore_every_member() {
  local host directory node action
  says "copy that directory to every control-plane node; as root run 'sh restore.sh stop' on all, then 'sh restore.sh restore' on all"
  IFS=: read -r host directory < <(sed -n 's,.*snapshot: \(.*\)/etcd.db,\1,p' "$OUT" | tail -n 1)
  for node in $(control_plane_nodes | grep -vx "$host"); do
    on "$host" tar -cP "$directory" | on "$node" tar -xP
  done
  for action in "$@"; do
    for node in $(control_plane_nodes); do on "$node" "cd $directory && sh restore.sh $action"; done
  done
}

scenario_etcd() {
  local earlier=v${LAB_EARLIER:-1.34.0} stone last node settings
  same "etcd" "$(etcd_versions)" "$(kubeadms_own "$FROM" etcd)"
  kube -n kube-system get configmap coredns -o yaml | sed 's/^\( *\)loadbalance$/&\n\1minimal/' | kube replace -f -
  exits 1 upgrade --to "$earlier" --yes --delete-emptydir-data
  says "would take etcd to 3.6" && says "stops at \`minimal\` in the Corefile"
  stone=$(sed -n 's/.*Set etcd.local.imageTag to \([^,]*\),.*/\1/p' "$OUT")
  settings=$(with_settings "$(grep -o 'apply-args = .*' "$OUT")" 'patches = "/root/patches"')
  EDIT="/^      local:/a\\        imageTag: $stone" as_printed etcd-upgrade-unsafe .

  # On the last node, the new etcd does not start.
  last=$(control_plane_nodes | tail -n 1)
  for node in $(control_plane_nodes); do on "$node" mkdir /root/patches; done
  on "$last" 'cat >/root/patches/etcd+json.yaml' <<<'[{op: add, path: /spec/containers/0/command/-, value: --no-such-flag}]'
  exits 1 upgrade --to "$earlier" --yes --delete-emptydir-data --soak 0s --waive coredns-migration "$settings"
  says "stopping this node's API server" && says "ended the old API server" && says "HELD" && says "no-such-flag"
  on "$last" rm /root/patches/etcd+json.yaml
  exits 0 resume --yes --retry
  is_at "$earlier"
  same "etcd" "$(etcd_versions)" "${stone%-0}"
  same "CoreDNS" "$(dns_version)" "$(kubeadms_own "$earlier" coredns)"

  kube -n kube-system get configmap kubeadm-config -o yaml | sed /imageTag/d | kube replace -f -
  kube create configmap before-the-snapshot
  exits 0 upgrade --to "$TO" --yes --delete-emptydir-data --soak 0s
  is_upgraded
  same "etcd" "$(etcd_versions)" "$(kubeadms_own "$TO" etcd)"

  kube create configmap after-the-snapshot
  kube delete configmap before-the-snapshot
  restore_every_member stop start
  within 300 kube get configmap after-the-snapshot
  restore_every_member stop restore
  within 300 kube get configmap before-the-snapshot
  same "what was written after the snapshot" "$(kube get configmap after-the-snapshot --ignore-not-found)" ""
  is_healthy
  kube scale deployment web --replicas 4 && kube rollout status --timeout=200s deployment/web
}
