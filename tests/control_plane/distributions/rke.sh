#!/bin/sh
# A stand-in for rke. It takes the commands and flags that rke's cmd/ has and refuses all else. `up` changes the
# stand-in kubelets, and applies $STAND_IN/addon.json for real between the servers and the workers.
set -eu
echo "$*" >>"$STAND_IN/calls"
fatal() { echo "level=fatal msg=\"$*\"" >&2; exit 1; }
kubectl() { "$STAND_IN/kubectl" "$@"; }

[ "$*" != --version ] || exec echo 'rke version v1.4.2'

command='' config=${RKE_CONFIG:-cluster.yml} name='' all=false images_of=''
while [ $# -gt 0 ]; do
  case "$command|$1" in
    ' up|--config' | ' etcd snapshot-save|--config') config=$2 && shift ;;
    ' etcd snapshot-save|--name') name=$2 && shift ;;
    ' config|--all') all=true ;;
    ' config|--list-version' | ' config|--system-images') ;;
    ' config|--version='*) images_of=${1#*=} ;;
    *'|-'*) fatal "flag provided but not defined: $1" ;;
    *) command="$command $1" ;;
  esac
  shift
done

# rke has older patches than the newest of each minor, which are all that it lists.
has() { case $1 in v1.22.17-rancher1-2 | v1.23.7-rancher1-1 | v1.23.15-rancher1-1 | v1.24.9-rancher1-1) ;; *) false ;; esac; }
validate() {
  [ -f "$config" ] || fatal "can not find cluster configuration file"
  version=$(sed -n 's/^kubernetes_version: *//p' "$config")
  has "$version" || fatal "$version is an unsupported Kubernetes version and system images are not populated"
  version=${version%%-*}
}

roll() {
  for node in $(kubectl get nodes -o name | grep -o "$1-.*"); do
    [ "$(kubectl get node "$node" -o 'jsonpath={.status.nodeInfo.kubeletVersion}')" != "$version" ] || continue
    kubectl cordon "$node"
    # The last kubelet's report may reach a watch only after rke has ended.
    [ "$node" != worker-2 ] || late=3
    { sleep "${late:-0}" && echo "$node $version" >>"$STAND_IN/steps"; } >/dev/null 2>&1 &
    [ -n "${late:-}" ] || wait
    kubectl uncordon "$node"
  done
}

case $command in
  ' config')
    if [ -n "$images_of" ]; then
      has "$images_of" || fatal "k8s version is not supported"
      exec echo "rancher/hyperkube:${images_of%-*}"
    fi
    if $all; then printf '%s\n' v1.22.17-rancher1-2 v1.23.15-rancher1-1; fi
    echo v1.24.9-rancher1-1
    ;;
  ' etcd snapshot-save')
    validate
    [ ! -e "$STAND_IN/a-host-is-down" ] || echo 'level=warning msg="Failed to set up SSH tunneling for host [server-1]: refused"' >&2
    [ ! -e "$STAND_IN/a-host-is-full" ] || echo 'level=warning msg="[etcd] Failed to take snapshot on %!s(int=1) etcd hosts"' >&2
    echo "level=info msg=\"Finished saving/uploading snapshot [$name] on all etcd hosts\"" >&2
    ;;
  ' up')
    validate
    if grep -q '^ *drain: true' "$config" && ! grep -q '^ *node_drain_input:' "$config"; then
      echo "panic: runtime error: invalid memory address or nil pointer dereference" >&2
      exit 2
    fi
    roll server
    kubectl -n kube-system delete job rke-network-plugin-deploy-job --ignore-not-found
    if ! kubectl apply -f "$STAND_IN/addon.json" >"$STAND_IN/job.part" 2>&1; then
      mv "$STAND_IN/job.part" "$STAND_IN/job.log"
      while [ -e "$STAND_IN/job.log" ]; do sleep 0.1; done
      fatal "Failed to get job complete status for job rke-network-plugin-deploy-job in namespace kube-system"
    fi
    roll worker
    echo 'level=info msg="Finished building Kubernetes cluster successfully"' >&2
    ;;
  *) fatal "No help topic for '$command'" ;;
esac
