#!/bin/sh
# snapshot.sh RKE CLUSTER_FILE NAME: take an etcd snapshot on every etcd host.
set -eu
rke=$1 file=$2 name=$3

status=0
said=$("$rke" etcd snapshot-save --config "$file" --name "$name" 2>&1) || status=$?
printf '%s\n' "$said"
[ "$status" = 0 ] || exit "$status"

# rke succeeds as long as one host has the snapshot, and only warns of the others.
if printf '%s\n' "$said" | grep -q 'Failed to take snapshot on'; then
  echo "rke could not take the snapshot on every etcd host" >&2
  exit 1
fi
# It leaves out a host that it cannot reach, and then reports a snapshot "on all etcd hosts".
if printf '%s\n' "$said" | grep -q 'Failed to set up SSH tunneling'; then
  echo "rke cannot reach every host: the snapshot may be missing from one, and rke up would stop halfway" >&2
  exit 1
fi
echo "snapshot: /opt/rke/etcd-snapshots/$name.zip on each etcd host"
quoted() { printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"; }
echo "restore: $(quoted "$rke") etcd snapshot-restore --config $(quoted "$file") --name $name"
