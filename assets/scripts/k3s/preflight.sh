#!/bin/sh
# preflight.sh PRODUCT VERSION ARCH SOURCE FROM: reports what would stop the upgrade, and changes nothing.
# SOURCE is the download address, or `artifacts`.
version=$2 arch=$3 SOURCE=$4 from=$5

find_installation
if [ -n "$PROBLEM" ]; then
  blocker installation-unknown "upkeel cannot tell how $PRODUCT is installed" "$PROBLEM" \
    "Use --driver command with your own script, or --driver plan."
  exit 0
fi
fact method "$METHOD"
fact role "$ROLE"

installed=$(version_of "$BINARY")
if [ "$installed" != "$from" ] && [ "$installed" != "$version" ]; then
  warning installation-differs "The installed $PRODUCT is not the one that runs" \
    "$BINARY is ${installed:-unreadable} and the node reports $from, so it could not be rolled back" \
    "Put the running version's binary back, or go on without a rollback."
fi
[ -w "$(dirname "$BINARY")" ] || blocker installation-read-only "$PRODUCT is installed on a read-only file system" \
  "$(dirname "$BINARY") cannot be written" "Upgrade it as the system's image is upgraded, with --driver command."

# The new binary beside the old, then what it unpacks and pulls.
case $PRODUCT in
  k3s) check_disk "$BINARY" 150 && check_disk "$DATA" 600 ;;
  rke2) check_disk "$BINARY" 300 && check_disk "$DATA" 2500 ;;
esac
check_cgroups "$version" "$CONFIG" "$CONFIG.d" "$DATA/agent/etc/kubelet.conf.d" "/etc/systemd/system/$SERVICE.service"
# A restart renews every certificate but those of the authorities.
check_certificates "Rotate them with:" "$PRODUCT certificate rotate-ca" \
  "$DATA/agent/server-ca.crt" "$DATA/agent/client-ca.crt"

report_components
report_own_settings

if [ "$ROLE" = server ]; then
  fact datastore "$(datastore)"
  [ "$(datastore)" = external ] || check_disk "$DATA/server/db" "$(du -sm "$DATA/server/db/etcd" "$DATA/server/db/state.db" 2>/dev/null |
    awk '{ sum += $1 } END { print sum + 50 }')"
fi
for archive in "$IMAGES"/k3s-airgap-images*.tar* "$IMAGES"/rke2-images*.tar*; do
  [ ! -f "$archive" ] || fact archive "${archive##*/}"
done
registries=$(setting private-registry)
if [ -n "$(setting system-default-registry)" ] || grep -qs '^[^#]*endpoint' "${registries:-/etc/rancher/$PRODUCT/registries.yaml}"; then
  fact registry yes
fi

unavailable() { blocker target-unavailable "Nodes cannot get $PRODUCT $version" "$1" "$2"; }

# Asks the repository that the upgrade would switch to, with a cache that is thrown away.
check_repository() {
  scratch=$(mktemp -d)
  cp -R /etc/yum.repos.d "$scratch/repos"
  for file in $(repository_files); do repository_for "$version" <"$file" >"$scratch/repos/${file##*/}"; done
  package=rke2-$ROLE-$(rpm_version "$version")
  "$(rpm_manager)" -qy --setopt=reposdir="$scratch/repos" --setopt=cachedir="$scratch/cache" --setopt=logdir="$scratch" \
    --setopt=persistdir="$scratch" list --showduplicates "$package" >/dev/null 2>"$scratch/errors" || unavailable \
    "no repository has $package. $(tail -n 1 "$scratch/errors")" \
    "Check the version and /etc/yum.repos.d/rancher-rke2.repo, or bring the packages with --artifacts DIR."
  rm -rf "$scratch"
}

if [ "$METHOD" = rpm ] && ! have dnf && ! have yum; then
  blocker installation-unknown "upkeel cannot install RPMs on some nodes" "the node has neither dnf nor yum" \
    "Use --driver command with your own script, or --driver plan."
elif [ "$SOURCE" = artifacts ]; then
  :
elif [ "$METHOD" = rpm ]; then
  check_repository
elif ! why=$(published_sum "$SOURCE" "$version" "$arch"); then
  unavailable "$why" "Check the version. Set \`download\` under [drivers.$PRODUCT] to a mirror, or bring the files with --artifacts DIR."
fi
