#!/bin/sh
# A stand-in for k3s and rke2: their version line, their readiness, and `etcd-snapshot`. node.sh fills in the first line.
product=@PRODUCT@ version=@VERSION@ behaviour=@BEHAVIOUR@
set -eu

case $1 in
  --version) printf '%s version %s (0123abcd)\ngo version go1.24.9\n' "${0##*/}" "$version" ;;
  server | agent)
    case $behaviour in
      crashes)
        echo 'level=fatal msg="starting kubernetes: preparing server: json: cannot unmarshal string into Go value of type bootstrap.File"'
        exit 1
        ;;
      hangs) echo 'level=info msg="Waiting for API server to become available"' ;;
      *)
        echo "$* ${K3S_URL:-}" >/run/stand-in.started-with
        echo "$version" >/run/stand-in.version
        [ -z "${NOTIFY_SOCKET:-}" ] || systemd-notify --ready
        ;;
    esac
    exec sleep infinity
    ;;
  etcd-snapshot)
    [ "$2" = save ] || { echo "No help topic for '$2'" && exit 3; }
    shift 2
    name=on-demand data=/var/lib/rancher/$product
    while [ $# -gt 0 ]; do
      case $1 in
        --name) name=$2 ;;
        --data-dir) data=$2 ;;
        *) echo "flag provided but not defined: $1" && exit 1 ;;
      esac
      shift 2
    done
    [ -d "$data/server/db/etcd" ] || { echo 'level=fatal msg="etcd datastore disabled"' && exit 1; }
    mkdir -p "$data/server/db/snapshots"
    file=$data/server/db/snapshots/$name-$(uname -n)-$(date +%s)
    head -c 40960 /dev/urandom >"$file"
    sum=$(sha256sum <"$file" | cut -c -64)
    echo "$sum" | busybox xxd -r -p >>"$file"
    [ ! -e /run/stand-in.tears-snapshots ] || truncate -s 20000 "$file"
    echo "level=info msg=\"Snapshot ${file##*/} saved.\""
    ;;
  *) echo "No help topic for '$1'" && exit 3 ;;
esac
exit
