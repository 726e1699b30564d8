#!/bin/sh
# Restarting the k3s or RKE2 service, whose unit would let a start go on for ever.

# One crash is common while etcd finds its leader.
MOST_STARTS=3
STEADY_SECONDS=5

# Something that differs for each start of the process, the supervisor's own restarts included.
start_mark() {
  case $INIT in
    systemd) unit_property "$SERVICE.service" ExecMainStartTimestampMonotonic ;;
    openrc) cat "/run/openrc/options/$SERVICE/child_pid" 2>/dev/null || true ;;
  esac
}

is_up() {
  case $INIT in
    systemd) [ "$(unit_property "$SERVICE.service" ActiveState)" = active ] ;;
    openrc) is_started "$SERVICE" && kill -0 "$(start_mark)" 2>/dev/null ;;
  esac
}

service_log() {
  case $INIT in
    systemd) journalctl --quiet --no-pager --output=cat --unit="$SERVICE.service" --lines="$1" ;;
    openrc) tail -n "$1" "/var/log/$SERVICE.log" ;;
  esac || true
}

give_up() {
  service_log 200 | grep -E 'level=(fatal|error)|^panic|^[EF][0-9]{4} ' | tail -n 3
  die "$1"
}

# restart_service SECONDS
restart_service() {
  deadline=$(($(date +%s) + $1)) mark=$(start_mark) starts=0 steady=0
  case $INIT in
    systemd)
      systemctl reset-failed "$SERVICE.service" 2>/dev/null || true
      run systemctl restart --no-block "$SERVICE.service"
      ;;
    # The daemon must not inherit the lock that shows this task to be running.
    openrc) run timeout "$1" "/etc/init.d/$SERVICE" restart 9<&- || give_up "$SERVICE did not restart" ;;
  esac
  while [ "$steady" -lt "$STEADY_SECONDS" ]; do
    sleep 1
    now=$(start_mark)
    if [ "$now" != "$mark" ] && [ "${now:-0}" != 0 ]; then mark=$now starts=$((starts + 1)) steady=0; fi
    if [ "$starts" -gt 0 ] && is_up; then
      steady=$((steady + 1))
    elif [ "$starts" -ge "$MOST_STARTS" ]; then
      give_up "$SERVICE keeps stopping: it has been started $starts times"
    elif [ "$(date +%s)" -ge "$deadline" ]; then
      give_up "$SERVICE has not come up within $1 s, and is still trying"
    fi
  done
  say "$SERVICE is up, at $(version_of "$BINARY")"
}

# put SOURCE DESTINATION: the destination is never missing or half written, and the source stays.
put() {
  mkdir -p "$(dirname "$2")"
  rm -f "$2.upkeel"
  ln "$1" "$2.upkeel" 2>/dev/null || cp -p "$1" "$2.upkeel" || die "cannot write $2.upkeel"
  sync "$2.upkeel" 2>/dev/null || sync
  # mv refuses two names of one file.
  if [ "$(stat -c %d:%i "$2" 2>/dev/null)" = "$(stat -c %d:%i "$2.upkeel")" ]; then rm "$2.upkeel"; else mv -f "$2.upkeel" "$2"; fi
}

# put_images DIRECTORY: makes its archives the ones that the service imports.
put_images() {
  for archive in "$1"/*; do
    [ ! -f "$archive" ] || put "$archive" "$IMAGES/${archive##*/}"
  done
}
