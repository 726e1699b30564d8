#!/bin/sh
# Comes before every script that runs on a node, as root. Values arrive only as arguments.
set -eu
export LC_ALL=C PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin:$PATH"
umask 022
cd /

STATE=/var/lib/upkeel
# shellcheck disable=SC2034 # where --artifacts puts its files, for the scripts that follow
ARTIFACTS=$STATE/artifacts

say() { printf '%s\n' "$*"; }
die() { say "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

# Shows a command, then runs it.
run() { say "+ $*"; "$@"; }

# state_directory NAME: makes a directory under $STATE, which only root may enter.
state_directory() { mkdir -p "$STATE/$1" && chmod 700 "$STATE"; }

# Waits for the download that was begun ahead of this node's turn. Closing descriptor 8 lets the next one go.
take_download_turn() {
  state_directory .
  exec 8>>"$STATE/downloads.lock"
  retry 900 flock -n 8 || true
}

# retry SECONDS COMMAND...: until it succeeds or the time is up.
retry() {
  retry_until=$(($(date +%s) + $1))
  shift
  until "$@"; do
    [ "$(date +%s)" -lt "$retry_until" ] || return 1
    sleep 1
  done
}

sum_of() { sha256sum <"$1" | cut -c -64; }

# etcd ends a snapshot with the SHA-256 of all that comes before.
is_whole_snapshot() {
  snapshot_size=$(($(wc -c <"$1") - 32))
  [ "$snapshot_size" -gt 0 ] &&
    [ "$(head -c "$snapshot_size" "$1" | sha256sum | cut -c -64)" = "$(tail -c 32 "$1" | od -An -v -tx1 | tr -d ' \n')" ]
}

# ---- A preflight reports in lines of tab-separated fields.

report() {
  printf 'upkeel'
  for field; do printf '\t%s' "$(printf %s "$field" | tr '\t\n' '  ')"; done
  echo
}

# fact KEY VALUE...
fact() { report fact "$@"; }

# blocker ID TITLE EVIDENCE ADVICE [inspect|action COMMAND]: the command is for this node, and `inspect` only reads.
# Nodes that report the same id and title become one finding.
blocker() { report blocker "$@"; }
warning() { report warning "$@"; }
unknown() { report unknown "$@"; }

# What tells this machine from another, and whether it has what every task needs.
check_machine() {
  fact hostname "$(uname -n)"
  fact boot-id "$(cat /proc/sys/kernel/random/boot_id)"
  fact addresses "$({ ip -o address || hostname -I; } 2>/dev/null | tr / ' ')"
  for program in flock setsid sha256sum; do
    have "$program" || blocker node-program-missing "Nodes lack $program" "$program is not in root's PATH" \
      "Install util-linux and coreutils, or BusyBox."
  done
}

# check_disk PATH MEGABYTES
check_disk() {
  disk_path=$1
  until [ -e "$disk_path" ]; do disk_path=$(dirname "$disk_path"); done
  disk_free=$(df -Pk "$disk_path" | awk 'NR == 2 { printf "%d", $4 / 1024 }')
  [ "$disk_free" -ge "$2" ] || blocker node-disk-full "Too little disk space for the upgrade" \
    "$1 has $disk_free MB free and needs $2 MB" "Free some space, and keep the target's images if the node cannot pull them again. This shows what takes it:" \
    inspect "du -xhd 3 $(df -Pk "$disk_path" | awk 'NR == 2 { print $NF }') | sort -h | tail -n 20"
}

# check_cgroups TARGET [KUBELET_CONFIG...]: from 1.35 the kubelet refuses cgroup v1 unless told otherwise.
check_cgroups() {
  cgroups_minor=$(say "$1" | cut -d. -f2)
  shift
  if [ -e /sys/fs/cgroup/cgroup.controllers ] || [ "$cgroups_minor" -lt 35 ] ||
    grep -Eqrs '^[^#]*(failCgroupV1"?: *false|fail-cgroupv1=false)' "$@" /dev/null; then
    return
  fi
  blocker cgroup-v1 "From 1.35 the kubelet does not start on cgroup v1" "/sys/fs/cgroup is not the unified hierarchy" \
    "Boot with systemd.unified_cgroup_hierarchy=1 (upkeel roll can do that), or set failCgroupV1: false for the kubelet."
}

# check_certificates ADVICE COMMAND FILE...: COMMAND, which may be empty, renews them. Files that do not exist are skipped.
check_certificates() {
  certificates_advice=$1 certificates_command=$2
  shift 2
  for certificate; do
    [ -e "$certificate" ] || continue
    if ! have openssl; then
      report info certificates-unread "Certificates on nodes without openssl were not read" "no openssl" ""
      return
    fi
    certificate_end=$(openssl x509 -noout -enddate -in "$certificate" 2>/dev/null) || continue
    if ! openssl x509 -checkend 0 -noout -in "$certificate" >/dev/null; then
      blocker node-certificate-expired "Certificates have expired" \
        "$certificate expired ${certificate_end#*=}" "$certificates_advice" ${certificates_command:+action "$certificates_command"}
    elif ! openssl x509 -checkend 604800 -noout -in "$certificate" >/dev/null; then
      warning node-certificate-expiring "Certificates expire within a week" \
        "$certificate expires ${certificate_end#*=}" "$certificates_advice" ${certificates_command:+action "$certificates_command"}
    fi
  done
}

# report_flags COMPONENT PLACE: reads text with arguments in it, and reports `fact flag COMPONENT NAME VALUE PLACE` for each.
# A value may be a secret, so VALUE is empty but for one feature gate, admission plugin, API version or cloud provider.
report_flags() {
  grep -v '^[[:space:]]*#' |
    sed -E "s/=--/ --/g; s/(--feature[-_]gates|--runtime[-_]config|--cloud[-_]provider|--[a-z_-]*admission[-_](plugins|control))[= ] *[\\\\\"']*([A-Za-z])/\\1=\\3/g; s/, +([A-Z]|kube:|[a-z0-9.]+\\/v[0-9])/,\\1/g" |
    tr "\"' \\t\\r\\\\" '\n' | while IFS= read -r flags_word; do
    case $flags_word in
      --feature[-_]gates=*) flags_shape='(kube:)?[A-Za-z0-9]+=([Tt]rue|TRUE|[Ff]alse|FALSE|[TtFf01])' ;;
      --*able[-_]admission[-_]plugins=* | --admission[-_]control=*) flags_shape='[A-Z][A-Za-z]+' ;;
      --runtime[-_]config=*) flags_shape='[a-z0-9.]+/v[0-9][a-z0-9]*(/[a-z]+)?(=(true|false))?' ;;
      --cloud[-_]provider=*) flags_shape='aws|azure|external|gce|openstack|vsphere' ;;
      --[a-z]*) fact flag "$1" "${flags_word%%=*}" "" "$2" && continue ;;
      *) continue ;;
    esac
    say "${flags_word#*=}" | tr , '\n' | grep -Ex "$flags_shape" |
      while read -r flags_item; do fact flag "$1" "${flags_word%%=*}" "$flags_item" "$2"; done
  done
}

# report_gates COMPONENT PLACE: reads a component's configuration, in YAML or JSON, and reports its featureGates as flags.
report_gates() {
  sed 's/#.*//' | tr -s "\"'{},: \\t\\r" '\n' | awk '
    $0 == "featureGates" { inside = 1; gate = ""; next }
    !inside { next }
    gate == "" { gate = $0; inside = /^[A-Z]/; next }
    tolower($0) ~ /^(true|yes|on|y)$/ { print "--feature-gates=" gate "=true" }
    tolower($0) ~ /^(false|no|off|n)$/ { print "--feature-gates=" gate "=false" }
    { gate = "" }' | report_flags "$1" "$2"
}
