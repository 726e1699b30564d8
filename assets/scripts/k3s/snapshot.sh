#!/bin/sh
# snapshot.sh PRODUCT NAME VERSION ADDRESS DRIVER: saves this server's datastore and its token, verifies the copy, and
# says how to come back from VERSION. ADDRESS is this node's. DRIVER is ssh or plan.
name=$2 version=$3 address=$4 driver=$5
need_installation
umask 077
kept=$STATE/snapshots/$name database=$DATA/server/db/state.db

save_etcd() {
  set -- --name "$name"
  [ "$(installed_minor)" -lt 22 ] || set -- save "$@"
  # The command reads the config file itself, and knows nothing of the service's arguments.
  [ "$CONFIG" = "/etc/rancher/$PRODUCT/config.yaml" ] || set -- "$@" --config "$CONFIG"
  [ "$DATA" = "/var/lib/rancher/$PRODUCT" ] || [ "$DATA" = "$(from_config data-dir)" ] || set -- "$@" --data-dir "$DATA"
  # Newer releases ask the running server, and look for it only at the default address.
  flag=$([ "$(installed_minor)" -lt 27 ] || "$BINARY" etcd-snapshot save --help 2>&1 | grep -Eo -m 1 -e '--(etcd-)?server ' | tr -d ' ')
  bound=$(setting bind-address | grep -Evx '0\.0\.0\.0|::' || true)
  [ -z "$flag" ] || set -- "$@" "$flag" "$(supervisor_at "${bound:-127.0.0.1}")"
  run "$BINARY" etcd-snapshot "$@"
  directory=$(setting etcd-snapshot-dir)
  saved=$(find "$DATA/server/db/snapshots" ${directory:+"$directory"} -maxdepth 1 -name "$name-*" 2>/dev/null | sort | tail -n 1)
  [ -n "$saved" ] || die "$PRODUCT succeeded, and there is no $name-* in ${directory:-$DATA/server/db/snapshots}"
  # Many releases cannot restore an archive by its path.
  if [ "$saved" != "${saved%.zip}" ]; then
    if have unzip; then unzip -p "$saved"; else gzip -dc <"$saved"; fi >"$kept/etcd.db" || die "cannot unpack $saved"
    saved=$kept/etcd.db
  fi
  is_whole_snapshot "$saved" || die "$saved does not match its own checksum"
  checked=verified
}

# A database and its write-ahead log belong together if no checkpoint came between their copies.
copy_quietly() {
  rm -f "$kept/state.db-wal"
  log_header=$(head -c 32 "$database-wal" 2>/dev/null | sha256sum)
  cp "$database" "$kept/state.db" || die "cannot write to $kept"
  [ ! -e "$database-wal" ] || cp "$database-wal" "$kept/state.db-wal" || die "cannot write to $kept"
  [ "$(sum_of "$database")" = "$(sum_of "$kept/state.db")" ] &&
    [ "$(head -c 32 "$database-wal" 2>/dev/null | sha256sum)" = "$log_header" ]
}

save_sqlite() {
  if have sqlite3; then
    rm -f "$kept/state.db"
    # Unlike .backup, this does not start again whenever k3s writes.
    sqlite3 -cmd '.timeout 30000' "$database" "VACUUM INTO '$kept/state.db'" || retry 120 copy_quietly ||
      die "cannot copy $database"
    [ "$(sqlite3 "$kept/state.db" 'PRAGMA integrity_check')" = ok ] || die "the copy of $database is damaged"
    checked="verified by sqlite3"
  else
    retry 120 copy_quietly || die "$database changed during every copy: install sqlite3 on this node, and retry"
    [ "$(head -c 15 "$kept/state.db")" = "SQLite format 3" ] || die "$database is not an SQLite database"
    checked="verified against the original"
  fi
  saved=$kept/state.db
}

kind=$(datastore)
# The preflight has reported these, and they have been waived. That of a Plan cannot see a missing one.
if [ "$kind" = external ] || [ "$kind-$driver" = missing-ssh ]; then
  say "no snapshot was taken: the datastore is not on this server"
  exit 0
elif [ "$kind" = etcd ] && [ "$(installed_minor)" -lt 20 ]; then
  say "no snapshot was taken: this $PRODUCT cannot take one on demand"
  exit 0
fi
[ "$kind" != missing ] || die "$DATA/server/db holds no datastore"
state_directory "snapshots/$name"
# The datastore's secrets are encrypted with it.
cp "$DATA/server/token" "$kept/token" || die "cannot copy the server's token"
"save_$kind"

old_binary=$PREVIOUS/$PRODUCT
if [ -d /k3os/system ]; then
  old_binary=
elif [ "$driver" = plan ]; then
  # The upgrade image writes over it.
  old_binary=$kept/$PRODUCT
  cp -p "$BINARY" "$old_binary" || die "cannot copy $BINARY to $kept"
fi
{
  say "To go back, do these as root. Paths and services are as on $(uname -n), and may differ on other nodes."
  stop_steps "$version" "$old_binary"
  if [ "$kind" = etcd ]; then etcd_steps "$saved" "$address"; else sqlite_steps "$kept"; fi
} >"$kept/restore.txt"
sync
cat "$kept/restore.txt"
say "snapshot: $saved on $(uname -n), $checked"
say "restore: the steps are in $kept/restore.txt, beside the server's token"
