#!/bin/sh
# build_month.sh HOST_ROOT NEW_BINARY UPGRADE_SCRIPT: runs in the k3s upgrade image before the drain, and fails where
# the image's own script would fail after it. It changes nothing.

month_of() { "$1" kubectl version --client -o yaml 2>/dev/null | sed -n 's/.*buildDate: *"\{0,1\}\([0-9]\{4\}\)-\([0-9][0-9]\).*/\1\2/p'; }

# shellcheck disable=SC2009 # the path is wanted, and not the id
installed=$(ps -e -o args= | grep -E '^/[^ ]*/k3s (server|agent)' | head -n 1 | cut -d ' ' -f 1)
if [ -n "$installed" ] && grep -qs compare_build_dates "$3"; then
  old=$(month_of "$1$installed") new=$(month_of "$2")
  if [ -n "$old" ] && [ -n "$new" ] && [ "$old" -gt "$new" ]; then
    die "the upgrade image refuses a k3s that was built in an earlier month ($new) than the node's ($old)." \
      "Abandon this run, and go to a newer patch or use --driver k3s."
  fi
fi
say "the upgrade image is on the node"
