# shellcheck shell=sh disable=SC2317 # Each try_ function is called by a name that is put together.
# The traffic probe's client, for busybox. It leaves a line such as `dns=ok service=failed pod=ok` in RESULT_FILE.
# A check that cannot be tried is left out. PEER_IP and PEER_PORT name a pod on another node, if there is one.
# The kubelet sets KUBERNETES_SERVICE_HOST and _PORT. It also halves a doubled dollar sign, so none may appear here.

has() {
  for applet in date sleep timeout "$@"; do
    command -v "$applet" >/dev/null || return 1
  done
}

is_address() {
  case $1 in
    *:*) ;;
    '' | *[!0-9.]*) return 1 ;;
  esac
}

# busybox's nslookup does not apply the search list to a name with dots.
service_domain() {
  while read -r key domains; do
    [ "$key" = search ] || continue
    for domain in $domains; do
      case $domain in svc.*) echo "${domain%.}" && return ;; esac
    done
  done </etc/resolv.conf
  echo svc
}

try_dns() {
  timeout 2 nslookup "kubernetes.default.$(service_domain)." | grep -q '^Name:'
}

try_service() {
  timeout 3 nc -w 2 "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" </dev/null
}

try_pod() {
  printf 'GET / HTTP/1.0\r\n\r\n' | timeout 2 nc -w 2 "$PEER_IP" "$PEER_PORT" | grep -q '^HTTP/'
}

# Several tries at once, since each may go to the one endpoint of a Service that is down.
volley() {
  left=$2
  while [ "$left" -gt 0 ]; do
    { "try_$1" >/dev/null 2>&1 && echo ok; } &
    left=$((left - 1))
  done
  wait
}

check() {
  end=$(($(date +%s) + 5))
  for round in 1 2 3 4 5 6; do
    sleep 1 >/dev/null 2>&1 &
    if [ -n "$(volley "$@")" ]; then
      printf '%s=ok ' "$1"
      return
    fi
    [ "$round" -lt 2 ] || [ "$(date +%s)" -lt "$end" ] || break
    wait
  done
  printf '%s=failed ' "$1"
}

checks() {
  { has nslookup grep && check dns 3; } &
  { has nc && is_address "${KUBERNETES_SERVICE_HOST-}" && check service 6; } &
  { has nc grep && is_address "${PEER_IP-}" && check pod 1; } &
  wait
}

result=$(checks)
printf '%s' "${result% }" >"${RESULT_FILE:-/dev/termination-log}"
exit 0
