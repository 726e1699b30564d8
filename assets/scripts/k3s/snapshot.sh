#!/bin/sh
# snapshot.sh PRODUCT NAME: saves this server's datastore and its token, verifies the copy, and says how to restore it.
name=$2
need_installation
umask 077
kept=$STATE/snapshots/$name database=$DATA/server/db/state.db

verify_etcd() {
  case $1 in
    *.zip)
      if have unzip; then
        unzip -p "$1" >"$kept/unpacked" && is_whole_snapshot "$kept/unpacked" && rm "$kept/unpacked"
      else
        say "with no unzip here, only the archive's end is checked"
        tail -c 22 "$1" | head -c 2 | grep -q PK
      fi
      ;;
    *) is_whole_snapshot "$1" ;;
  esac
}

save_etcd() {
  set -- --name "$name"
  [ "$(installed_minor)" -lt 22 ] || set -- save "$@"
  # The command reads the config file itself, and knows nothing of the service's arguments.
  [ "$CONFIG" = "/etc/rancher/$PRODUCT/config.yaml" ] || set -- "$@" --config "$CONFIG"
  [ "$DATA" = "/var/lib/rancher/$PRODUCT" ] || [ -n "$(from_config data-dir)" ] || set -- "$@" --data-dir "$DATA"
  run "$BINARY" etcd-snapshot "$@"
  folder=$(setting etcd-snapshot-dir)
  file=$(find "$DATA/server/db/snapshots" ${folder:+"$folder"} -maxdepth 1 -name "$name-*" 2>/dev/null | sort | tail -n 1)
  [ -n "$file" ] || die "$PRODUCT succeeded, and there is no $name-* in ${folder:-$DATA/server/db/snapshots}"
  verify_etcd "$file" || die "$file does not match its own checksum"
  say "snapshot: $file on $(uname -n), verified; the token is in $kept"
  say "restore: stop $PRODUCT on every server and put the old binary back. Here run" \
    "\`$PRODUCT server --cluster-reset --cluster-reset-restore-path=$file\` and start $SERVICE." \
    "On the other servers delete $DATA/server/db, and start them."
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
  say "snapshot: $kept on $(uname -n), $checked, with the token"
  say "restore: stop $SERVICE and put the old binary back, delete $database*, copy $kept/state.db* in its place," \
    "and start $SERVICE."
}

kind=$(datastore)
if [ "$kind" = external ]; then
  say "no snapshot was taken: the datastore is not on this server"
  exit 0
elif [ "$kind" = etcd ] && [ "$(installed_minor)" -lt 20 ]; then
  say "no snapshot was taken: this $PRODUCT cannot take one on demand"
  exit 0
fi
state_folder "snapshots/$name"
# The datastore's secrets are encrypted with it.
cp "$DATA/server/token" "$kept/token" || die "cannot copy the server's token"
"save_$kind"
sync
