#!/bin/sh
# Prints the steps that take the cluster back to a snapshot, for this server's own settings. It runs none of them.

quoted() {
  case $1 in
    *[!A-Za-z0-9_./:=+,@%-]*) say "'$(say "$1" | sed "s/'/'\\\\''/g")'" ;;
    *) say "$1" ;;
  esac
}

STEP=0
step() { STEP=$((STEP + 1)) && say "$STEP. $1:"; }
line() { say "    $*"; }

# service_command start|stop SERVICE
service_command() {
  if [ "$INIT" = systemd ]; then say "systemctl $1 $2"; else say "/etc/init.d/$2 $1"; fi
}

# stop_steps NEW_VERSION OLD_BINARY. Pods outlive the service, and RKE2's etcd and API server are pods.
stop_steps() {
  step "On every node, stop $PRODUCT and its pods"
  killall=$(dirname "$BINARY")/$PRODUCT-killall.sh
  if [ -x "$killall" ]; then line "$(variable_of data-dir)=$(quoted "$DATA") $killall"; else line "$(service_command stop "$SERVICE")"; fi
  if [ -z "$2" ]; then
    step "Boot each node that has $1 into \`k3OS Previous\`, and stop k3s again"
    line "$(service_command stop "$SERVICE")"
    return
  fi
  copy=
  [ "$2" = "$PREVIOUS/$PRODUCT" ] || copy=", after copying $2 there from $(uname -n)"
  step "On every node that has $1, put the old release back$copy"
  has_new="$BINARY --version | grep -qF '$1 '"
  and_archives=
  if [ -z "$copy" ] && ls "$IMAGES"/*.tar* >/dev/null 2>&1; then
    and_archives=" cp -f $(quoted "$IMAGES.upkeel-previous")/* $(quoted "$IMAGES")/ || true;"
  fi
  line "if $has_new; then cp -f $2 $BINARY;$and_archives fi"
}

start_agents_step() {
  step "On each agent, start its service"
  line "$(service_command start "$PRODUCT-agent")"
}

# The reset reads the config files, and knows nothing of the service. These are its settings that matter, and hold no secret.
reset_arguments() {
  [ "$CONFIG" = "/etc/rancher/$PRODUCT/config.yaml" ] || quoted "--config=$CONFIG"
  for key in data-dir node-name node-ip node-external-ip flannel-iface bind-address https-listen-port supervisor-port \
    cluster-cidr service-cidr system-default-registry private-registry profile; do
    if [ "$key" = data-dir ]; then value=$(setting data-dir -d); else value=$(setting "$key"); fi
    [ "$value" = "$(from_config "$key")" ] || quoted "--$key=$value"
  done
  # It refuses to run on a server that joins another, and would look for the file in the bucket.
  [ -z "$(from_config server)" ] || say --server=
  [ -z "$(from_config etcd-s3)" ] || say --etcd-s3=false
}

# etcd_steps SNAPSHOT ADDRESS
etcd_steps() {
  step "On $(uname -n), restore the snapshot"
  line "$BINARY server $(reset_arguments | tr '\n' ' ')--cluster-reset $(quoted "--cluster-reset-restore-path=$1")"
  line "$(service_command start "$SERVICE")"
  # The first server names no other, and without its data it would found a second cluster.
  step "On each other server, the cluster's first one first, join $(uname -n)"
  rejoin=$(quoted "$CONFIG.d/zz-upkeel-rejoin.yaml") db=$(quoted "$DATA/server/db")
  line "mv $db $db.before-\$(date +%s)"
  line "mkdir -p $(quoted "$CONFIG.d")"
  line "printf '%s: %s\\n' server $(quoted "$(supervisor_at "$2")") token-file $(quoted "$DATA/server/token") >$rejoin"
  line "$(service_command start "$SERVICE")"
  start_agents_step
  step "On each other server, once it is Ready"
  line "rm $rejoin"
}

# sqlite_steps DIRECTORY
sqlite_steps() {
  step "On $(uname -n), restore the database"
  db=$(quoted "$DATA/server/db")
  line "mv $db $db.before-\$(date +%s)"
  line "mkdir -m 700 $db"
  line "cp $1/state.db* $db/"
  line "$(service_command start "$SERVICE")"
  start_agents_step
}
