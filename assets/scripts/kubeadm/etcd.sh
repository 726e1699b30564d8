#!/bin/sh
# A snapshot of etcd. Stacked etcd's is taken with the etcdctl in its own container, whatever the runtime, and external
# etcd's with this node's etcdctl and the API server's login.
# shellcheck disable=SC2153 # kubeadm.sh and common.sh set them

is_stacked() { [ -f "$MANIFESTS/etcd.yaml" ]; }
manifest_flag() { plain_yaml "$MANIFESTS/$1.yaml" | sed -n "s/^ *- *--$2=//p" | tail -n 1; }
etcd_flag() { tr '\0' '\n' <"/proc/$ETCD/cmdline" | sed -n "s/^--$1=//p" | tail -n 1; }

# etcd's tools refuse a flag that the environment gives too, and would send their calls to root's proxy.
plainly() { env -i PATH="$PATH" ETCDCTL_API=3 "$@"; }

# Sets ETCD to the static pod's process. A workload's etcd may run on the same node.
find_etcd() {
  data_dir=$(manifest_flag etcd data-dir)
  for ETCD in $(processes etcd); do
    if [ "$(etcd_flag data-dir)" = "$data_dir" ] && [ -f "$(etcd_flag cert-file)" ]; then return 0; fi
  done
  return 1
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

image_program() {
  for bin in /usr/local/bin /usr/bin /bin; do
    if [ -e "/proc/$ETCD/root$(container_file "$bin/$1")" ]; then container_file "$bin/$1" && return; fi
  done
  return 1
}

call_etcd() {
  set -- "--endpoints=$ENDPOINT" --dial-timeout=10s "$@"
  if is_stacked; then
    plainly nsenter --target "$ETCD" --mount --pid "$(image_program etcdctl)" "--cacert=$(etcd_flag trusted-ca-file)" \
      "--cert=$(etcd_flag cert-file)" "--key=$(etcd_flag key-file)" "$@"
  else
    for pair in cacert:etcd-cafile cert:etcd-certfile key:etcd-keyfile; do
      login_file=$(manifest_flag kube-apiserver "${pair#*:}")
      set -- ${login_file:+"--${pair%:*}=$login_file"} "$@"
    done
    plainly etcdctl "$@"
  fi 2>"$WORK/errors"
}

# Sets ENDPOINT to a member that answers, with its ETCD_MINOR and MEGABYTES. Or it fails, with WHY and the FIX.
reach_etcd() {
  if is_stacked; then
    WHY="it needs nsenter, and a running etcd whose image has etcdctl" FIX="Install util-linux, or fix etcd."
    find_etcd && have nsenter && image_program etcdctl >/dev/null || return 1
    endpoints=$(etcd_flag advertise-client-urls)
  else
    WHY="etcd is external, and this node has no etcdctl" FIX="Install etcdctl and etcdutl of etcd's own minor on this node."
    have etcdctl || return 1
    endpoints=$(manifest_flag kube-apiserver etcd-servers)
  fi
  for ENDPOINT in $(say "$endpoints" | tr , ' '); do
    call_etcd endpoint status --write-out=fields >"$WORK/status" || continue
    ETCD_MINOR=$(sed -n 's/^"Version" : "\([0-9]*\.[0-9]*\).*/\1/p' "$WORK/status")
    MEGABYTES=$(awk '$1 == "\"DBSize\"" { printf "%d", $3 / 1048576 }' "$WORK/status")
    [ -z "$ETCD_MINOR" ] || return 0
  done
  WHY="etcd does not answer: $(tail -n 1 "$WORK/errors")" FIX="Fix etcd."
  return 1
}

# Sets TOOL to a program that restores this etcd's snapshots, and that runs on the node without the container. etcdctl
# 3.6 has no restore, and answers that command with its usage and status 0. Some images have no etcdutl.
find_restore_tool() {
  for program in etcdutl etcdctl; do
    for TOOL in "$(is_stacked && image_program $program | sed "s,^,/proc/$ETCD/root,")" "$(command -v $program)"; do
      [ -n "$TOOL" ] && plainly "$TOOL" version 2>&1 | grep -q "^$program version: $ETCD_MINOR\\." &&
        plainly "$TOOL" snapshot restore --help 2>&1 | grep -q -- --data-dir && return
    done
  done
  WHY="nothing on this node can restore a snapshot of etcd $ETCD_MINOR"
  FIX="Put the etcdutl of an etcd $ETCD_MINOR release in /usr/local/bin on this node."
  return 1
}

check_snapshot() {
  if ! reach_etcd || ! find_restore_tool; then
    blocker snapshot-impossible "No etcd snapshot can be taken and restored" "$WHY" \
      "$FIX Or take a snapshot yourself, and set snapshot = false under [drivers.kubeadm]."
    return
  fi
  check_disk "$STATE" $((2 * MEGABYTES + 200))
  ! is_stacked || check_disk "$data_dir" $((MEGABYTES + 200))
}

snapshot() {
  if ! reach_etcd || ! find_restore_tool; then die "$WHY. $FIX"; fi
  umask 077
  name=$(date -u +%Y%m%dT%H%M%SZ)-before-v$VERSION
  directory=$STATE/snapshots/$name
  state_directory "snapshots/$name.part"
  copy=$directory.part/etcd.db inside=$directory.part/etcd.db outside=$directory.part/etcd.db
  # The data directory is the one place that both the container and the node can write.
  if is_stacked; then inside=$data_dir/upkeel-snapshot.db outside=/proc/$ETCD/root$data_dir/upkeel-snapshot.db; fi
  trap 'rm -rf "$SCRATCH" "$outside" "$outside.part" "$directory.part"' EXIT
  say "+ etcdctl snapshot save"
  call_etcd snapshot save "$inside" >/dev/null || die "$(tail -n 1 "$WORK/errors")"
  if is_stacked; then cat "$outside" >"$copy" && rm "$outside"; fi
  is_whole_snapshot "$copy" || die "the snapshot does not match its own checksum"

  # Whoever restores has no running etcd to take these from.
  cp "$TOOL" "$directory.part/etcd-tool"
  call_etcd member list | awk -F', ' '{ printf "%s%s=%s", (NR > 1 ? "," : ""), $3, $4 }' >"$directory.part/members"
  [ -s "$directory.part/members" ] || die "etcd did not list its members"
  cp -R "$MANIFESTS" "$directory.part/manifests"
  ! is_stacked || restore_script >"$directory.part/restore.sh"

  if ! plainly "$directory.part/etcd-tool" snapshot restore "$copy" --data-dir "$directory.part/trial" >"$WORK/errors" 2>&1 ||
    [ ! -s "$directory.part/trial/member/snap/db" ]; then
    die "the snapshot cannot be restored: $(tail -n 1 "$WORK/errors")"
  fi
  rm -r "$directory.part/trial"
  status=$(plainly "$directory.part/etcd-tool" snapshot status "$copy" 2>"$WORK/errors" | grep -E '^[0-9a-f]+, [0-9]+, [1-9][0-9]*, ') ||
    die "the snapshot has no status, or no keys: $(tail -n 1 "$WORK/errors")"
  sync "$directory.part"/* "$directory.part"
  mv "$directory.part" "$directory"

  say "$status" | awk -F', ' '{ print "verified by a trial restore: revision " $2 ", " $3 " keys, " $4 }'
  say "snapshot: $NODE:$directory/etcd.db"
  if ! is_stacked; then
    say "restore: etcd is external, so follow the guide of whatever installed it; that directory has etcd-tool and the members"
  elif grep -q , "$directory/members"; then
    say "restore: copy that directory to every control-plane node; as root run 'sh restore.sh stop' on all, then 'sh restore.sh restore' on all"
  else
    say "restore: on $NODE, as root: sh $directory/restore.sh restore"
  fi
}
