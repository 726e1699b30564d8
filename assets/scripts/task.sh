#!/bin/sh
# shellcheck disable=SC2153 # STATE comes from common.sh
# Tasks on a node, which outlive the connection that started them. Each has a directory under /var/lib/upkeel/tasks.
#
#   start ID SUPERVISOR SCRIPT   run SCRIPT unless ID is claimed
#   watch ID OFFSET              print the task's output and state as they change, until it ends
#   has NAME SUM                 succeed if that artifact is here
#   receive NAME SUM             store standard input as that artifact

start() {
  dir=$STATE/tasks/$1
  [ ! -e "$dir/claim" ] || return 0
  state_directory "tasks/$1"
  find "$STATE/tasks" -mindepth 1 -maxdepth 1 -mtime +90 -exec rm -rf {} + || true
  say "$2" >"$dir/supervise.$$"
  say "$3" >"$dir/script.$$"
  : >>"$dir/alive"
  exec 9<"$dir/alive"
  flock -s 9
  # In the login's own scope, logind may end the task along with the session.
  set -- setsid sh "$dir/supervise.$$" "$dir" sh "$dir/script.$$"
  if [ -d /run/systemd/system ] && systemd-run --quiet --scope true 2>/dev/null; then
    set -- systemd-run --quiet --scope "$@"
  fi
  "$@" <&9 >/dev/null 2>&1 &
  sleep 0.1 2>/dev/null || true
  retry 30 test -e "$dir/claim" || die "the task could not be recorded in $dir: is the disk full?"
}

state_of() {
  if [ ! -e "$1/claim" ]; then say unclaimed; return; fi
  boot=same-boot
  [ ! -s "$1/boot" ] || [ "$(cat "$1/boot")" = "$(cat /proc/sys/kernel/random/boot_id)" ] || boot=rebooted
  # The lock is tried before the status is read: a task writes its status and then lets go.
  found=running
  ! flock -n "$1/alive" true || found=vanished
  [ ! -s "$1/exit" ] || found=$(cat "$1/exit")
  say "$found $boot"
}

# Sleeps for a second, or until the task has left its status.
await_end() {
  for _ in 1 2 3 4 5; do
    [ ! -s "$dir/exit" ] || return 0
    sleep 0.2 2>/dev/null || { sleep 1; return; }
  done
}

# Each frame is a line of LENGTH, whether more is waiting, and the state, followed by LENGTH bytes of output.
watch() {
  dir=$STATE/tasks/$1 offset=$2
  while :; do
    state=$(state_of "$dir") size=0 more=last
    [ ! -e "$dir/output" ] || size=$(wc -c <"$dir/output")
    length=$((size > offset ? size - offset : 0))
    if [ "$length" -gt 65536 ]; then length=65536 more=more; fi
    say "$length $more $state"
    [ "$length" = 0 ] || tail -c "+$((offset + 1))" "$dir/output" 2>/dev/null | head -c "$length"
    offset=$((offset + length))
    case "$more $state" in
      more*) ;;
      'last running'*) await_end ;;
      *) return ;;
    esac
  done
}

has() { [ -f "$ARTIFACTS/$1" ] && [ "$(sum_of "$ARTIFACTS/$1")" = "$2" ]; }

receive() {
  state_directory artifacts
  part=$ARTIFACTS/.$1.$$
  trap 'rm -f "$part"' EXIT
  cat >"$part" || die "cannot write $ARTIFACTS/$1"
  [ "$(sum_of "$part")" = "$2" ] || die "$1 arrived with the wrong checksum"
  mv "$part" "$ARTIFACTS/$1"
}

case $1 in
  start | watch | has | receive) "$@" ;;
  *) die "no such action: $1" ;;
esac
