#!/bin/sh
# A stand-in for kops. It takes the commands and flags that cmd/kops has, by the version in $STAND_IN/version, and
# refuses all else. The cloud is the test: it answers the requests that are left in $STAND_IN.
set -eu
cd "$STAND_IN"
echo "$*" >>calls
fail() { echo "Error: $*" >&2; exit 1; }
minor=$(cut -d. -f2 version)

name=${KOPS_CLUSTER_NAME:-} state=${KOPS_STATE_STORE:-} words='' flags='' yes=false surge=true export=true
roles='' target=direct out='' set='' output=table count=2
while [ $# -gt 0 ]; do
  flag=${1%%=*} value=${1#*=}
  case $1 in -o | --set | --name | --state) value=$2 && shift ;; esac
  case $flag in
    --name) name=$value ;;
    --state) state=$value ;;
    -*) flags="$flags $flag" ;;
    *) words="$words $1" ;;
  esac
  case $flag in
    -o) output=$value ;;
    --set) set=$value ;;
    --yes) yes=true ;;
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

if [ "$1" = version ]; then allow --short --server && exec cat version; fi
[ -n "$state" ] || fail "State Store: Required value: Please set the --state flag or export KOPS_STATE_STORE."
[ "$name" = "$(cat name)" ] || fail "cluster not found \"$name\""
[ "$1" != get ] || { allow -o && [ "$output" = json ]; } || fail "the stand-in prints only JSON"

case "$1 $2" in
  'get cluster') printf '{"kind":"Cluster","spec":{"kubernetesVersion":"%s"}}' "$(cat spec)" ;;
  'get instancegroups') printf '{"kind":"InstanceGroup","spec":{"manager":"CloudGroup"}}' ;;
  'get instances') cloud list && cat instances ;;
  'edit cluster')
    allow --set --unset
    [ "${set%%=*}" = spec.kubernetesVersion ] || fail "unhandled field: \"$set\""
    echo "${set#*=}" >spec
    ;;
  'update cluster')
    allow --yes --create-kube-config --target --out "$([ "$minor" -lt 30 ] || echo --prune)" \
      "$([ "$minor" -lt 31 ] || echo --instance-group-roles)"
    [ "$(cut -d. -f2 spec)" -le "$minor" ] || fail "This version of kubernetes is not yet supported"
    if [ "$target" = direct ] && ! $yes; then
      echo "Will modify resources: LaunchTemplate/${roles:-all}"
      echo "Must specify --yes to apply changes"
      exit 0
    fi
    ! $export || fail "the real one would now have overwritten the kubeconfig"
    [ "$target" = direct ] || { mkdir -p "$out" && cd "$out"; }
    # From 1.31 the workers are held at the version that the control plane runs.
    if [ -z "$roles" ] && { [ "$minor" -lt 31 ] || [ "$(cat "$STAND_IN/running")" = "$(cat "$STAND_IN/spec")" ]; }; then
      cp "$STAND_IN/spec" template-nodes
    fi
    case ,${roles:-control-plane}, in *,control-plane,*) cp "$STAND_IN/spec" template-masters ;; esac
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
    cloud terminate "$3"
    ;;
  *) fail "unknown command \"$2\" for \"kops $1\"" ;;
esac
