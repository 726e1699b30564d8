#!/usr/bin/env bash
# The plan driver with the real system-upgrade-controller as a pod, and its Jobs in real containers. The kubelets report
# a version of k3s, and the upgrade image is a stand-in that installs the next kubelet.

pose_as_k3s() {
  local node
  for node in $(nodes); do
    on "$node" "dpkg -i /srv/apt/*/kubelet_$1-*.deb >/dev/null 2>&1 &&
      echo KUBELET_EXTRA_ARGS=--version=v$1+k3s1 >/etc/default/kubelet && systemctl daemon-reload && systemctl restart kubelet"
  done
  on cp1 'cat >/root/program.sh' <"$HERE/../tests/k3s_lab/program.sh"
  on cp1 "mkdir -p /var/lib/rancher/k3s/server/db && cd /var/lib/rancher/k3s/server && echo secret >token &&
    echo 'SQLite format 3' >db/state.db && sh -s 'install_k3s v$1+k3s1 k3s /usr/local/bin server'" <"$HERE/../tests/k3s_lab/node.sh"
}

install_controller() {
  local node
  install /dev/stdin "$STATE/upgrade.sh" <<END
#!/bin/sh -e
[ ! -e /host/root/broken ] || { echo '[ERROR]  K3s is not running on this server'; exit 1; }
echo KUBELET_EXTRA_ARGS=--version=$TO+k3s1 >/host/etc/default/kubelet
echo ran >>/host/root/upgrades
chroot /host /bin/sh -ec 'export PATH=/usr/sbin:/usr/bin; dpkg -i /srv/apt/*/kubelet_${TO#v}-*.deb; systemctl daemon-reload; systemctl restart kubelet'
END
  install "$UPKEEL_TEST_UPGRADE_CONTROLLER" "$STATE/controller"
  lab image "k3s-upgrade:$TO-k3s1" '"upgrade.sh"' "$STATE/upgrade.sh"
  lab image controller:1 '"controller"' "$STATE/controller"
  for node in $(nodes); do
    on "$node" "for tar in /srv/images/{k3s-upgrade_$TO-k3s1,controller_1}.tar; do ctr -n k8s.io images import \$tar; done" >/dev/null
  done
  kube kustomize "$UPKEEL_TEST_UPGRADE_MANIFESTS" |
    sed 's,image: rancher/system-upgrade-controller.*,image: localhost/lab/controller:1,; s/: Always$/: IfNotPresent/' | kube apply -f -
  within 200 kube get plans -A
}

scenario_controller() {
  local node
  pose_as_k3s "${LAB_EARLIER:-1.34.0}"
  install_controller
  is_healthy
  mkdir -p "$STATE/config/upkeel"
  echo 'drivers.plan.image = "localhost/lab/k3s-upgrade"' >"$STATE/config/upkeel/config.toml"

  on w1 touch /root/broken
  exits 1 upgrade --to "$TO+k3s1" --yes --delete-emptydir-data --soak 5s
  says "Driver: plan" && says "state.db on cp1, verified against the original" && says "the upgrade image is on the node"
  says "has failed 3 times" && says "K3s is not running on this server"
  same "the nodes at the hold" "$(fleet | awk '{ print $1, $3 }' | xargs)" "cp1 True w1 Truetrue w2 True"
  on w1 rm /root/broken
  exits 0 resume --yes --retry
  is_at "$TO+k3s1"
  for node in $(nodes); do same "the upgrades of $node" "$(on "$node" cat /root/upgrades)" ran; done
  same "what is left" "$(kube get plans,jobs -A -o name)$(kube get nodes --show-labels | grep -o upgrade.cattle.io)" ""
}
