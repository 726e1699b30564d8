#!/bin/sh
# A stand-in for rke. It takes the commands and flags that rke's cmd/ has and refuses all else. `up` changes the
# stand-in kubelets, and applies $STAND_IN/addon.json for real between the servers and the workers.
set -eu
echo "$*" >>"$STAND_IN/calls"
fatal() { echo "level=fatal msg=\"$*\"" >&2; exit 1; }
kubectl() { "$STAND_IN/kubectl" "$@"; }

command='' config=${RKE_CONFIG:-cluster.yml} name='' all=false
while [ $# -gt 0 ]; do
  case "$command|$1" in
    ' up|--config' | ' etcd snapshot-save|--config') config=$2 && shift ;;
    ' etcd snapshot-save|--name') name=$2 && shift ;;
    ' config|--all') all=true ;;
    ' config|--list-version') ;;
    *'|-'*) fatal "flag provided but not defined: $1" ;;
    *) command="$command $1" ;;
  esac
  shift
done

roll() {
  for node in $(kubectl get nodes -o name | grep -o "$1-.*"); do
    [ "$(kubectl get node "$node" -o 'jsonpath={.status.nodeInfo.kubeletVersion}')" != "$version" ] || continue
    kubectl cordon "$node"
    echo "$node $version" >>"$STAND_IN/steps"
    kubectl uncordon "$node"
  done
}

case $command in
  ' config') if $all; then printf '%s\n' v1.22.17-rancher1-2 v1.23.15-rancher1-1; fi && echo v1.24.9-rancher1-1 ;;
  ' etcd snapshot-save')
    [ -f "$config" ] || fatal "can not find cluster configuration file"
    [ ! -e "$STAND_IN/a-host-is-full" ] || echo 'level=warning msg="[etcd] Failed to take snapshot on %!s(int=1) etcd hosts"' >&2
    echo "level=info msg=\"Finished saving/uploading snapshot [$name] on all etcd hosts\"" >&2
    ;;
  ' up')
    version=$(sed -n 's/^kubernetes_version: *\(v[0-9.]*\)-rancher.*/\1/p' "$config")
    [ -n "$version" ] || fatal "unsupported Kubernetes version and system images are not populated"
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
