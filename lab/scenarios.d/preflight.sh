#!/usr/bin/env bash
# What the kubeadm driver's preflight finds on real nodes. Each scenario puts back what it changed.

# previews ARGUMENT...: shows the plan with its findings, and arms nothing.
previews() { exits 1 upgrade --driver kubeadm --delete-emptydir-data "$@" </dev/null; }

# with_settings LINE...: a config with these under [drivers.kubeadm].
with_settings() { printf '%s\n' '[drivers.kubeadm]' "$@" >"$STATE/settings.toml" && echo "--config=$STATE/settings.toml"; }

give_patch() { on "$1" "mkdir -p /root/patches && cat >/root/patches/kubeletconfiguration+merge.yaml" <<<"$2"; }

# give_upgrade_config NODE [PATCHES]
give_upgrade_config() {
  printf '%s\n' 'apiVersion: kubeadm.k8s.io/v1beta4' 'kind: UpgradeConfiguration' 'apply:' '  certificateRenewal: true' \
    ${2:+'  patches:' "    directory: $2"} | on "$1" 'cat >/root/upgrade.yaml'
}

# edit_kubelet_config JQ: changes the text in the ConfigMap.
edit_kubelet_config() { kube -n kube-system get configmap kubelet-config -o json | jq ".data.kubelet |= ($1)" | kube replace -f -; }

scenario_preflight() {
  local manifest=/etc/kubernetes/manifests/kube-apiserver.yaml before
  on w1 "cp -a /etc/apt/sources.list.d /root/ && sed -i s,/srv/apt,/root/apt, /etc/apt/sources.list.d/kubernetes.list &&
    mkdir /root/apt && ln -s /srv/apt/${FROM%.*} /root/apt/ && echo KUBELET_EXTRA_ARGS=--register-schedulable=true >/etc/default/kubelet"
  on w2 mv /etc/ssh/authorized_keys /root/
  on cp1 "cp $manifest /root/ && sed '/^    - kube-apiserver/a\\    - --audit-log-maxage=30' $manifest >/root/edited && mv /root/edited $manifest"
  within 300 api_server_has_flag 1
  before=$(on w1 'find /etc/apt /var/lib/apt /var/cache/apt -type f -exec md5sum {} +')

  exits 1 upgrade --to "$TO" --driver kubeadm --yes --delete-emptydir-data
  says "w1: no kubeadm ${TO#v}"
  says "Permission denied (publickey"
  says "cp1: - --audit-log-maxage=30"
  says "would not start with --register-schedulable"
  is_at "$FROM"
  same "apt's files on w1" "$(on w1 'find /etc/apt /var/lib/apt /var/cache/apt -type f -exec md5sum {} +')" "$before"

  on w1 'cp -a /root/sources.list.d /etc/apt/ && rm -r /root/apt /etc/default/kubelet'
  lab console w2 mv /root/authorized_keys /etc/ssh/
  on cp1 mv /root/kube-apiserver.yaml $manifest
  within 300 api_server_has_flag 0
  within 300 kube -n kube-system wait --for=condition=Ready pods --all --timeout=5s
}

# The manifests are put back before the kubelet, which is stopped meanwhile, can act on them.
scenario_edits() {
  local manifests=/etc/kubernetes/manifests
  on cp1 "systemctl stop kubelet && cp -a $manifests /root/as-made &&
    sed -i 's,path: /var/lib/etcd\$,&-restored,' $manifests/etcd.yaml &&
    sed -i 's/failureThreshold: 8/failureThreshold: 30/' $manifests/kube-scheduler.yaml &&
    sed -i '/^    image: /i\\    env: [{name: HTTPS_PROXY, value: proxy.test}]' $manifests/kube-controller-manager.yaml"
  exits 1 upgrade --to "$TO" --driver kubeadm </dev/null
  on cp1 "cp -a /root/as-made/. $manifests/ && rm -r /root/as-made && systemctl start kubelet"
  says "cp1: - volume etcd-data: /var/lib/etcd-restored"
  says "cp1: - livenessProbe failureThreshold: 30"
  says "blocker static-pod-edited: The upgrade would drop a hand edit to kube-controller-manager"
}

api_server_has_flag() {
  kube -n kube-system wait --for=condition=Ready pod/kube-apiserver-cp1 --timeout=5s &&
    [[ $(kube -n kube-system get pod kube-apiserver-cp1 -o jsonpath='{.spec.containers[0].command}' | grep -c audit-log-maxage) == "$1" ]]
}

scenario_kubelet() {
  local config=/var/lib/kubelet/config.yaml gate='featureGates: {NodeSwap: false}'
  previews --to "$TO"
  never_says kubelet-edited

  on w1 "cp -p $config /root/ && printf '%s\\n' 'maxPods: 250' '$gate' >>$config"
  previews --to "$TO"
  says "blocker kubelet-edited" && says "w1: - maxPods: 250"
  never_says NodeSwap # kubeadm takes it away
  give_patch w1 'maxPods: 250' && give_patch cp1 '{}'
  previews --to "$TO" "$(with_settings 'patches = "/root/patches"')"
  never_says kubelet-edited
  on w1 "mv /root/config.yaml $config && rm -r /root/patches" && on cp1 rm -r /root/patches

  edit_kubelet_config ". + \"$gate\\n\""
  previews --to "$TO"
  edit_kubelet_config "rtrimstr(\"$gate\\n\")"
  says "blocker kubelet-flag-removed" && says "w2: the ConfigMap kubelet-config sets it"
  same "what the dry runs left" "$(on w1 find /etc/kubernetes/tmp -mindepth 1)" ""
}

# A node as a failed or restored upgrade leaves it, with the target's kubeadm, and manifests as editors save them.
scenario_untidy() {
  local manifests=/etc/kubernetes/manifests flags=/var/lib/kubelet/kubeadm-flags.env
  on cp1 install /dev/stdin /usr/local/bin/kubeadm <"${LAB_PREFIX:-/opt/kubeadm-lab}/k8s-${TO#v}/bin/kubeadm"
  on cp1 "cp -a $manifests /root/as-made && mkdir -p /var/lib/upkeel && echo ${TO#v} >/var/lib/upkeel/control-plane &&
    sed -i \"s/image: \\(.*\\)/image: '\\1'/; s/--data-dir=.*/& # here/; s/\$/\r/\" $manifests/*.yaml"
  previews --to "$TO"
  cp "$OUT" "$STATE/unedited.log"

  on cp1 "systemctl stop kubelet && rm /usr/local/bin/kubeadm && sed -i /--bind-address/d $manifests/kube-scheduler.yaml"
  on w1 "cp -p $flags /root/ && echo GOMAXPROCS=2 >>$flags"
  kube -n kube-system patch daemonset kube-proxy -p '{"spec": {"template": {"metadata": {"labels": {"team": "net"}}}}}'
  previews --to "$TO"
  kube -n kube-system patch daemonset kube-proxy -p '{"spec": {"template": {"metadata": {"labels": {"team": null}}}}}'
  on w1 "mv /root/kubeadm-flags.env $flags"
  on cp1 "cp -a /root/as-made/. $manifests/ && rm -r /root/as-made /var/lib/upkeel/control-plane && systemctl start kubelet"
  within 300 kube -n kube-system rollout status daemonset/kube-proxy --timeout=5s
  says "cp1: + --bind-address=127.0.0.1" && says "kubeadm would garble the kubelet's flags"
  says "blocker add-on-edited" && says "cp1: metadata labels team, by kubectl-patch"
  cp "$STATE/unedited.log" "$OUT"
  never_says "blocker "
}

scenario_leftovers() {
  local unit=/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf own=/etc/systemd/system/kubelet.service.d
  on cp1 cp /etc/kubernetes/manifests/kube-scheduler.yaml{,.bak}
  on cp1 mkdir -p /root/patches && give_upgrade_config cp1
  on w1 "cp -p $unit /root/ && echo Environment=KUBELET_EXTRA_ARGS=--node-ip=10.77.0.12 >>$unit && systemctl daemon-reload"
  on w2 'cp /usr/bin/kubelet /usr/local/bin/ && touch /etc/kubernetes/kubelet.env'
  previews --to "$TO" "$(with_settings 'patches = "/root/patches"' 'apply-args = ["--config", "/root/upgrade.yaml"]')"
  cp "$OUT" "$STATE/before-the-fixs.log"

  on cp1 rm /etc/kubernetes/manifests/kube-scheduler.yaml.bak && give_upgrade_config cp1 /root/patches
  on w1 "mkdir -p $own && cp $unit $own/ && systemctl daemon-reload"
  on w2 rm /usr/local/bin/kubelet /etc/kubernetes/kubelet.env
  previews --to "$TO" "--config=$STATE/settings.toml"
  on w1 "rm $own/10-kubeadm.conf && mv /root/10-kubeadm.conf $unit && systemctl daemon-reload"
  never_says "blocker "

  cp "$STATE/before-the-fixs.log" "$OUT"
  says "cp1: /etc/kubernetes/manifests/kube-scheduler.yaml.bak is also kube-scheduler"
  says "cp1: /root/upgrade.yaml does not name /root/patches"
  says "w1: $unit is not as its package had it"
  says "Kubespray installed these nodes"
}

# The lab's nodes have cgroup v1, and no packages beyond the next minor.
scenario_later_hop() {
  local ignore='["--ignore-preflight-errors=SystemVerification"]' setting='failCgroupV1: false\n'
  # An earlier hop goes to its minor's newest patch, which the lab lacks too.
  previews --to v1.35.3
  says "The packages of v1.35.3 cannot be had" && says "This is for a later hop"
  says "From 1.35 the kubelet does not start on cgroup v1" && says "From 1.35 kubeadm does not upgrade a node on cgroup v1"
  never_says "--pod-infra-container-image"
  edit_kubelet_config ". + \"$setting\""
  previews --to v1.35.3 "$(with_settings "apply-args = $ignore" "node-args = $ignore")"
  edit_kubelet_config "rtrimstr(\"$setting\")"
  never_says "blocker cgroup-v1" && never_says "blocker kubelet-edited"
}

# A kubeadm that notes what another user could read once the diff of the manifests is written.
scenario_private() {
  on cp1 install /dev/stdin /usr/local/bin/kubeadm <<'END'
#!/bin/sh
/usr/bin/kubeadm "$@" || exit
[ "$2" != diff ] || find /tmp '(' -name diff -o -name '*.list' ')' -exec setpriv --reuid nobody --regid nogroup --clear-groups test -r {} ';' -print >/root/readable
END
  previews --to "$TO"
  on cp1 rm /usr/local/bin/kubeadm
  same "what nobody could read" "$(on cp1 'cat /root/readable 2>&1 && rm /root/readable')" ""
}

scenario_resume() {
  printf '%s\n' "$CONTEXT" s | exits 1 upgrade --to "$TO" --driver kubeadm --delete-emptydir-data
  echo 'drivers.ssh.hosts.cp1 = "w1"' >"$STATE/mistaken.toml"
  lab exec "${OPERATOR[@]}" resume --config "$STATE/mistaken.toml" <<<y >"$STATE/mistaken.log" 2>&1 || true
  on w2 "cp -p /var/lib/kubelet/config.yaml /root/ && echo 'maxPods: 250' >>/var/lib/kubelet/config.yaml"
  echo 'drivers.ssh.hosts.cp1 = "cp1"' >"$STATE/right.toml"
  exits 1 resume --config "$STATE/right.toml" <<<y
  on w2 mv /root/config.yaml /var/lib/kubelet/
  cat "$STATE/mistaken.log" "$OUT" >"$STATE/both.log"
  exits 0 resume --abandon --yes
  cp "$STATE/both.log" "$OUT"
  says "the preflight fails: The upgrade would drop a setting of the kubelet" && says "w2: - maxPods: 250"
  says "ssh-wrong-machine: cp1: reached w1"
}
