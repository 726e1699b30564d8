#!/bin/sh
# What could stop kubeadm's upgrade of this node. It writes only to a temporary directory.
# shellcheck disable=SC2153 # kubeadm.sh and common.sh set them

NEWER_KUBEADM="If the cluster's configuration is newer than this kubeadm, install the target's kubeadm first."

kubeadm_error() { grep -v 'stack trace' "$WORK/errors" | tail -n 1; }

check_target() {
  fact package-manager "$MANAGER"
  if [ "$MANAGER" = apt ] && [ -n "$(ls -A /var/lib/dpkg/updates 2>/dev/null)" ]; then
    blocker package-manager-interrupted "dpkg was interrupted" "/var/lib/dpkg/updates is not empty" \
      "" action "dpkg --configure -a"
  fi
  if [ "$OFFLINE" = yes ]; then
    for package in $(outdated_dependencies "$VERSION"); do fact needs "$package" "$(least_version "$package" "$VERSION")"; done
  elif find_source "$VERSION"; then
    ending=$(key_end) || return 0
    blocker repository-key "The repository's key ends within two days" "$(keyring_of "$TRIED") is good until $ending" \
      "$FETCH_KEY" action "$(key_command)"
  elif [ -n "$REFUSED_KEY" ]; then
    blocker repository-key "apt refuses the repository's key" "$REFUSED_KEY" \
      "$FETCH_KEY" action "$(key_command)"
  else
    blocker target-unavailable "The packages of v$VERSION cannot be had" "$(why_not_offered)" \
      "Check that the release exists and the node can reach its repository. For a mirror, set repository under [drivers.kubeadm]; with no network, use --artifacts."
  fi
}

# find_patches KUBEADM_ARGUMENT...: sets PATCHES to the directory that kubeadm will really take.
find_patches() {
  config=$(option_value --config "$@") given=$(option_value --patches "$@")
  if [ -n "$config" ] && [ ! -f "$config" ]; then
    blocker kubeadm-patches-missing "kubeadm's --config is missing" "there is no $config" \
      "Put it on every node that it is given for, or change apply-args and node-args under [drivers.kubeadm]."
  elif [ -n "$config" ]; then
    given=$(tr -d "\"'\r" <"$config" | awk -v wanted="${COMMAND:-node}:" '/^[a-z]/ { inside = $1 == wanted } inside' |
      sed -n 's/^[^#]*directory: *\(\/[^ },]*\).*/\1/p' | head -n 1)
    if [ -n "$PATCHES" ] && [ "${given%/}" != "${PATCHES%/}" ]; then
      blocker kubeadm-patches-missing "kubeadm would not apply the patches" "$config does not name $PATCHES" \
        "kubeadm takes no --patches beside --config. Set ${COMMAND:-node}.patches.directory in that file."
    fi
  fi
  [ -z "$config$given" ] || PATCHES=$given
}

# text_fact KEY NAME: standard input, which may have many lines.
text_fact() { fact "$1" "$2" "$(base64 | tr -d '\n')"; }

# The kubelet runs every file there whose name has no leading dot. Of two for one pod, it may run the old one for good.
check_manifest_copies() {
  for component in $COMPONENTS; do
    for file in "$MANIFESTS"/*; do
      if [ ! -f "$file" ] || [ "$file" = "$MANIFESTS/$component.yaml" ]; then continue; fi
      plain_yaml "$file" | grep -qx "  name: $component" || continue
      blocker manifest-copy "A static pod has a second manifest" "$file is also $component" \
        "Compare it with the pod that runs, which may be this one. Then move it out of $MANIFESTS."
    done
  done
}

# report_add_on KIND NAME PATCH KUBEADM_ARGUMENT...: who has written to it, unless kubeadm is told to leave it or to
# patch it.
report_add_on() {
  kind=$1 add_on=$2 patch=$3
  shift 3
  config=$(option_value --config "$@")
  ! { say "$@" && cat ${config:+"$config"} </dev/null; } 2>/dev/null | grep -Eq "addon(/$add_on)?([^/a-z]|\$)" || return 0
  ! ls "${PATCHES:-/nowhere}/$patch"* >/dev/null 2>&1 || return 0
  if kube get "$kind" "$add_on" --ignore-not-found -o 'jsonpath={.metadata.managedFields}' >"$WORK/writers" 2>"$WORK/errors"; then
    text_fact writers "$add_on" <"$WORK/writers"
  else
    unknown add-on-edited "$add_on could not be checked for hand edits" "$(kubeadm_error)" "Make kubectl work with $ADMIN."
  fi
}

own_address_flags() {
  say "--apiserver-advertise-address $(manifest_flag kube-apiserver advertise-address)" \
    "--apiserver-bind-port $(manifest_flag kube-apiserver secure-port)"
}

# An older kubeadm looks for the runtime even to write a kubeconfig, and refuses if it finds two.
can_make_admin_conf() {
  [ "$(manifest_version | cut -d. -f2)" -ge 32 ] ||
    [ "$(find /var/run/containerd/containerd.sock /var/run/crio/crio.sock /var/run/cri-dockerd.sock 2>/dev/null | wc -l)" -le 1 ]
}

check_control_plane() {
  if [ ! -f "$ADMIN" ] && ! can_make_admin_conf; then
    blocker kubeadm-admin-conf "kubeadm has no admin.conf to upgrade with" "$ADMIN is missing" \
      "Copy it from another control-plane node, or from a backup."
    return
  elif [ ! -f "$ADMIN" ]; then
    blocker kubeadm-admin-conf "kubeadm has no admin.conf to upgrade with" "$ADMIN is missing" \
      "Copy it from another control-plane node. Or make one that leads to this node's own API server:" action \
      "kubeadm init phase kubeconfig admin --kubernetes-version v$(manifest_version) $(own_address_flags)"
    return
  fi
  if [ -n "$PATCHES" ] && [ ! -d "$PATCHES" ]; then
    blocker kubeadm-patches-missing "The directory of patches is missing" "there is no $PATCHES" \
      "Put it on every control-plane node, or change patches under [drivers.kubeadm]."
  fi
  kubeadm certs check-expiration 2>/dev/null | text_fact certificates all
  check_manifest_copies
  kubeadm_will_run || return 0

  # kubeadm copies etcd's data aside before it upgrades etcd.
  ! is_stacked || check_disk /etc/kubernetes $(($(du -sm "$(manifest_flag etcd data-dir)" 2>/dev/null | cut -f1) + 100))
  for component in $COMPONENTS; do
    [ ! -f "$MANIFESTS/$component.yaml" ] || text_fact manifest "$component" <"$MANIFESTS/$component.yaml"
    [ -z "$PATCHES" ] || cat "$PATCHES/$component"* 2>/dev/null | text_fact patches "$component"
  done
  if have kubectl; then
    cluster_configuration | text_fact configuration cluster
    report_add_on deployment coredns corednsdeployment "$@"
    report_add_on daemonset kube-proxy kubeproxydaemonset "$@"
  fi
  # At the version that runs now, whatever differs from kubeadm's own manifest is somebody's edit.
  running=$(manifest_version)
  case $(kubeadm version -o short) in "v${running%.*}."*) fact kubeadm-wrote-these yes ;; esac
  if timeout 90 kubeadm upgrade diff ${running:+"v$running"} --context-lines 100000 >"$WORK/diff" 2>"$WORK/errors"; then
    text_fact diff all <"$WORK/diff"
  else
    blocker static-pod-edited "Static pods could not be checked for hand edits" \
      "$(kubeadm_error)" "Make this work on the node: kubeadm upgrade diff. $NEWER_KUBEADM"
  fi
}

check_install_method() {
  [ -z "$MANAGER" ] || ! is_installed kubeadm || ! have systemctl || return 0
  where="the kubelet is $(command -v kubelet || say not in PATH), and kubeadm is $(command -v kubeadm || say not in PATH)"
  if [ -f /etc/kubernetes/kubelet.env ]; then
    blocker install-method "Kubespray installed these nodes" "$where" \
      "Let --driver command run its upgrade-cluster.yml with --limit for each node, or follow that playbook with --driver manual."
  elif have zypper; then
    blocker install-method "These nodes use zypper, which the kubeadm driver does not drive" "$where" \
      "Give --driver command a script that runs zypper and kubeadm, or use --driver manual."
  else
    blocker install-method "kubeadm and the kubelet are not apt or dnf packages under systemd" "$where" \
      "Upgrade these nodes with --driver command or --driver manual."
  fi
  return 1
}

# A kubelet that has no certificate asks for one as at a join, and writes kubelet.conf anew from the bootstrap file. So
# that is a copy, with the same server. The certificate is a link, and what it leads to is kept.
check_kubelets_certificate() {
  current=/var/lib/kubelet/pki/kubelet-client-current.pem
  if have openssl && openssl x509 -checkend 0 -noout -in $current >/dev/null 2>&1; then
    # If nothing signs requests, a kubelet that gave up this one would be left with none.
    check_certificates "The kubelet asks for a new one when 70 to 90% of its life is over. If it is late, look for its request with kubectl get csr, and for rotateCertificates in its configuration." "" $current
    return
  fi
  with_token="sed \"/client-certificate/d; s/client-key.*/token: \${JOIN:?}/\" kubelet.conf >bootstrap-kubelet.conf"
  check_certificates "Have the kubelet ask for a new one. On a control-plane node, run: kubeadm token create --ttl 1h. On this node, set JOIN to what that prints, and run:" \
    "(cd /etc/kubernetes && umask 077 && $with_token) && rm -f $current && systemctl restart kubelet" $current
}

# What a release asks of this node, whichever hop it belongs to.
check_release() {
  check_target
  find_patches "$@"
  report_kubelet_settings
  check_kubelets_cgroups "$@"
}

look_ahead() { ! check_install_method >/dev/null || check_release "$@"; }

preflight() {
  check_install_method || return 0
  check_release "$@"
  check_disk /usr/bin 300
  check_disk /var/cache 500
  check_packaged_units
  check_flags_file
  check_kubelets_certificate
  ! is_control_plane || check_control_plane "$@"
  [ "$SNAPSHOT" = no ] || check_snapshot
}
