#!/bin/sh
# What the kubelet will start with after the upgrade, which is not always what it has now.
# shellcheck disable=SC2153 # kubeadm.sh and common.sh set them

KUBELET_CONFIG=/var/lib/kubelet/config.yaml
KUBEADM_FLAGS=/var/lib/kubelet/kubeadm-flags.env

runtime_socket() {
  cat "$KUBELET_CONFIG" "$KUBEADM_FLAGS" 2>/dev/null |
    sed -n 's/.*--container-runtime-endpoint=\([^ "]*\).*/\1/p; s/^containerRuntimeEndpoint: *"*\([^"]*\).*/\1/p' | tail -n 1
}

# kubeadm once wrote these, and only one of its minors takes each out again. A kubelet may skip that minor.
without_kubeadms_old_flags() {
  old_flags=
  [ "$MINOR" -lt 27 ] || old_flags='s/ *--container-runtime=remote//'
  [ "$MINOR" -lt 35 ] || old_flags="$old_flags; s/ *--pod-infra-container-image=[^ \"]*//"
  sed "$old_flags" "$KUBEADM_FLAGS"
}

drop_kubeadms_old_flags() {
  [ -f "$KUBEADM_FLAGS" ] && without_kubeadms_old_flags >"$WORK/flags" || return 0
  [ "$(sum_of "$WORK/flags")" != "$(sum_of "$KUBEADM_FLAGS")" ] || return 0
  say "taking the flags that this kubelet has dropped out of $KUBEADM_FLAGS"
  cp -p "$KUBEADM_FLAGS" "$KUBEADM_FLAGS.upkeel~"
  cat "$WORK/flags" >"$KUBEADM_FLAGS.upkeel~"
  mv "$KUBEADM_FLAGS.upkeel~" "$KUBEADM_FLAGS"
}

# The unit, its drop-ins and their environment files.
unit_files() { systemctl show -p FragmentPath -p DropInPaths -p EnvironmentFiles kubelet | tr '= ' '\n' | grep '^/'; }

# Prints the config that kubeadm would write. Some versions write files even in a dry run, so it gets mounts of its own.
next_kubelet_config() {
  set --
  [ ! -d "$PATCHES" ] || ! ls "$PATCHES"/kubeletconfiguration* >/dev/null 2>&1 || set -- --patches "$PATCHES"
  [ -d /etc/kubernetes/tmp ] || mkdir -m 700 /etc/kubernetes/tmp
  # shellcheck disable=SC2016 # the inner shell expands them
  timeout 90 unshare --mount sh -ec '
    mount --rbind /var/lib/kubelet /var/lib/kubelet
    mount -o remount,bind,ro /var/lib/kubelet
    mount -t tmpfs -o mode=700 tmpfs /etc/kubernetes/tmp
    unset KUBEADM_UPGRADE_DRYRUN_DIR
    kubeadm upgrade node phase kubelet-config --dry-run "$@" >/dev/null
    cat /etc/kubernetes/tmp/*dryrun*/config.yaml' sh "$@" >"$WORK/dry-run" 2>"$WORK/errors" || return 1
  # The dry run does not read this file, and guesses the runtime's socket.
  instance=/var/lib/kubelet/instance-config.yaml
  if [ -f $instance ]; then grep -v '^containerRuntimeEndpoint:' "$WORK/dry-run" && cat $instance; else cat "$WORK/dry-run"; fi
}

# Reports the flags and gates, and gathers in $WORK/settings all that the kubelet will read.
report_kubelet_settings() {
  : >"$WORK/settings"
  unit_files | while IFS= read -r file; do
    [ -f "$file" ] || continue
    if [ "$file" = "$KUBEADM_FLAGS" ]; then without_kubeadms_old_flags; else cat "$file"; fi |
      tee -a "$WORK/settings" | report_flags kubelet "$file"
  done
  config=$(kubelet_option config) drop_ins=$(kubelet_option config-dir)
  if [ "${config:=$KUBELET_CONFIG}" = "$KUBELET_CONFIG" ] && kubeadm_will_run; then
    config=
    report_next_config
  fi
  for file in ${config:+"$config"} ${drop_ins:+"$drop_ins"/*.conf}; do
    [ -f "$file" ] || continue
    cat "$file" >>"$WORK/settings"
    # shellcheck disable=SC2094 # the name is only a label
    report_gates kubelet "$file" <"$file"
  done
}

kubelet_option() { grep -v '^[[:space:]]*#' "$WORK/settings" | sed -n "s/.*--$1[= ]\\(\\/[^ \"']*\\).*/\\1/p" | tail -n 1; }

report_next_config() {
  if ! next_kubelet_config >"$WORK/next-config"; then
    blocker kubelet-edited "The kubelet's next configuration could not be made" "$(kubeadm_error)" \
      "Make this work on the node: kubeadm upgrade node phase kubelet-config --dry-run. $NEWER_KUBEADM"
    return
  fi
  text_fact kubelet-config next <"$WORK/next-config"
  [ ! -f "$KUBELET_CONFIG" ] || text_fact kubelet-config now <"$KUBELET_CONFIG"
  tee -a "$WORK/settings" <"$WORK/next-config" | report_gates kubelet "the ConfigMap kubelet-config${PATCHES:+, or a patch in $PATCHES,}"
}

# check_kubelets_cgroups KUBEADM_ARGUMENT...: from 1.35 both the kubelet and kubeadm refuse cgroup v1 unless told
# otherwise.
check_kubelets_cgroups() {
  if [ -e /sys/fs/cgroup/cgroup.controllers ] || [ "$MINOR" -lt 35 ]; then return; fi
  reboot='Boot with systemd.unified_cgroup_hierarchy=1 (upkeel roll can do that).'
  grep -Eq '^[^#]*(failCgroupV1"?: *false|fail-cgroupv1=false)' "$WORK/settings" ||
    blocker cgroup-v1 "From 1.35 the kubelet does not start on cgroup v1" "/sys/fs/cgroup is not the unified hierarchy" \
      "$reboot Or add failCgroupV1: false with kubectl -n kube-system edit configmap kubelet-config. kubeadm would undo that edit on the node."
  kubeadm_will_run || return 0
  config=$(option_value --config "$@")
  { say "$@" && cat ${config:+"$config"} </dev/null; } 2>/dev/null | grep -Eqi 'SystemVerification|ignore-preflight-errors[= ]all' ||
    blocker cgroup-v1 "From 1.35 kubeadm does not upgrade a node on cgroup v1" "/sys/fs/cgroup is not the unified hierarchy" \
      "$reboot Or add --ignore-preflight-errors=SystemVerification to apply-args and node-args under [drivers.kubeadm]."
}

# To apt and rpm the units are programs, not configuration, so a new package replaces them without a word.
check_packaged_units() {
  unit_files | while IFS= read -r file; do readlink -f "$file" || true; done >"$WORK/units"
  "${MANAGER}_changed_files" kubeadm kubelet | while IFS= read -r file; do
    grep -qxF "$(readlink -f "$file")" "$WORK/units" || continue
    blocker kubelet-edited "The new packages would replace a unit that was edited by hand" "$file is not as its package had it" \
      "Copy it to the same name under /etc/systemd/system, which takes its place, and run:" action "systemctl daemon-reload"
  done
}

# kubeadm 1.34 and 1.35 write this file anew, and understand only the form that they write.
check_flags_file() {
  case $MINOR in 34 | 35) [ -f "$KUBEADM_FLAGS" ] && kubeadm_will_run || return 0 ;; *) return 0 ;; esac
  if [ "$(grep -c '[^[:space:]]' "$KUBEADM_FLAGS")" != 1 ] ||
    ! grep -Eqx 'KUBELET_KUBEADM_ARGS="( *--[a-z0-9_-]+=[^ "]*)* *" *' "$KUBEADM_FLAGS"; then
    blocker kubelet-edited "kubeadm would garble the kubelet's flags" "$KUBEADM_FLAGS has more than one line of --name=value" \
      "Leave only KUBELET_KUBEADM_ARGS there, with each flag as --name=value. Move the rest to /etc/default/kubelet, or /etc/sysconfig/kubelet."
  fi
}
