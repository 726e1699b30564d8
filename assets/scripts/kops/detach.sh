#!/bin/sh
# detach.sh NODE GROUP KOPS...: take NODE's instance out of its group, so that the cloud starts its replacement
# while it keeps running. KOPS... is the program with its --name and --state.
#
# kops has no command for this alone. `delete instance --surge` detaches, validates the cluster, and only then drains
# and terminates. Given a validation that cannot pass, it stops with an error after the first of these.
#
# Exit status: 0 if it was detached now, 3 if there was nothing to detach.
set -eu
node=$1 group=$2
shift 2

is_detached() {
  instances=$("$@" get instances -o json) || exit 1
  printf '%s' "$instances" | tr -d ' \n' | tr '{' '\n' | grep -F "\"nodeName\":\"$node\"" | grep -qF '"status":"Detached"'
}

# For Karpenter's groups kops skips both the detach and the validation, and would terminate the node undrained.
spec=$("$@" get instancegroups "$group" -o json) || exit 1
if printf '%s' "$spec" | tr -d ' \n' | grep -qF '"manager":"Karpenter"'; then
  echo "Karpenter manages $group, so no replacement can be started ahead of the drain"
  exit 3
fi
if is_detached "$@"; then
  echo "$node is already detached from $group"
  exit 3
fi

echo "detaching $node from $group"
said=$("$@" delete instance "$node" --yes --surge --validation-timeout=1ms --validate-count=1000000 \
  --fail-on-validate-error 2>&1) || true
if ! is_detached "$@"; then
  printf '%s\n' "$said" "kops did not detach $node" >&2
  exit 1
fi
echo "$node is detached and runs on; waiting for its replacement to be Ready"
