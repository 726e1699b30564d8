#!/bin/sh
# kubeadm.sh ACTION NODE VERSION [NAME=VALUE...] [-- KUBEADM_ARGUMENT...]. Each action is safe to run twice.
#
#   preflight       look, and change nothing
#   look-ahead      the part of that which holds for a later hop
#   snapshot        save and verify etcd
#   fetch-ahead     download the packages and the control plane's images, and change nothing else
#   fetch           switch the repository and download the packages
#   apply | follow  upgrade the control plane, on the first node and on the others
#   kubelet         upgrade the kubelet's configuration and the kubelet
#   rollback        put a worker's packages and configuration back to VERSION
#   explain         the kubelet's state and log
# shellcheck disable=SC2034,SC2153 # these scripts share their variables
ACTION=$1 NODE=$2 VERSION=${3#v}
MINOR=$(say "$VERSION" | cut -d. -f2)
shift 3
SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT
chmod 711 "$SCRATCH" # apt downloads as another user
WORK=$SCRATCH/private
mkdir -m 700 "$WORK"
: >"$WORK/apply-args"
REPOSITORY='' PATCHES='' FILES='' OFFLINE=no SNAPSHOT=no COMMAND=''
while [ $# -gt 0 ]; do
  case $1 in
    repository=*) REPOSITORY=${1#*=} ;;
    patches=*) PATCHES=${1#*=} ;;
    file=*) FILES="$FILES ${1#*=}" ;;
    apply-arg=*) say "${1#*=}" >>"$WORK/apply-args" ;;
    upgrade=*) COMMAND=${1#*=} ;;
    offline) OFFLINE=yes ;;
    snapshot) SNAPSHOT=yes ;;
    --) shift && break ;;
    *) die "no such option: $1" ;;
  esac
  shift
done

MANIFESTS=/etc/kubernetes/manifests
ADMIN=/etc/kubernetes/admin.conf
COMPONENTS='etcd kube-apiserver kube-controller-manager kube-scheduler'
KUBELET_FILES='config.yaml kubeadm-flags.env instance-config.yaml'

# Without the quotes, comments and line ends that an editor may have left.
plain_yaml() { tr -d "\"'\\r" <"$1" | sed 's/[[:space:]]#.*//; s/[[:space:]]*$//'; }
is_control_plane() { [ -f "$MANIFESTS/kube-apiserver.yaml" ]; }
kube() { kubectl --kubeconfig "$ADMIN" --cache-dir "$WORK/kube" --request-timeout 10s -n kube-system "$@"; }
cluster_configuration() { kube get configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}' 2>/dev/null; }
stored_version() { cluster_configuration | sed -n 's/^kubernetesVersion: *v//p' | grep .; }
manifest_version() { plain_yaml "$MANIFESTS/kube-apiserver.yaml" | sed -n 's/^[ -]*image: .*apiserver[^:]*:v\([0-9][^@]*\).*/\1/p' | head -n 1; }
is_newer() { [ "$(printf '%s\n' "${1%%-*}" "${VERSION%%-*}" | sort -V | tail -n 1)" != "${VERSION%%-*}" ]; }

# processes NAME: the kernel keeps 15 characters of a name.
processes() { grep -lsx "$(say "$1" | cut -c -15)" /proc/[0-9]*/comm | cut -d/ -f3; }

# option_value NAME ARGUMENT...
option_value() {
  option_name=$1
  shift
  printf '%s\n' "$@" | awk -v name="$option_name" \
    'last == name { found = $0 } index($0, name "=") == 1 { found = substr($0, length(name) + 2) } { last = $0 } END { print found }'
}

# A control-plane node's kubelet step leaves kubeadm out, unless the step before was cut short or was somebody else's.
kubeadm_will_run() {
  [ -z "$COMMAND" ] && is_control_plane || return 0
  manifest_at=$(manifest_version)
  ! is_newer "$manifest_at" && ! { [ "$manifest_at" = "$VERSION" ] && grep -qsxF "$VERSION" "$STATE/control-plane"; }
}

# kubeadm refuses --patches beside --config. The preflight has seen that the file names the directory.
kubeadm_upgrade() {
  [ ! -d "$PATCHES" ] || [ -n "$(option_value --config "$@")$(option_value --patches "$@")" ] || set -- "$@" --patches "$PATCHES"
  if is_control_plane; then upgrade_static_pods kubeadm upgrade "$@"; else run kubeadm upgrade "$@"; fi
}

# The telling line comes last, where a hold shows it.
explain() {
  if is_control_plane; then
    for component in $COMPONENTS; do
      if [ -f "$MANIFESTS/$component.yaml" ] && [ -z "$(processes "$component")" ]; then
        say "$component is not running. Its last log:"
        log=$(find /var/log/pods/kube-system_"$component"-* -name '*.log' -printf '%T@ %p\n' 2>/dev/null | sort -n | tail -n 1)
        [ -z "$log" ] || telling_lines "${log#* }"
      fi
    done
  fi
  say "the kubelet is $(systemctl is-active kubelet). From its journal:"
  # With --since, some versions of journalctl take -n for the first lines. A worker has no manifests, and says so each
  # second.
  journalctl --no-pager -q -o cat -u kubelet --since "${1:--15min}" 2>&1 | grep -v 'Unable to read config path' |
    tail -n 200 >"$WORK/journal"
  grep -Ei '^[EF][0-9]{4} |^(error|panic|fatal)|failed to (run|parse|load|execute)|Failed at step' "$WORK/journal" |
    tail -n 4 | grep . || tail -n 10 "$WORK/journal"
}

restart_kubelet() {
  began=@$(date +%s)
  run systemctl daemon-reload
  run timeout 180 systemctl restart kubelet || true
  # systemd calls the restart a success as soon as the program has been started.
  first=$(systemctl show -p MainPID kubelet)
  sleep 6
  if [ "$first" = MainPID=0 ] || [ "$(systemctl show -p MainPID kubelet)" != "$first" ]; then
    say "error: the kubelet does not stay up"
    explain "$began"
    exit 1
  fi
}

control_plane() {
  install_packages "$VERSION" kubeadm
  # `upgrade node` goes to the version that `upgrade apply` stored last of all, so a cut-short apply is finished first.
  if have kubectl; then
    stored=$(retry 120 stored_version) || die "cannot read the ConfigMap kubeadm-config with $ADMIN"
    ! is_newer "$stored" || die "kubeadm's configuration is at v$stored, and kubeadm would take this node there"
    if [ "$stored" != "$VERSION" ] && [ "$ACTION" != apply ]; then
      say "the cluster's configuration is still at v$stored"
      ACTION=apply
      set --
      while IFS= read -r argument; do set -- "$@" "$argument"; done <"$WORK/apply-args"
    fi
  fi
  if [ "$ACTION" = apply ]; then kubeadm_upgrade apply "v$VERSION" --yes "$@"; else kubeadm_upgrade node "$@"; fi
  [ "$(manifest_version)" = "$VERSION" ] || die "kubeadm left the API server's manifest at another version"
  state_directory .
  say "$VERSION" >"$STATE/control-plane"
}

# The kubeadm that is installed knows the names of the next version's own components, which are most of the bytes.
pull_images() {
  cluster_configuration | sed "s/^kubernetesVersion:.*/kubernetesVersion: v$VERSION/" >"$WORK/next.yaml"
  api_version=$(grep '^apiVersion:' "$WORK/next.yaml") || return 0
  # kubeadm will not choose between two runtimes' sockets.
  socket=$(runtime_socket)
  [ -z "$socket" ] || printf '%s\n' '' --- "$api_version" 'kind: InitConfiguration' "nodeRegistration: {criSocket: '$socket'}" >>"$WORK/next.yaml"
  run timeout 900 kubeadm config images pull --config "$WORK/next.yaml"
}

# shellcheck disable=SC2046 # package names are single words
fetch_ahead() {
  [ -z "$FILES" ] || return 0
  take_download_turn
  download_ahead "$VERSION" $(packages)
  exec 8>&-
  ! is_control_plane || pull_images
}

# Keeps what a rollback needs, once for each version.
keep_previous() {
  previous=$("${MANAGER}_version" kubelet)
  previous=$STATE/previous/${previous%%-*}
  if is_at kubelet "$VERSION" || [ -d "$previous" ]; then return; fi
  rm -rf "$STATE/previous"
  state_directory previous/new
  cp -p "$(command -v kubelet)" "$STATE/previous/new/kubelet"
  for file in $KUBELET_FILES; do
    [ ! -f "/var/lib/kubelet/$file" ] || cp -p "/var/lib/kubelet/$file" "$STATE/previous/new/"
  done
  mv "$STATE/previous/new" "$previous"
}

# That leaves an older program under the newer package's name, where the package manager sees nothing to do.
undo_rollback_by_copy() {
  [ -f "$STATE/previous/replaced-$VERSION" ] || return 0
  mv "$STATE/previous/replaced-$VERSION" "$(readlink -f "$(command -v kubelet)")"
}

# shellcheck disable=SC2046 # package names are single words
upgrade_kubelet() {
  if is_control_plane; then
    if kubeadm_will_run; then
      control_plane "$@"
      await_static_pods 0
    fi
  else
    keep_previous
    install_packages "$VERSION" kubeadm
    kubeadm_upgrade node "$@"
  fi
  install_packages "$VERSION" $(packages | sed 's/kubeadm //')
  undo_rollback_by_copy
  drop_kubeadms_old_flags
  restart_kubelet
  # A new kubelet may make every static pod anew a few seconds after it has reported Ready. The run goes on watching
  # them through two renewals of its Lease, of which the first is due at 20 s.
  ! is_control_plane || await_static_pods $((${began#@} + 17))
  for file in $FILES; do rm -f "$ARTIFACTS/$file"; done
}

# shellcheck disable=SC2046
rollback() {
  ! is_control_plane || die "a control-plane node cannot be rolled back"
  previous=$STATE/previous/$VERSION
  # A shell of its own, because `set -e` does not hold inside a condition.
  (install_packages "$VERSION" $(packages)) &
  if ! wait $!; then
    [ -f "$previous/kubelet" ] || die "the packages of $VERSION cannot be had, and no copy of that kubelet was kept"
    say "putting back the kubelet that was kept; the package database still names the newer version"
    kubelet=$(readlink -f "$(command -v kubelet)")
    newer=$("${MANAGER}_version" kubelet)
    [ -f "$STATE/previous/replaced-${newer%%-*}" ] || cp -p "$kubelet" "$STATE/previous/replaced-${newer%%-*}"
    cp -p "$previous/kubelet" "$kubelet.upkeel" && mv "$kubelet.upkeel" "$kubelet"
  fi
  for file in $KUBELET_FILES; do
    [ ! -f "$previous/$file" ] || cp -p "$previous/$file" /var/lib/kubelet/
  done
  restart_kubelet
}

case $ACTION in
  preflight | snapshot | explain) "$ACTION" "$@" ;;
  look-ahead) look_ahead "$@" ;;
  *) [ -n "$MANAGER" ] || die "the kubelet here is not an apt or dnf package" ;;
esac
# shellcheck disable=SC2046
case $ACTION in
  fetch-ahead) fetch_ahead ;;
  fetch) take_download_turn; fetch_packages "$VERSION" $(packages) ;;
  apply | follow) control_plane "$@" ;;
  kubelet) upgrade_kubelet "$@" ;;
  rollback) rollback ;;
esac
