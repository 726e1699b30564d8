#!/bin/sh
# Reports the settings that k3s and RKE2 hand to Kubernetes's components, and some of their own, for upkeel to judge.

# report_argument COMPONENT ARGUMENT PLACE. Its dashes are optional. `name+=` adds to a default, and `name-=` takes from it.
report_argument() {
  argument=$(say "$2" | sed '/^[^=]*-=/d; s/^-*/--/; s/^\([^=]*\)+=/\1=/')
  say "$argument" | report_flags "$1" "$3"
  case $1$argument in
    kubelet--config=*) report_kubelet_configs "${argument#*=}" ;;
    kubelet--config-dir=*) report_kubelet_configs "${argument#*=}"/*.conf ;;
  esac
}

report_kubelet_configs() {
  for kubelet_config; do
    # The service writes these anew at each start.
    case ${kubelet_config##*/} in "00-$PRODUCT-defaults.conf" | 10-cli-config.conf) continue ;; esac
    # shellcheck disable=SC2094 # its name is only reported
    [ ! -f "$kubelet_config" ] || report_gates kubelet "$kubelet_config" <"$kubelet_config"
  done
}

# report_key KEY COMPONENT. The service's arguments add to its config's.
report_key() {
  in_arguments "$1" | while read -r value; do report_argument "$2" "$value" "the $SERVICE service"; done
  config_entries | while IFS=$(printf '\t') read -r key value place; do
    [ "$key" != "$1" ] || report_argument "$2" "$value" "$place"
  done
}

# etcd-arg is left out: it goes into etcd's config file, where an unknown key does no harm.
report_components() {
  report_key kubelet-arg kubelet
  report_kubelet_configs "$DATA"/agent/etc/kubelet.conf.d/*.conf
  report_key kube-proxy-arg kube-proxy
  # An agent ignores a server's keys.
  [ "$ROLE" = server ] || return 0
  for component in kube-apiserver kube-controller-manager kube-scheduler; do report_key "$component-arg" "$component"; done
  report_key kube-controller-arg kube-controller-manager
  report_key kube-cloud-controller-manager-arg cloud-controller-manager
  report_key kube-cloud-controller-arg cloud-controller-manager
}

# Of those that may be secret, only the name.
report_own_settings() {
  if [ "$PRODUCT" = rke2 ]; then
    fact setting profile "$(setting profile)"
    return
  fi
  [ "$ROLE" != server ] || fact setting flannel-backend "$(setting flannel-backend)"
  for key in no-deploy cluster-secret no-flannel disable-selinux; do
    if say "$WORDS" | grep -Eq "^--$key(=|\$)" || [ -n "$(setting "$key")" ]; then fact setting "$key" ""; fi
  done
}
