#!/bin/sh
# Puts the etcd snapshot in this folder back, on a kubeadm control-plane node. Run it as root.
# Everything written to the cluster since the snapshot is lost. The data that it replaces is kept beside the new.
#
#   restore.sh stop      stop this node's control plane. With several members, do this on all of them first.
#   restore.sh restore   stop it if it runs, restore, and start it again
#
# It restores data, not programs. manifests/ has the static pods of the node that took the snapshot, as they were.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
manifests=/etc/kubernetes/manifests
stopped=/etc/kubernetes/manifests.stopped
components='kube-apiserver kube-controller-manager kube-scheduler etcd'

flag() { sed -n "s/^ *- \"\{0,1\}--$1=\([^\"]*\).*/\1/p" "$stopped/etcd.yaml" | tail -n 1; }

stop() {
  mkdir -p "$stopped"
  for name in $components; do
    [ ! -e "$manifests/$name.yaml" ] || mv "$manifests/$name.yaml" "$stopped/"
  done
  echo "waiting for the kubelet to stop the control plane"
  waited=0
  while grep -qsx kube-apiserver /proc/[0-9]*/comm || cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' |
    awk -v wanted="$(flag data-dir)" '$0 == "--data-dir=" wanted { found = 1 } END { exit !found }'; do
    waited=$((waited + 1))
    [ "$waited" -lt 300 ] || { echo "etcd or the API server still runs: is the kubelet up?" >&2; exit 1; }
    sleep 1
  done
}

restore() {
  stop
  data=$(flag data-dir)
  now=$(date -u +%Y%m%dT%H%M%SZ)
  export ETCDCTL_API=3
  # Without a higher revision, controllers and kubelets would go on trusting what they have cached.
  if "$here/etcd-tool" snapshot restore --help 2>&1 | grep -q bump-revision; then
    set -- --bump-revision 1000000000 --mark-compacted
  fi
  "$here/etcd-tool" snapshot restore "$here/etcd.db" --data-dir "$data/restored-$now" --name "$(flag name)" \
    --initial-cluster "$(cat "$here/members")" --initial-advertise-peer-urls "$(flag initial-advertise-peer-urls)" "$@"
  [ ! -e "$data/member" ] || mv "$data/member" "$data/member.before-$now"
  mv "$data/restored-$now/member" "$data/member"
  rmdir "$data/restored-$now"
  mv "$stopped"/*.yaml "$manifests/"
  rmdir "$stopped"
  systemctl restart kubelet
  echo "restored; the data from before is in $data/member.before-$now"
}

case ${1:-} in
  stop) stop ;;
  restore) restore ;;
  *) sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2; exit 2 ;;
esac
