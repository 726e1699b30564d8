#!/bin/sh
# A snapshot of stacked etcd, taken with the tools in etcd's own container, whatever the runtime.
# shellcheck disable=SC2153 # kubeadm.sh and common.sh set them

etcd_flag() { tr '\0' '\n' <"/proc/$ETCD/cmdline" | sed -n "s/^--$1=//p" | tail -n 1; }

# Sets ETCD to the static pod's process. A workload's etcd may run on the same node.
find_etcd() {
  data_dir=$(sed -n 's/^ *- "\{0,1\}--data-dir=\([^"]*\).*/\1/p' "$MANIFESTS/etcd.yaml" | tail -n 1)
  for ETCD in $(processes etcd); do
    if [ "$(etcd_flag data-dir)" = "$data_dir" ] && [ -f "$(etcd_flag cert-file)" ]; then return 0; fi
  done
  return 1
}

etcd_tool() {
  for bin in /usr/local/bin /usr/bin /bin; do
    if [ -e "/proc/$ETCD/root$(container_file "$bin/$1")" ]; then say "$bin/$1" && return; fi
  done
  return 1
}

in_etcd() { ETCDCTL_API=3 nsenter --target "$ETCD" --mount --pid "$@"; }

etcdctl_here() {
  in_etcd "$(etcd_tool etcdctl)" "--endpoints=$(etcd_flag advertise-client-urls | cut -d, -f1)" --dial-timeout=10s \
    "--cacert=$(etcd_flag trusted-ca-file)" "--cert=$(etcd_flag cert-file)" "--key=$(etcd_flag key-file)" "$@"
}

check_snapshot() {
  if ! find_etcd || ! have nsenter || ! etcd_tool etcdctl >/dev/null; then
    blocker snapshot-impossible "No etcd snapshot can be taken" "it needs nsenter, and a running etcd whose image has etcdctl" \
      "Take one yourself, and set snapshot = false under [drivers.kubeadm]."
    return
  fi
  megabytes=$(du -m "/proc/$ETCD/root$data_dir/member/snap/db" | cut -f1)
  check_disk "$STATE" $((megabytes + 200))
  check_disk "$data_dir" $((megabytes + 200))
}

snapshot() {
  find_etcd || die "etcd is not running on this node"
  umask 077
  name=$(date -u +%Y%m%dT%H%M%SZ)-before-v$VERSION
  folder=$STATE/snapshots/$name
  state_folder "snapshots/$name.part"
  # The data folder is the one place that both the container and the node can write.
  inside=$data_dir/upkeel-snapshot.db
  outside=/proc/$ETCD/root$inside
  trap 'rm -rf "$SCRATCH" "$outside" "$outside.part" "$folder.part"' EXIT
  say "+ etcdctl snapshot save"
  etcdctl_here snapshot save "$inside" >"$WORK/errors" 2>&1 || die "$(tail -n 1 "$WORK/errors")"

  # etcd 3.6 moved status and restore from etcdctl to etcdutl.
  tool=$(etcd_tool etcdutl || etcd_tool etcdctl)
  status=$(in_etcd "$tool" snapshot status "$inside" 2>"$WORK/errors") || die "$(tail -n 1 "$WORK/errors")"
  copy=$folder.part/etcd.db
  cat "$outside" >"$copy"
  is_whole_snapshot "$copy" || die "the snapshot does not match its own checksum"

  # Whoever restores has no running etcd to take these from.
  cp "/proc/$ETCD/root$(container_file "$tool")" "$folder.part/etcd-tool"
  etcdctl_here member list | awk -F', ' '{ printf "%s%s=%s", (NR > 1 ? "," : ""), $3, $4 }' >"$folder.part/members"
  [ -s "$folder.part/members" ] || die "etcd did not list its members"
  cp -R "$MANIFESTS" "$folder.part/manifests"
  restore_script >"$folder.part/restore.sh"
  sync "$folder.part"/* "$folder.part"
  mv "$folder.part" "$folder"

  say "$status" | awk -F', ' '{ print "verified: revision " $2 ", " $3 " keys, " $4 }'
  say "snapshot: $NODE:$folder/etcd.db"
  if grep -q , "$folder/members"; then
    say "restore: copy that folder to every control-plane node; as root run 'sh restore.sh stop' on all, then 'sh restore.sh restore' on all"
  else
    say "restore: on $NODE, as root: sh $folder/restore.sh restore"
  fi
}

# container_file PATH: follows links as the container would. An absolute one must not lead out to the node.
container_file() {
  path=$1
  for _ in 1 2 3 4 5; do
    link=$(readlink "/proc/$ETCD/root$path") || break
    case $link in /*) path=$link ;; *) path=${path%/*}/$link ;; esac
  done
  say "$path"
}
