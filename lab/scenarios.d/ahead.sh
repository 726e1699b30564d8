#!/usr/bin/env bash
# What is fetched for a node while the step before its own runs.

has_new_images() { [[ $(on cp1 ctr -n k8s.io images ls -q | grep -c ":$TO\$") == 4 ]]; }

# cp1 gets its packages over HTTP and its images from a registry, both on itself, as a real node would from afar.
scenario_ahead() {
  local list=/etc/apt/sources.list.d/kubernetes.list before
  on cp1 sh -e <<END
cp $list /root/ && sed -i s,file:/srv/apt,http://localhost:81, $list
systemd-run --quiet --unit packages busybox httpd -f -p 127.0.0.1:81 -h /srv/apt
echo '{version: 0.1, storage: {filesystem: {rootdirectory: /root/registry}}, http: {addr: "127.0.0.1:80"}}' >/root/registry.yaml
systemd-run --quiet --unit registry docker-registry serve /root/registry.yaml
until curl -sf localhost/v2/; do sleep 1; done
for image in \$(ctr -n k8s.io images ls -q | grep ^localhost/ | grep -v :$FROM); do ctr -n k8s.io images push --plain-http \$image >/dev/null; done
ctr -n k8s.io images rm \$(ctr -n k8s.io images ls -q | grep :$TO)
END
  before=$(on cp1 "cat $list; ls /var/lib/apt/lists; dpkg-query -W; apt-mark showhold")
  ! has_new_images || die "the images are there already"
  takes_a_snapshot
  says "meanwhile, downloading on cp1"
  within 200 has_new_images
  same "the packages in the cache" "$(on cp1 ls /var/cache/apt/archives | grep -c "^kube.*_${TO#v}-")" 3
  same "the node's packages and sources" "$(on cp1 "cat $list; ls /var/lib/apt/lists; dpkg-query -W; apt-mark showhold")" "$before"
  on cp1 "systemctl stop packages registry && mv /root/kubernetes.list $list && rm -r /root/registry* && apt-get clean"
}
