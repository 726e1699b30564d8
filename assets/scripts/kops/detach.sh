#!/bin/sh
# detach.sh NODE KOPS...: take NODE's instance out of its group, so that the cloud starts its replacement
# while it keeps running. KOPS... is the program with its --name and --state.
#
# kops has no command for this alone. `delete instance --surge` detaches, validates the cluster, and only then drains
# and terminates. Given a validation that cannot pass, it stops with an error after the first of these.
#
# Exit status: 0 if it was detached now, 3 if there was nothing to detach.
set -eu
node=$1
shift

is_detached() {
  instances=$("$@" get instances -o json) || exit 1
  printf '%s' "$instances" | tr -d ' \n' | tr '{' '\n' | grep -F "\"nodeName\":\"$node\"" | grep -qF '"status":"Detached"'
}

if is_detached "$@"; then
  echo "$node is already detached from its group"
  exit 3
fi

echo "detaching $node from its group"
said=$("$@" delete instance "$node" --yes --surge --validation-timeout=1ms --validate-count=1000000 \
  --fail-on-validate-error 2>&1) || true
if ! is_detached "$@"; then
  printf '%s\n' "$said" "kops did not detach $node" >&2
  exit 1
fi
echo "$node is detached and runs on; waiting for its replacement to be Ready"
