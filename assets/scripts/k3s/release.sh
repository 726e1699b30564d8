#!/bin/sh
# Where a k3s or RKE2 release comes from: its download address, or RKE2's RPM repository.

# The file to install, and the list of sums, for an architecture as Kubernetes names it.
release_file() {
  case $PRODUCT-$1 in
    rke2-*) say "rke2.linux-$1.tar.gz" ;;
    k3s-amd64) say k3s ;;
    k3s-arm) say k3s-armhf ;;
    *) say "k3s-$1" ;;
  esac
}

# release_url BASE VERSION FILE
release_url() { say "${1%/}/$(say "$2" | sed 's/+/%2B/')/$3"; }

# Prints what is at a URL, by way of the proxy that the service itself uses.
fetch() (
  for name in http_proxy https_proxy no_proxy; do
    value=$({ from_environment "$name"; from_environment "$(say "$name" | tr '[:lower:]' '[:upper:]')"; } | tail -n 1)
    [ -z "$value" ] || export "$name=$value"
  done
  if have curl; then
    curl -fsSL --connect-timeout 20 --speed-time 60 --speed-limit 1000 --retry 2 --url "$1"
  else
    wget -q -T 60 -O - -- "$1"
  fi
)

# published_sum BASE VERSION ARCH: prints the sum of the release's file, or else why there is none.
published_sum() {
  url=$(release_url "$1" "$2" "sha256sum-$3.txt")
  sums=$(fetch "$url" 2>&1) || { say "cannot fetch $url: $(say "$sums" | tail -n 1)"; return 1; }
  say "$sums" | tr -d '\r' | awk -v name="$(release_file "$3")" '
    { sub(/^\*/, "", $2); sub(/.*\//, "", $2) }
    $2 == name { print $1; found = 1; exit }
    END { if (!found) { print "the published sums do not list " name; exit 1 } }'
}

# download BASE VERSION ARCH: leaves the release's file at $DOWNLOAD, unless it is there already.
download() {
  name=$(release_file "$3") DOWNLOAD=$NEW.download
  sum=$(published_sum "$@") || die "$sum"
  if [ -f "$DOWNLOAD" ] && [ "$(sum_of "$DOWNLOAD")" = "$sum" ]; then say "$name has been downloaded already" && return; fi
  url=$(release_url "$1" "$2" "$name")
  say "downloading $url"
  mkdir -p "${NEW%/*}" || die "cannot write to ${NEW%/*}"
  if ! fetch "$url" >"$DOWNLOAD"; then
    free=$(df -Pk "$DOWNLOAD" | awk 'NR == 2 { print $4 }') && rm -f "$DOWNLOAD"
    die "cannot download $name to ${NEW%/*}, which has $free KB free"
  fi
  found=$(sum_of "$DOWNLOAD")
  [ "$found" = "$sum" ] || { rm -f "$DOWNLOAD"; die "$name has the checksum $found, and $sum was published"; }
}

rpm_manager() { command -v dnf || say yum; }
rpm_version() { say "${1#v}" | tr '+-' '~~'; }

# rpm_names VERSION: with --artifacts, the files; else the packages.
rpm_names() {
  for package in rke2-common "rke2-$ROLE"; do
    if [ "$SOURCE" = artifacts ]; then ls "$ARTIFACTS/$package-$(rpm_version "$1")"-*.rpm; else say "$package-$(rpm_version "$1")"; fi
  done
}

# The repository that the installer wrote has a path for each minor. Any other is left as it is.
MINOR_IN_URL='\(/rke2/[a-z]*/\)1\.[0-9]*/'
repository_files() { grep -ls "^baseurl=.*$MINOR_IN_URL" /etc/yum.repos.d/rancher-rke2*.repo || true; }

# repository_for VERSION: filters a repository file.
repository_for() {
  minor=$(say "${1#v}" | cut -d. -f1,2)
  sed "/^baseurl=/s|$MINOR_IN_URL|\1$minor/|; s/^\(\[rancher-rke2-\|name=Rancher RKE2 \)1\.[0-9]*/\1$minor/"
}

# install_rpms VERSION ACTION [OPTION...]
install_rpms() {
  rpms=$(rpm_names "$1") || die "the packages of $1 have not been copied to this node"
  shift
  if [ "$SOURCE" = artifacts ]; then set -- "$@" '--disablerepo=*' --setopt=localpkg_gpgcheck=1; fi
  # shellcheck disable=SC2086 # one word for each package
  run "$(rpm_manager)" -y "$@" $rpms
}
