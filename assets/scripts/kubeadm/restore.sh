#!/bin/sh
# Puts the etcd snapshot in this directory back, on a kubeadm control-plane node. Run it as root.
# Everything written to the cluster since the snapshot is lost. The data that it replaces is kept beside the new.
#
#   restore.sh stop      unpack the snapshot, then stop this node's control plane. With several members, do this on all first.
#   restore.sh restore   do that if need be, swap the data, and start the control plane
#   restore.sh start     start it again with the data that it had, to go back on a stop
#
# It restores data, not programs. manifests/ has the static pods of the node that took the snapshot, as they were.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
manifests=/etc/kubernetes/manifests
stopped=/etc/kubernetes/manifests.stopped
components='kube-apiserver kube-controller-manager kube-scheduler etcd'

die() { echo "$*" >&2; exit 1; }
plain_yaml() { tr -d "\"'\\r" | sed 's/[[:space:]]#.*//; s/[[:space:]]*$//'; }
etcd_manifest() { { cat "$manifests/etcd.yaml" 2>/dev/null || cat "$stopped/etcd.yaml"; } | plain_yaml; }
flag() { etcd_manifest | sed -n "s/^ *- *--$1=//p" | tail -n 1; }
tool() { env -i ETCDCTL_API=3 "$here/etcd-tool" "$@"; }

# Where the node has etcd's data, which need not be where the container sees it.
find_data() {
  data=$(etcd_manifest | awk '$1 == "volumes:" { inside = 1 } !inside { next }
    sub(/^ *- /, "") { name = path = "" } $1 == "name:" { name = $2 } $1 == "path:" { path = $2 }
    name == "etcd-data" && path { print path; exit }')
  [ -d "$data" ] || die "etcd.yaml has no volume etcd-data with a directory on this node; nothing was changed"
  unpacked=$data/restored-${here##*/}
}

unpack() {
  [ ! -d "$unpacked" ] || return 0
  rm -rf "$unpacked.part"
  # Without a higher revision, controllers and kubelets would go on trusting what they have cached.
  if tool snapshot restore --help 2>&1 | grep -q bump-revision; then set -- --bump-revision 1000000000 --mark-compacted; fi
  if ! tool snapshot restore "$here/etcd.db" --data-dir "$unpacked.part" --name "$(flag name)" \
    --initial-cluster "$(cat "$here/members")" --initial-advertise-peer-urls "$(flag initial-advertise-peer-urls)" "$@" ||
    [ ! -s "$unpacked.part/member/snap/db" ]; then
    rm -rf "$unpacked.part"
    die "the snapshot cannot be unpacked here; nothing was changed. If other nodes are stopped, run there: sh restore.sh start"
  fi
  mv "$unpacked.part" "$unpacked"
}

stop() {
  unpack
  mkdir -p "$stopped"
  # The kubelet runs every file in that directory, a backup copy included.
  for name in $components; do
    for file in "$manifests"/*; do
      [ ! -f "$file" ] || ! plain_yaml <"$file" | grep -qx "  name: $name" || mv "$file" "$stopped/"
    done
    [ ! -e "$manifests/$name.yaml" ] || mv "$manifests/$name.yaml" "$stopped/"
  done
  echo "waiting for the kubelet to stop the control plane"
  waited=0
  while grep -qsx kube-apiserver /proc/[0-9]*/comm || cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' |
    awk -v wanted="$(flag data-dir)" '$0 == "--data-dir=" wanted { found = 1 } END { exit !found }'; do
    waited=$((waited + 1))
    [ "$waited" -lt 300 ] || die "etcd or the API server still runs: is the kubelet up? To go back: sh restore.sh start"
    sleep 1
  done
}

start() {
  rm -rf "$unpacked"
  for name in $components; do
    [ ! -e "$stopped/$name.yaml" ] || mv "$stopped/$name.yaml" "$manifests/"
  done
  [ ! -d "$stopped" ] || rmdir "$stopped" 2>/dev/null || echo "copies of manifests were left in $stopped"
  systemctl restart kubelet
}

restore() {
  stop
  before=$data/member.before-$(date -u +%Y%m%dT%H%M%SZ)
  [ ! -e "$data/member" ] || mv "$data/member" "$before"
  mv "$unpacked/member" "$data/member"
  start
  echo "restored; the data from before is in $before"
}

case ${1:-} in
  stop | start | restore) find_data; "$1" ;;
  *) sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2; exit 2 ;;
esac
