#!/bin/sh
# Kubernetes's packages, by apt or by dnf. Versions here have no leading v.
#
# REPOSITORY is empty, or a mirror's address with {minor} in it. FILES is empty, or names package files in
# $ARTIFACTS, and then no repository is used.
# shellcheck disable=SC2153 # kubeadm.sh and common.sh set them
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1

apt_version() { dpkg-query -W -f '${db:Status-Status} ${Version}' "$1" 2>/dev/null | sed -n 's/^installed //p'; }
rpm_version() { if rpm -q "$1" >/dev/null 2>&1; then rpm -q --qf '%{VERSION}-%{RELEASE}' "$1"; fi; }

if have dpkg-query && dpkg-query -S "$(readlink -f "$(command -v kubelet)")" >/dev/null 2>&1; then
  MANAGER=apt
elif have rpm && [ -n "$(rpm_version kubelet)" ] && ! have zypper; then
  MANAGER=rpm
else
  MANAGER=
fi

is_installed() { [ -n "$("${MANAGER}_version" "$1")" ]; }
is_at() { case $("${MANAGER}_version" "$1") in "$2"-*) ;; *) return 1 ;; esac; }

# ---- apt

apt_get() {
  apt-get -q -y -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold "$@"
}
apt_sources() { find /etc/apt/sources.list /etc/apt/sources.list.d -name '*.list' -o -name '*.sources' 2>/dev/null || true; }

# apt_offered PACKAGE START [OPTION...]: the newest build whose version starts so, as apt-get takes it.
apt_offered() {
  offered_package=$1 offered_version=$2
  shift 2
  apt-cache "$@" madison "$offered_package" 2>/dev/null |
    awk -v start="$offered_version" 'index($3, start) == 1 { print $1 "=" $3; exit }'
}

# apt_probe DIRECTORY VERSION: whether the sources in DIRECTORY/sources offer it. The node's own lists are not touched.
apt_probe() {
  mkdir -p "$1/lists/partial" "$1/cache"
  set -- "$2" -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$1/sources" \
    -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache"
  probe_version=$1
  shift
  # apt's hooks after an update write to the node's own state, so they are cleared.
  say '#clear APT::Update::Pre-Invoke; #clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;' >"$WORK/apt.conf"
  apt-get -qq -c "$WORK/apt.conf" "$@" -o Acquire::Retries=1 -o Acquire::http::Timeout=20 update >"$WORK/update" 2>&1 || true
  cat "$WORK/update" >>"$WORK/errors"
  for probe_package in $(packages); do
    [ -n "$(apt_offered "$probe_package" "$probe_version-" "$@")" ] || { say "no $probe_package $probe_version" >>"$WORK/missing"; return 1; }
  done
}

# Another source's failure must not stop us: what matters is whether the packages then turn up.
apt_refresh() { apt_get -q update || say "apt-get update failed; going on with the lists that it did fetch"; }
apt_fetch() { apt_get install --download-only --no-remove --allow-change-held-packages --allow-downgrades "$@"; }
# apt_options_for DIRECTORY: to use the sources and lists that apt_probe left there, and the node's own cache of
# packages.
apt_options_for() { say "-o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=$1/sources -o Dir::State::Lists=$1/lists -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache="; }
apt_install() { apt_get install --no-remove --allow-change-held-packages --allow-downgrades "$@"; }
apt_changed_files() { dpkg --verify "$@" 2>/dev/null | awk '$1 ~ /^..5/ && $2 != "c" { print $2 }'; }
apt_holds() { apt-mark showhold; }
apt_release() { :; } # --allow-change-held-packages lifts the hold
apt_hold() { run apt-mark hold "$@"; }

# ---- dnf and yum

dnf_get() {
  if have dnf5; then
    dnf5 -y '--setopt=disable_excludes=*' "$@"
  elif have dnf; then
    dnf -y --disableexcludes=all "$@"
  else
    yum -y --disableexcludes=all "$@"
  fi
}
rpm_sources() { find /etc/yum.repos.d -name '*.repo' 2>/dev/null || true; }

rpm_offered() {
  offered_package=$1 offered_version=$2
  shift 2
  dnf_get -q --disableplugin=versionlock "$@" list --showduplicates "$offered_package" 2>>"$WORK/errors" |
    awk -v name="$offered_package" -v start="$offered_version" \
      '$1 ~ "^" name "[.]" && index($2, start) == 1 { found = name "-" $2 } END { if (found) print found }'
}

rpm_probe() {
  for probe_package in $(packages); do
    [ -n "$(rpm_offered "$probe_package" "$2-" "--setopt=reposdir=$1/sources" "--setopt=cachedir=$1/cache" \
      "--setopt=system_cachedir=$1/cache" '--setopt=*.skip_if_unavailable=1')" ] ||
      { say "no $probe_package $2" >>"$WORK/missing"; return 1; }
  done
}

rpm_options_for() { say "--setopt=reposdir=$1/sources"; }
rpm_refresh() { dnf_get clean expire-cache; }
rpm_fetch() { dnf_get --disableplugin=versionlock --setopt=keepcache=1 install --downloadonly "$@"; }
# dnf's install also goes down to an older version. yum's does nothing then, and needs downgrade.
rpm_install() { dnf_get install "$@" && { have dnf || have dnf5 || dnf_get downgrade "$@" || true; }; }
rpm_changed_files() { rpm -V --nodeps "$@" 2>/dev/null | awk '$1 ~ /^..5/ && $2 != "c" { print $2 }'; }
rpm_holds() { dnf_get -q versionlock list 2>/dev/null | grep -Eo 'kube(adm|let|ctl)|cri-tools|kubernetes-cni' | sort -u; }
rpm_release() { dnf_get versionlock delete "$@" || true; }
rpm_hold() { dnf_get versionlock add "$@"; }

# ---- either

# kubectl is upgraded where it is installed, and not added.
packages() {
  say kubeadm kubelet
  if is_installed kubectl; then say kubectl; fi
}

# least_version PACKAGE VERSION: what that release's packages ask of it, if anything.
least_version() {
  case $1/$(say "$2" | cut -d. -f2) in
    cri-tools/2[4-7]) say 1.25.0 ;;
    cri-tools/2[89]) say 1.28.0 ;;
    cri-tools/3[01]) say 1.30.0 ;;
    kubernetes-cni/2[4-7]) say 1.1.1 ;;
    kubernetes-cni/2[89] | kubernetes-cni/[3-9]?) say 1.2.0 ;;
  esac
}

# These are named in the installation: a package manager moves no dependency that is held, or that is only a file.
outdated_dependencies() {
  for dependency in cri-tools kubernetes-cni; do
    has=$("${MANAGER}_version" $dependency) least=$(least_version $dependency "$1")
    [ -z "$has" ] || [ -z "$least" ] || printf '%s\n' "$least" "${has%%-*}" | sort -C -V || say $dependency
  done
}

# replace OLD NEW: in standard input, as plain text, outside comments.
replace() {
  OLD=$1 NEW=$2 awk '!/^[ \t]*#/ {
    for (done = ""; (at = index($0, ENVIRON["OLD"])) > 0; $0 = substr($0, at + length(ENVIRON["OLD"])))
      done = done substr($0, 1, at - 1) ENVIRON["NEW"]
    $0 = done $0
  } { print }'
}

# switches FILE MINOR: each address in FILE that names a minor, and what it would become. One that needs no
# change comes first.
switches() {
  grep -v '^[[:space:]]*#' "$1" | tr '= \t' '\n' | MIRROR=$REPOSITORY awk -v minor="$2" '
    BEGIN { mirror = ENVIRON["MIRROR"]; sub(/\/+$/, "", mirror); at = index(mirror, "{minor}")
            before = substr(mirror, 1, at - 1); after = substr(mirror, at + 7) }
    function offer(old, new) { if (!seen[old]++) print (old != new), old, new }
    !/^[a-z+0-9]+:\// { next }
    at && index($0, before) == 1 && match(substr($0, at), /^1\.[0-9]+/) {
      old = before substr($0, at, RLENGTH) after
      if (index($0, old) == 1) { offer(old, before minor after); next }
    }
    at && match($0, /^https:\/\/(pkgs|packages)\.(k8s|kubernetes)\.io\/core:\/stable:\/v1\.[0-9]+\/(deb|rpm)/) {
      offer(substr($0, 1, RLENGTH), before minor after); next
    }
    match($0 "/", /\/v1\.[0-9]+\//) { offer(substr($0, 1, RSTART + RLENGTH - 2), substr($0, 1, RSTART) "v" minor) }'
}

# find_source VERSION: sets SOURCE to the file to change, and SOURCE_OLD and SOURCE_NEW to the change. SOURCE is
# empty when the sources serve as they are. A source is recognised by naming a minor in its address and, with that
# changed, offering these very packages: CRI-O's repository looks the same, and is left alone. The copies may hold a
# login.
find_source() {
  : >"$WORK/missing"
  : >"$WORK/errors"
  : >"$WORK/update"
  TRIED='' REFUSED_KEY=''
  "${MANAGER}_sources" | while IFS= read -r file; do
    switches "$file" "${1%.*}" | while IFS= read -r switch; do say "$switch $file"; done
  done | sort -s -k1,1 >"$WORK/switches"
  while read -r _ SOURCE_OLD SOURCE_NEW SOURCE; do
    probe=$(mktemp -d "$SCRATCH/probe.XXXXXX") && chmod 755 "$probe" && mkdir -m 700 "$probe/sources"
    replace "$SOURCE_OLD" "$SOURCE_NEW" <"$SOURCE" >"$probe/sources/${SOURCE##*/}"
    # In a file with several entries, the packages must come from the one that was changed.
    case $SOURCE in *.list) grep -F "$SOURCE_NEW" "$probe/sources/${SOURCE##*/}" >"$probe/entry" &&
      mv "$probe/entry" "$probe/sources/${SOURCE##*/}" ;;
    esac
    if "${MANAGER}_probe" "$probe" "$1" </dev/null; then
      TRIED=$probe/sources/${SOURCE##*/} TRIED_AT=$SOURCE_NEW
      [ "$SOURCE_OLD" != "$SOURCE_NEW" ] || SOURCE=
      return 0
    fi
    # CRI-O's repository has the same key, so Kubernetes's own is the one to name.
    if refusal=$(grep -m 1 -E 'EXPKEYSIG|KEYEXPIRED|NO_PUBKEY|Missing key|Expired on' "$WORK/update"); then
      case ${REFUSED_KEY:+again}$SOURCE_NEW in again*cri-o*) continue ;; esac
      REFUSED_KEY=$refusal TRIED=$probe/sources/${SOURCE##*/} TRIED_AT=$SOURCE_NEW
    fi
  done <"$WORK/switches"
  SOURCE=
  probe=$(mktemp -d "$SCRATCH/probe.XXXXXX") && chmod 755 "$probe" && mkdir -m 700 "$probe/sources"
  "${MANAGER}_sources" | while IFS= read -r file; do cp "$file" "$probe/sources/"; done
  "${MANAGER}_probe" "$probe" "$1" && TRIED=''
}

keyring_of() { grep -v '^[[:space:]]*#' "$1" | sed -n 's/.*[Ss]igned-[Bb]y[=:] *\(\/[^] ,]*\).*/\1/p' | head -n 1 | grep .; }

# When the keys of the source that was found end, if that is so soon that a run could cross it.
key_end() {
  [ -n "$TRIED" ] && have gpg && keyring=$(keyring_of "$TRIED") || return 1
  key_ends=$(gpg --homedir "$WORK" --batch --with-colons --show-keys "$keyring" 2>/dev/null |
    awk -F: '$1 == "pub" { if ($7 == "") lasts = 1; if ($7 > latest) latest = $7 } END { if (!lasts) print latest }')
  [ -n "$key_ends" ] && [ "$key_ends" -lt $(($(date +%s) + 2 * 86400)) ] && date -u -d "@$key_ends" '+%F %R UTC'
}

FETCH_KEY="Fetch the key again on each node, as root:"

key_command() {
  address=$(grep -v '^[[:space:]]*#' "$TRIED" | tr ' \t' '\n' | grep -m 1 -F "$TRIED_AT")
  keyring=$(keyring_of "$TRIED") || keyring=/etc/apt/trusted.gpg.d/kubernetes.gpg
  case $keyring in *.asc) keep="tee $keyring" ;; *) keep="gpg --dearmor --yes -o $keyring" ;; esac
  say "curl -fsSL ${address%/}/Release.key | $keep"
}

why_not_offered() {
  if [ -n "$REFUSED_KEY" ]; then say "$REFUSED_KEY. $FETCH_KEY $(key_command)" && return; fi
  tried=$(cut -d' ' -f3 "$WORK/switches" | sort -u | tr '\n' ' ')
  tried=${tried:+in ${tried}or }
  say "$(head -n 1 "$WORK/missing") ${tried}in the node's sources as they are. $(grep -m 1 -E '^(E|W|Error)' "$WORK/errors")"
}

# wanted VERSION PACKAGE...: what to hand the package manager. It fails if one of them cannot be had.
wanted() {
  wanted_version=$1
  shift
  # shellcheck disable=SC2046 # package names are single words
  for package in "$@" $(outdated_dependencies "$wanted_version"); do
    case $package in kubeadm | kubelet | kubectl) start=$wanted_version- ;; *) start=1. ;; esac
    if [ -n "$FILES" ]; then
      found=
      for file in $FILES; do
        case $MANAGER/$file in
          apt/"${package}_$start"*.deb | rpm/"$package-$start"*.rpm) found=$ARTIFACTS/$file ;;
        esac
      done
    else
      found=$("${MANAGER}_offered" "$package" "$start")
    fi
    [ -n "$found" ] || return 1
    say "$found"
  done
}

# make_available VERSION PACKAGE...
make_available() {
  ! wanted "$@" >/dev/null || return 0
  [ -z "$FILES" ] || die "the artifacts lack a package of $1"
  find_source "$1" || die "$(why_not_offered)"
  if [ -n "$SOURCE" ]; then
    say "switching $SOURCE from $SOURCE_OLD to $SOURCE_NEW"
    SOURCE=$(readlink -f "$SOURCE")
    cp -p "$SOURCE" "$SOURCE.upkeel~"
    replace "$SOURCE_OLD" "$SOURCE_NEW" <"$SOURCE" >"$SOURCE.upkeel~"
    mv "$SOURCE.upkeel~" "$SOURCE"
  fi
  "${MANAGER}_refresh"
  wanted "$@" >/dev/null || die "after an update, the package manager still does not offer $1"
}

# The holds are written down before any is lifted, so that the next attempt restores them after one that was killed.
# shellcheck disable=SC2046 # package names are single words
restore_holds() {
  [ ! -s "$STATE/holds" ] || "${MANAGER}_hold" $(cat "$STATE/holds")
  rm -f "$STATE/holds"
}

# fetch_packages VERSION PACKAGE...
# shellcheck disable=SC2046 # so are their versions and files
fetch_packages() {
  make_available "$@"
  say "downloading $(wanted "$@" | xargs)"
  "${MANAGER}_fetch" $(wanted "$@")
}

# download_ahead VERSION PACKAGE...: fills the package manager's cache, and leaves the node's sources as they are.
# shellcheck disable=SC2046,SC2086 # the options and the packages are single words
download_ahead() {
  # yum keeps one cache for a source whatever its address, and would take the next minor's list for the present one's.
  [ "$MANAGER" = apt ] || have dnf || have dnf5 || return 0
  find_source "$1" || die "$(why_not_offered)"
  ahead_version=$1 ahead_options=$("${MANAGER}_options_for" "$probe")
  shift
  "${MANAGER}_fetch" $ahead_options $(for package; do "${MANAGER}_offered" "$package" "$ahead_version-" $ahead_options; done)
}

# install_packages VERSION PACKAGE...
# shellcheck disable=SC2046
install_packages() {
  install_version=$1
  shift
  restore_holds
  for package; do
    shift
    is_at "$package" "$install_version" || set -- "$@" "$package"
  done
  [ $# -gt 0 ] || return 0
  make_available "$install_version" "$@"
  state_directory .
  "${MANAGER}_holds" | grep -Ex 'kube(adm|let|ctl)|cri-tools|kubernetes-cni' >"$STATE/holds" || true
  [ ! -s "$STATE/holds" ] || "${MANAGER}_release" $(cat "$STATE/holds")
  say "installing $(wanted "$install_version" "$@" | xargs)"
  installed=0
  "${MANAGER}_install" $(wanted "$install_version" "$@") || installed=$?
  restore_holds
  [ "$installed" = 0 ] || die "the package manager failed"
  for package; do is_at "$package" "$install_version" || die "$package is not at $install_version after its installation"; done
}
