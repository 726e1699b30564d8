#!/bin/sh
# Upgrades Kubernetes on one Talos node, by patching the images in its machine configuration:
#
#   talosctl -n CONTROL_PLANE etcd snapshot etcd.db
#   upkeel --driver command --command examples/talos-node.sh
#
# Afterwards run `talosctl -n CONTROL_PLANE upgrade-k8s --to VERSION` once. It finds the nodes done, and brings
# kube-proxy and the other bootstrap manifests up to date. This script has not been run against Talos.
set -eu

patch() { talosctl --nodes "$UPKEEL_ADDRESS" patch machineconfig --mode=no-reboot --patch "$1"; }
image() { printf '{"image": "%s:%s"}' "$1" "$UPKEEL_TO"; }

if [ "$UPKEEL_ROLE" = control-plane ]; then
  patch "{\"cluster\": {
    \"apiServer\": $(image registry.k8s.io/kube-apiserver),
    \"controllerManager\": $(image registry.k8s.io/kube-controller-manager),
    \"scheduler\": $(image registry.k8s.io/kube-scheduler)}}"
fi
patch "{\"machine\": {\"kubelet\": $(image ghcr.io/siderolabs/kubelet)}}"
