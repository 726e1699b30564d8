#!/bin/sh
# A stand-in for k3s and rke2: their version line, their readiness, `etcd-snapshot` and `--cluster-reset`, each with
# what the real ones refuse. node.sh fills in the first line.
product=@PRODUCT@ version=@VERSION@ behaviour=@BEHAVIOUR@
set -eu

fatal() { echo "level=fatal msg=\"$1\"" && exit 1; }

# given NAME DEFAULT: the last value among the config's keys and then the arguments.
given() { { echo "$2"; echo "$settings" | sed -n "s/^$1=//p"; } | tail -n 1; }

settings=$(echo " $*" | sed 's/ --/\n/g' | sed 's/^\([a-z0-9-]*\) /\1=/')
config=$(given config "/etc/rancher/$product/config.yaml")
settings=$(cat "$config" "$config".d/*.yaml 2>/dev/null | tr -d '"' | sed -n 's/,$//; s/^ *\([a-z0-9-]*\): /\1=/p'; echo "$settings")
data=$(given data-dir "/var/lib/rancher/$product")
if [ $product = k3s ]; then default_port=6443; else default_port=9345; fi

reset_cluster() {
  file=$(given cluster-reset-restore-path "")
  [ -z "$(given server "")" ] || fatal "cannot perform cluster-reset while server URL is set"
  [ "$(given etcd-s3 false)" = false ] || fatal "failed to download $file from S3: the key does not exist"
  [ -f "$data/server/token" ] || fatal "$data/server/token does not exist"
  [ "$file" = "${file%.zip}" ] || fatal "open $data/server/db/snapshots$file: no such file or directory"
  ! systemctl is-active --quiet "$product*" pods || fatal "listen tcp :2380: bind: address already in use"
  head -c -32 "$file" >"$data/server/db/etcd/member/db"
  echo "$version" >/run/stand-in.restored-by
}

start() {
  echo "$version" >>/run/stand-in.starts
  case $(given profile "")-$version in cis-1.23-v1.33.[01]+*) ;; cis-1.23-*) fatal "invalid value provided for --profile flag" ;; esac
  echo "https://127.0.0.1:$(given https-listen-port $default_port)" >/run/stand-in.listens
  # A server that is to have etcd and has no data joins another, or else founds a cluster of its own.
  if [ "$1" = server ] && [ ! -d "$data/server/db" ]; then
    [ -z "$(given server "")" ] || [ -n "$(given token "")" ] || [ -f "$(given token-file "")" ] || fatal "a token is required to join a cluster"
    given server "a new cluster" >/run/stand-in.joined
  fi
  case $behaviour in
    crashes) fatal "starting kubernetes: preparing server: json: cannot unmarshal string into Go value of type bootstrap.File" ;;
    hangs) echo 'level=info msg="Waiting for API server to become available"' ;;
    *)
      # RKE2's etcd is a pod, which outlives the service.
      [ "$product-$1" != rke2-server ] || systemctl is-active --quiet pods || systemd-run --quiet --unit=pods sleep infinity
      echo "$* ${K3S_URL:-}" >/run/stand-in.started-with
      echo "$version" >/run/stand-in.version
      [ -z "${NOTIFY_SOCKET:-}" ] || systemd-notify --ready
      ;;
  esac
  exec sleep infinity
}

save_snapshot() {
  for argument; do
    case $argument in
      --help) echo '   --etcd-server value, -s value  (cluster) Server to connect to' && return ;;
      --name | --data-dir | --config | --etcd-server) ;;
      -*) echo "flag provided but not defined: $argument" && exit 1 ;;
    esac
  done
  server=$(given etcd-server "https://127.0.0.1:$default_port")
  [ "$server" = "$(cat /run/stand-in.listens)" ] || fatal "Get $server/cacerts: connection refused"
  [ -d "$data/server/db/etcd" ] || fatal "etcd datastore disabled"
  mkdir -p "$data/server/db/snapshots"
  file=$data/server/db/snapshots/$(given name on-demand)-$(uname -n)-$(date +%s)
  cp "$data/server/db/etcd/member/db" "$file"
  sum=$(sha256sum <"$file" | cut -c -64)
  echo "$sum" | busybox xxd -r -p >>"$file"
  [ ! -e /run/stand-in.tears-snapshots ] || truncate -s 20000 "$file"
  if [ "$(given etcd-snapshot-compress false)" = true ]; then python3 -m zipfile -c "$file.zip" "$file" && rm "$file"; fi
  echo "level=info msg=\"Snapshot ${file##*/} saved.\""
}

case "$* " in
  --version*) printf '%s version %s (0123abcd)\ngo version go1.24.9\n' "${0##*/}" "$version" ;;
  server*' --cluster-reset '*) reset_cluster ;;
  server* | agent*) start "$@" ;;
  'etcd-snapshot save '*) save_snapshot "$@" ;;
  *) echo "No help topic for '$1'" && exit 3 ;;
esac
exit
