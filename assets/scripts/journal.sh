#!/bin/sh
# journal.sh kubelet|runtime RUNTIME: the end of a service's log, and what it adds until the connection ends.

LINES_SHOWN=500

# A follower learns that nobody reads it only when it next writes. Standard input ends with the connection.
follow() {
  say "+ $*"
  exec 3<&0
  "$@" </dev/null 2>&1 &
  follower=$!
  { cat >/dev/null; kill "$follower"; } <&3 >/dev/null 2>&1 &
  wait "$follower" || die "$1 has ended"
  exit 0
}

try_file() { [ ! -f "$1" ] || follow tail -n "$LINES_SHOWN" -F "$1"; }

# A unit that is installed and was never enabled, as one of RKE2's two is, has nothing to say.
try_units() {
  have journalctl || return 0
  for unit; do
    if systemctl is-enabled --quiet "$unit" 2>/dev/null || [ -n "$(journalctl -q -n 1 -u "$unit" 2>/dev/null)" ]; then
      follow journalctl --no-pager -q --no-hostname -n "$LINES_SHOWN" -f -u "$unit"
    fi
  done
}

case $1 in
  kubelet)
    # RKE2 writes that file only while its service is up. Otherwise the service's own journal says why not.
    if pgrep -x kubelet >/dev/null 2>&1; then try_file /var/lib/rancher/rke2/agent/logs/kubelet.log; fi
    try_units k3s k3s-agent rke2-server rke2-agent kubelet k0sworker k0scontroller snap.microk8s.daemon-kubelite
    for file in k3s k3s-agent k3s-service kubelet/kubelet kubelet; do try_file "/var/log/$file.log"; done
    if have docker && docker inspect kubelet >/dev/null 2>&1; then follow docker logs -f --tail "$LINES_SHOWN" kubelet; fi
    ;;
  runtime)
    case $2 in
      docker) try_units docker ;;
      cri-o) try_units crio ;;
      *)
        for product in k3s rke2; do try_file "/var/lib/rancher/$product/agent/containerd/containerd.log"; done
        try_units containerd snap.microk8s.daemon-containerd
        ;;
    esac
    for file in containerd/containerd containerd crio/crio docker; do try_file "/var/log/$file.log"; done
    ;;
esac
die "this machine has no service or log file that upkeel knows as the $1's"
