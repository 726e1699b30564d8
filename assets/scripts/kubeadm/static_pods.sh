#!/bin/sh
# The control plane's processes, while kubeadm or a new kubelet starts them again.
# shellcheck disable=SC2153 # kubeadm.sh and common.sh set them

# own_process NAME: a workload may run a program of that name too, and is not on the node's network.
own_process() {
  for process in $(processes "$1"); do
    [ "$(readlink "/proc/$process/ns/net")" != "$(readlink /proc/1/ns/net)" ] || say "$process"
  done
}

# Sets API_SERVER to the static pod's process.
find_api_server() {
  servers=$(manifest_flag kube-apiserver etcd-servers)
  for API_SERVER in $(own_process kube-apiserver); do
    if tr '\0' '\n' <"/proc/$API_SERVER/cmdline" | grep -qxF -- "--etcd-servers=$servers"; then return 0; fi
  done
  return 1
}

has_no_other_etcd() {
  case ,$(manifest_flag etcd listen-client-urls), in *",$(manifest_flag kube-apiserver etcd-servers),"*) ;; *) return 1 ;; esac
}

# The kubelet's back-off doubles from 10 s with each restart, until the container has run for ten minutes. Up to 20 s that
# costs less than the wait for a hung API server does. A log is named after the count of restarts.
would_restart_soon() {
  [ -z "$(find /var/log/pods/kube-system_kube-apiserver-* -name '[3-9].log' -o -name '[1-9]*[0-9].log' 2>/dev/null)" ] ||
    awk 'NR == 1 { now = $1 } NR == 2 { exit now - $22 / 100 < 660 }' /proc/uptime "/proc/$API_SERVER/stat"
}

is_api_server_running() { grep -qsx kube-apiserver "/proc/$API_SERVER/comm"; }

api_server_command() { tr '\0' ' ' 2>/dev/null <"/proc/$API_SERVER/cmdline"; }

# One that batches its audit events may not have written the last of them, and another may be told to end its watches slowly.
may_be_killed() {
  ! api_server_command |
    grep -Eq -- '--(audit-webhook-config-file|audit-log-mode[= ]batch|shutdown-watch-termination-grace-period)'
}

# Told to stop, it takes no new request and finishes those that it has. Then it lingers a minute for its watches, and
# the kubelet starts no other meanwhile. So that is cut short once etcd is back.
stop_api_server_until_etcd_is_back() {
  is_api_server_running && kill -TERM "$API_SERVER" || return 0
  say "stopping this node's API server while its etcd restarts, so that no request hangs on it"
  old_etcd=$ETCD
  while is_api_server_running; do
    if find_etcd 2>/dev/null && [ "$ETCD" != "$old_etcd" ]; then kill -KILL "$API_SERVER"; fi
    sleep 0.5
  done
}

is_listening() { grep -qs ":$(printf %04X "$1") 0*:0000 0A " "/proc/$API_SERVER/net/tcp" "/proc/$API_SERVER/net/tcp6"; }

# The kubelet tells the old API server to stop, and kills it after 30 s, for which its watches keep it. Only then does
# the new one start. Once it takes no new request, those that it has get 5 s.
end_lingering_api_server() {
  may_be_killed || return 0
  port=$(api_server_command | sed -n 's/.* --secure-port[= ]\([0-9]*\).*/\1/p')
  while is_api_server_running && is_listening "${port:-6443}"; do
    [ -e "$WORK/upgrading" ] || return 0
    sleep 0.5
  done
  sleep 5
  is_api_server_running && ! is_listening "${port:-6443}" && kill -KILL "$API_SERVER" || return 0
  say "ended the old API server, which had stopped listening and was kept only by its watches"
}

# sparing_clients KUBEADM_COMMAND...: an API server whose etcd is away accepts requests and never answers. The kubelet's
# own is among them, and it starts the new etcd only when that has timed out. Kubernetes's manual has the API server
# stopped first. kubeadm renews this certificate only for an etcd that it is about to restart, and needs no API then.
sparing_clients() {
  stops=no
  if is_stacked && has_no_other_etcd && find_etcd && find_api_server && may_be_killed && would_restart_soon; then
    stops=yes
  fi
  say "+ $*"
  { "$@" 2>&1 && : >"$WORK/succeeded"; } | while IFS= read -r line; do
    case $line in
      *'Renewing etcd-server certificate'*) if [ $stops = yes ]; then stop_api_server_until_etcd_is_back & fi ;;
      *' new manifest to '*/kube-apiserver.yaml*) if find_api_server; then end_lingering_api_server & fi ;;
    esac
    # A full disk must not end kubeadm halfway.
    say "$line" || true
  done
  [ -e "$WORK/succeeded" ]
}

log_directories() { ls -d /var/log/pods/kube-system_"$1-$NODE"_* 2>/dev/null || true; }

# telling_lines LOG...: a program that refuses a flag goes on to print its usage.
telling_lines() {
  cut -d' ' -f4- "$@" >"$WORK/log" 2>/dev/null || true
  grep -Ei '^F[0-9]{4} |^(error|panic|fatal)|flag provided but|"level":"(fatal|panic)"|command failed' "$WORK/log" |
    tail -n 2 | grep . || tail -n 5 "$WORK/log"
}

# kubeadm puts back a static pod that does not start, and says only that it timed out. The log goes with that pod.
keep_logs_of_crashes() {
  for component in $COMPONENTS; do log_directories "$component"; done >"$WORK/old-pods"
  while sleep 3 && [ -e "$WORK/upgrading" ]; do
    for component in $COMPONENTS; do
      for pod in $(log_directories "$component" | grep -vxFf "$WORK/old-pods"); do
        [ -n "$(own_process "$component")" ] || ! telling_lines "$pod/$component"/*.log >"$WORK/lines" ||
          [ ! -s "$WORK/lines" ] || mv "$WORK/lines" "$WORK/crash-$component"
      done
    done
  done
}

# upgrade_static_pods KUBEADM_COMMAND...
upgrade_static_pods() {
  : >"$WORK/upgrading"
  # It must not hold the task's lock while it sleeps.
  keep_logs_of_crashes </dev/null >/dev/null 2>&1 9<&- &
  upgraded=0
  sparing_clients "$@" || upgraded=$?
  rm "$WORK/upgrading"
  [ "$upgraded" != 0 ] || return 0
  for component in $COMPONENTS; do
    [ -f "$WORK/crash-$component" ] && say "the new $component did not stay up. From its log:" && cat "$WORK/crash-$component"
  done
  return "$upgraded"
}

# Whether the API shows each static pod ready, and in the very container that runs. An old kubelet's word is of another.
static_pods_are_ready() {
  set --
  : >"$WORK/containers"
  for component in $COMPONENTS; do
    [ -f "$MANIFESTS/$component.yaml" ] || continue
    own_process "$component" | grep . >"$WORK/processes" || return 1
    while read -r process; do cat "/proc/$process/cgroup" 2>/dev/null; done <"$WORK/processes" >>"$WORK/containers"
    # By name: other programs' pods carry kubeadm's labels too.
    set -- "$@" "$component-$NODE"
  done
  have kubectl || return 0
  kube get pods "$@" >"$WORK/pods" 2>/dev/null -o \
    'jsonpath={range .items[*]}{.status.conditions[?(@.type=="Ready")].status} {.status.containerStatuses[*].containerID}{"\n"}{end}' ||
    return 1
  [ "$(grep -c '^True .' "$WORK/pods")" = $# ] || return 1
  while read -r _ ids; do
    say "$ids" | tr ' ' '\n' | sed 's,.*//,,' | grep -qFf - "$WORK/containers" || return 1
  done <"$WORK/pods"
}

# await_static_pods TIME: until they are ready, and not before that time.
await_static_pods() {
  say "waiting for the static pods to be ready"
  until [ "$(date +%s)" -ge "$1" ]; do sleep 1; done
  retry 600 static_pods_are_ready || { explain; die "the static pods were not ready within 10 minutes"; }
}
