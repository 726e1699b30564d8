#!/bin/sh
# spec.sh show|set VERSION KOPS...: show the change of the cluster spec's Kubernetes version, or make it.
# KOPS... is the program with its --name and --state.
set -eu
mode=$1 version=$2
shift 2

stored() {
  spec=$("$@" get cluster -o json) || exit 1
  printf '%s\n' "$spec" | sed -n 's/.*"kubernetesVersion": *"v\{0,1\}\([^"]*\)".*/\1/p'
}

was=$(stored "$@")
if [ "$was" = "$version" ]; then
  echo "spec.kubernetesVersion is already $version"
  exit 0
fi
echo "- kubernetesVersion: $was"
echo "+ kubernetesVersion: $version"
[ "$mode" = set ] || exit 0

# Before kops 1.25, `--set` is behind a feature flag.
case $("$@" version --short) in
  *1.2[234].*) export KOPS_FEATURE_FLAGS="${KOPS_FEATURE_FLAGS:+$KOPS_FEATURE_FLAGS,}SpecOverrideFlag" ;;
esac
"$@" edit cluster --set "spec.kubernetesVersion=$version"
now=$(stored "$@")
if [ "$now" != "$version" ]; then
  echo "kops succeeded, but the spec still has kubernetesVersion $now" >&2
  exit 1
fi
