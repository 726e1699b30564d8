#!/bin/sh
# Upgrades Kubernetes on one Talos node, by patching the images in its machine configuration:
#
#   talosctl -n CONTROL_PLANE etcd snapshot etcd.db
#   upkeel --driver command --command examples/talos-node.sh
#
# Afterwards run `talosctl -n CONTROL_PLANE upgrade-k8s --to VERSION` once, with its --*-image flags if your registry
# is private. It finds the nodes done, and brings kube-proxy and the other bootstrap manifests up to date.
# This script has been run only against a stand-in for talosctl.
set -eu

on_node() { talosctl --nodes "$UPKEEL_ADDRESS" "$@"; }

# next_image RESOURCE ID: the image that runs now, at the target. Its registry stays, and so does a kubelet's variant.
next_image() {
  image=$(on_node get "$1" "$2" --output 'jsonpath={.spec.image}')
  case $image in
    *@* | '') echo "the image of $2 is pinned by its digest, or unknown: $image" >&2 && exit 1 ;;
    *-fat | *-slim) echo "${image%:*}:$UPKEEL_TO-${image##*-}" ;;
    *) echo "${image%:*}:$UPKEEL_TO" ;;
  esac
}

# set_image KIND SECTION FIELD IMAGE: from Talos 1.14 a component may have a document of its own, and then no field.
set_image() {
  if printf '%s\n' "$configuration" | grep -qx "kind: $1"; then
    patch="{\"apiVersion\": \"v1alpha1\", \"kind\": \"$1\", \"image\": \"$4\"}"
  else
    patch="{\"$2\": {\"$3\": {\"image\": \"$4\"}}}"
  fi
  on_node patch machineconfig --mode=no-reboot --patch "$patch"
}

# Everything is read before anything is changed.
configuration=$(on_node get machineconfig v1alpha1 --output 'jsonpath={.spec}')
kubelet=$(next_image kubeletspecs kubelet)
if [ "$UPKEEL_ROLE" = control-plane ]; then
  api_server=$(next_image apiserverconfigs kube-apiserver)
  controller_manager=$(next_image controllermanagerconfigs kube-controller-manager)
  scheduler=$(next_image schedulerconfigs kube-scheduler)
  set_image KubeAPIServerConfig cluster apiServer "$api_server"
  set_image KubeControllerManagerConfig cluster controllerManager "$controller_manager"
  set_image KubeSchedulerConfig cluster scheduler "$scheduler"
fi
set_image KubeletConfig machine kubelet "$kubelet"
