#!/bin/sh
# What could stop kubeadm's upgrade of this node. It writes only to a temporary folder.
# shellcheck disable=SC2153 # kubeadm.sh and common.sh set them

check_target() {
  fact package-manager "$MANAGER"
  if [ "$MANAGER" = apt ] && [ -n "$(ls -A /var/lib/dpkg/updates 2>/dev/null)" ]; then
    blocker package-manager-interrupted "dpkg was interrupted" "/var/lib/dpkg/updates is not empty" "Run: dpkg --configure -a"
  fi
  if [ "$OFFLINE" = yes ] || find_source "$VERSION"; then return; fi
  blocker target-unavailable "The packages of v$VERSION cannot be had" "$(why_not_offered)" \
    "Check that the release exists and the node can reach its repository. For a mirror, set repository under [drivers.kubeadm]; with no network, use --artifacts."
}

check_kubelet() {
  for file in /var/lib/kubelet/kubeadm-flags.env /etc/default/kubelet /etc/sysconfig/kubelet \
    /etc/systemd/system/kubelet.service /etc/systemd/system/kubelet.service.d/*.conf; do
    # kubeadm takes this flag out of its own file before the kubelet stops accepting it.
    case $file in */kubeadm-flags.env) own=--pod-infra-container-image ;; *) own=--none ;; esac
    [ ! -f "$file" ] || sed "s/$own=//" "$file" | report_flags kubelet "$file"
  done
  config=/var/lib/kubelet/config.yaml
  [ ! -f $config ] || report_gates kubelet $config <$config
  check_cgroups "$VERSION" $config /etc/default/kubelet /etc/sysconfig/kubelet ${PATCHES:+"$PATCHES"}
  check_certificates "Join the node again, or mend the kubelet's certificate rotation." \
    /var/lib/kubelet/pki/kubelet-client-current.pem
}

# text_fact KEY NAME: standard input, which may have many lines.
text_fact() { fact "$1" "$2" "$(base64 | tr -d '\n')"; }

check_control_plane() {
  if [ ! -f "$ADMIN" ]; then
    blocker kubeadm-admin-conf "kubeadm has no admin.conf to upgrade with" "$ADMIN is missing" \
      "Run: kubeadm init phase kubeconfig admin"
    return
  fi
  if [ -n "$PATCHES" ] && [ ! -d "$PATCHES" ]; then
    blocker kubeadm-patches-missing "The folder of patches is missing" "there is no $PATCHES" \
      "Put it on every control-plane node, or change patches under [drivers.kubeadm]."
  fi
  kubeadm certs check-expiration 2>/dev/null | text_fact certificates all

  for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
    [ ! -f "$MANIFESTS/$component.yaml" ] || text_fact manifest $component <"$MANIFESTS/$component.yaml"
    [ -z "$PATCHES" ] || cat "$PATCHES/$component"* 2>/dev/null | text_fact patches $component
  done
  ! have kubectl || cluster_configuration | text_fact configuration cluster
  # At the version that runs now, whatever differs from kubeadm's own manifest is somebody's edit.
  running=$(manifest_version)
  if timeout 90 kubeadm upgrade diff ${running:+"v$running"} --context-lines 100000 >"$WORK/diff" 2>"$WORK/errors"; then
    text_fact diff all <"$WORK/diff"
  else
    blocker static-pod-edited "Static pods could not be checked for hand edits" \
      "$(grep -v 'stack trace' "$WORK/errors" | tail -n 1)" "Make this work on the node: kubeadm upgrade diff"
  fi
}

preflight() {
  if [ -z "$MANAGER" ] || ! is_installed kubeadm || ! have systemctl; then
    blocker install-method "kubeadm and the kubelet are not apt or dnf packages under systemd" \
      "the kubelet is $(command -v kubelet || say not in PATH), and kubeadm is $(command -v kubeadm || say not in PATH)" \
      "Upgrade these nodes with --driver command or --driver manual."
    return
  fi
  check_target
  check_disk /usr/bin 300
  check_disk /var/cache 500
  check_kubelet
  if is_control_plane; then
    # kubeadm copies etcd's data aside before it upgrades etcd.
    check_disk /etc/kubernetes $(($(du -sm /var/lib/etcd 2>/dev/null | cut -f1) + 100))
    check_control_plane
  fi
  [ "$SNAPSHOT" = no ] || check_snapshot
}
