#!/bin/sh
# A stand-in for kops. It takes the commands and flags that cmd/kops has, by the version in $STAND_IN/version, and
# refuses all else. The cloud is the test: it answers the requests that are left in $STAND_IN.
set -eu
cd "$STAND_IN"
echo "$*" >>calls
fail() { echo "Error: $*" >&2; exit 1; }
minor=$(cut -d. -f2 version)

name=${KOPS_CLUSTER_NAME:-} state=${KOPS_STATE_STORE:-} words='' flags='' yes=false surge=true export=true
roles='' target=direct out='' set='' output=table count=2 full=false verbosity=0
while [ $# -gt 0 ]; do
  flag=${1%%=*} value=${1#*=}
  case $1 in -o | --set | --name | --state) value=$2 && shift ;; esac
  case $flag in
    --name) name=$value ;;
    --state) state=$value ;;
    --v) verbosity=$value ;;
    -*) flags="$flags $flag" ;;
    *) words="$words $1" ;;
  esac
  case $flag in
    -o) output=$value ;;
    --set) set=$value ;;
    --yes) yes=true ;;
    --full) full=true ;;
    --surge) [ "$value" != false ] || surge=false ;;
    --create-kube-config) [ "$value" != false ] || export=false ;;
    --instance-group-roles) roles=$value ;;
    --target) target=$value ;;
    --out) out=$value ;;
    --validate-count) count=$value ;;
  esac
  shift
done
# shellcheck disable=SC2086 # none has a space
set -- $words

allow() {
  for flag in $flags; do
    case " $* " in *" $flag "*) ;; *) fail "unknown flag: $flag" ;; esac
  done
}

cloud() {
  echo "$*" >request.new && mv request.new request
  while [ -e request ]; do sleep 0.1; done
}

# `ssh-access` stands for the cluster's spec and `max-size` for a group's. Each has its copy as last applied.
is_pending() { ! cmp -s "$1" "applied-$1"; }
cluster() { printf '{"kind":"Cluster","spec":{"kubernetesVersion":"%s","sshAccess":["%s"]%s}}' "$(cat "$1spec")" "$(cat "$1ssh-access")" "$2"; }
group() { printf '{"kind":"InstanceGroup","metadata":{"name":"%s"},"spec":{"manager":"CloudGroup","maxSize":%s}}' "$1" "$2"; }

# A launch template has the Kubernetes that it installs, and the kops that wrote it.
template() {
  if [ "$1" = nodes ] && $holds_workers; then kubernetes=$(cat running); else kubernetes=$(cat spec); fi
  echo "$kubernetes $(cat version)"
}
groups() { case ,$roles, in ,,) echo masters nodes ;; *,control-plane,*) echo masters ;; esac; }

apply() {
  for group in $(groups); do template "$group" >"$1/template-$group"; done
  for file in spec version ssh-access max-size; do cp "$file" "$1/applied-$file"; done
}

changes() {
  rewritten() { printf '  %s\n  \t%-20s\n  \t%-20s\t+ %s\n\n' "$1" "$2" '' "$3"; }
  if is_pending max-size; then
    printf '  AutoscalingGroup/nodes\n  \t%-20s\t %s -> %s\n\n' MaxSize "$(cat applied-max-size)" "$(cat max-size)"
  fi
  for group in $(groups); do
    [ "$(template "$group")" = "$(cat "template-$group")" ] || rewritten "LaunchTemplate/$group" UserData "$(template "$group")"
  done
  if is_pending spec || is_pending ssh-access; then rewritten ManagedFile/cluster-completed.spec Contents "$(cluster '' '')"; fi
  if is_pending version; then rewritten ManagedFile/kops-version.txt Contents "$(cat version)"; fi
}

if [ "$1" = version ]; then allow --short --server && exec cat version; fi
[ -n "$state" ] || fail "State Store: Required value: Please set the --state flag or export KOPS_STATE_STORE."
[ "$name" = "$(cat name)" ] || fail "cluster not found \"$name\""
[ "$1" != get ] || { allow -o --full && [ "$output" = json ]; } || fail "the stand-in prints only JSON"
# Until 1.31 kops reaches the cluster by the context of its name. From then on only the check of skew does.
holds_workers=false
case "$2" in
  instance | instances) [ "$minor" -ge 31 ] || [ ! -e no-context ] || fail "cannot load kubecfg settings for \"$name\"" ;;
esac

case "$1 $2" in
  'get cluster')
    $full || { cluster '' '' && exit 0; }
    printf "//\n//   WARNING: Do not use a '--full' cluster specification to define a Kubernetes installation.\n//\n"
    cluster applied- ',"clusterDNSDomain":"cluster.local"'
    ;;
  'get instancegroups')
    [ $# = 2 ] || fail "the stand-in lists only all groups"
    echo "[$(group masters 1),$(group nodes "$(cat max-size)")]"
    ;;
  'get instances') cloud list && cat instances ;;
  'edit cluster')
    case $minor,${KOPS_FEATURE_FLAGS:-}, in 2[234],*SpecOverrideFlag,*) allow --set --unset ;; 2[234],*) allow ;; esac
    allow --set --unset
    [ "${set%%=*}" = spec.kubernetesVersion ] || fail "unhandled field: \"$set\""
    echo "${set#*=}" >spec
    ;;
  'update cluster')
    allow --yes --create-kube-config --target --out "$([ "$minor" -lt 29 ] || echo --prune)" \
      "$([ "$minor" -lt 31 ] || echo --instance-group-roles)"
    [ "$(cut -d. -f2 spec)" -le "$minor" ] || fail "This version of kubernetes is not yet supported"
    if [ "$minor" -ge 31 ] && [ ! -e no-context ]; then
      holds_workers=true
    elif [ "$minor" -ge 31 ] && { [ "$minor" -lt 34 ] || [ "$verbosity" -ge 2 ]; }; then
      echo "I1229 update_cluster.go] error checking control plane running version, assuming no k8s upgrade in progress: cannot load kubecfg settings" >&2
    fi
    if [ "$target" = direct ] && ! $yes; then
      [ -n "$(changes)" ] || { echo "No changes need to be applied" && exit 0; }
      printf 'Will modify resources:\n%s\n\nMust specify --yes to apply changes\n' "$(changes)"
      exit 0
    fi
    ! $export || fail "the real one would now have overwritten the kubeconfig"
    if [ "$target" = direct ]; then apply .; else mkdir -p "$out" && apply "$out"; fi
    ;;
  'delete instance')
    allow --yes --surge --cloudonly --validation-timeout --validate-count --post-drain-delay --fail-on-drain-error \
      --fail-on-validate-error
    [ $# = 3 ] || fail "can only delete one instance at a time"
    cloud list
    grep -qF "\"nodeName\":\"$3\"" instances || fail "could not find instance $3"
    $yes || { echo "Must specify --yes to delete instance" && exit 0; }
    if $surge && [ "${3%%-*}" = worker ]; then
      [ "$(cat cloud)" = aws ] || fail "failed to detach instance: gce cloud provider does not support surging"
      cloud detach "$3"
      [ "$count" -lt 1000 ] || fail "error validating cluster after detaching instance: cluster did not validate"
    fi
    case $(cat cloud) in openstack | hcloud | scaleway | digitalocean | azure) apply . ;; esac
    cloud terminate "$3"
    [ ! -e loses-the-cloud ] || fail "error terminating instance: request send failed"
    ;;
  *) fail "unknown command \"$2\" for \"kops $1\"" ;;
esac
