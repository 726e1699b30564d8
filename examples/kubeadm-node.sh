#!/bin/sh
# Upgrades one node of a kubeadm cluster that uses apt, as a start for a script of your own:
#
#   upkeel --driver command --command examples/kubeadm-node.sh
#
# upkeel runs it after the drain. It needs `ssh NODE` and sudo without a password. `--driver kubeadm` does more:
# it checks every node first, saves etcd, and upgrades all API servers before any kubelet.
set -eu

# ssh joins its arguments into one line for the remote shell, so only plain words may pass.
case $UPKEEL_NODE$UPKEEL_TO in -* | *[!A-Za-z0-9.-]*) echo "unexpected characters in the node's name or version" >&2; exit 2 ;; esac

ssh -o BatchMode=yes "$UPKEEL_NODE" sudo -n sh -s -- "${UPKEEL_TO#v}" "$UPKEEL_FIRST" <<'END'
set -eu
export DEBIAN_FRONTEND=noninteractive

install_exactly() {
  apt-get install -qy -o Dpkg::Use-Pty=0 --allow-change-held-packages "$2=$1-*"
  apt-mark hold "$2"
}

upgrade() {
  sed -i -E "s,/v1\.[0-9]+,/v${1%.*}," /etc/apt/sources.list.d/kubernetes.list
  apt-get update -q
  install_exactly "$1" kubeadm
  if [ "$2" = 1 ]; then kubeadm upgrade apply --yes "v$1"; else kubeadm upgrade node; fi
  install_exactly "$1" kubelet
  install_exactly "$1" kubectl
  systemctl daemon-reload
  systemctl restart kubelet
}

# This script is on standard input, which apt would otherwise read.
upgrade "$@" </dev/null
END
