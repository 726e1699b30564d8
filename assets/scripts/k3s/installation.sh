#!/bin/sh
# shellcheck disable=SC2034 # the scripts that follow use what is found here
# Finds how k3s or RKE2 is installed on this node. It comes before each of their scripts, whose first argument is
# PRODUCT: k3s or rke2. The service's arguments and environment hold tokens, and are never printed.
PRODUCT=$1

unit_property() { systemctl show -p "$2" "$1" | sed "s/^$2=//"; }

# What the service runs, a word to a line.
command_words() {
  case $INIT in
    systemd) unit_property "$1.service" ExecStart | sed 's/.*argv\[\]=//; s/ ; ignore_errors=.*//' ;;
    openrc) sed -n '/^command=/,/2>&1"/p' "/etc/init.d/$1" | sed 's/^command[_a-z]*=//' ;;
  esac | tr -d "\"'\\\\" | tr -s ' \t' '\n'
}

installed_services() {
  case $INIT in
    systemd) systemctl list-unit-files --no-legend "$PRODUCT*.service" | sed 's/\.service.*//' ;;
    openrc) for file in "/etc/init.d/$PRODUCT"*; do [ ! -x "$file" ] || basename "$file"; done ;;
  esac | while read -r service; do
    if command_words "$service" | grep -Eqx 'server|agent'; then say "$service"; fi
  done
}

is_started() {
  case $INIT in
    systemd) unit_property "$1.service" ActiveState | grep -Eqx 'active|activating|deactivating' ;;
    openrc) [ -e "/run/openrc/started/$1" ] ;;
  esac
}

is_enabled() {
  case $INIT in
    systemd) systemctl is-enabled --quiet "$1.service" 2>/dev/null ;;
    openrc) ls /etc/runlevels/*/"$1" >/dev/null 2>&1 ;;
  esac
}

# RKE2 installs a server and an agent unit on every node, so the one in use has to be picked. It may be down.
find_service() {
  services=$(installed_services)
  for test in is_started is_enabled true; do
    SERVICE=$(for service in $services; do if "$test" "$service"; then say "$service"; fi; done)
    [ -z "$SERVICE" ] || break
  done
  [ -n "$SERVICE" ] || PROBLEM="no $INIT service named $PRODUCT* runs a server or an agent"
  [ "$(say "$SERVICE" | wc -l)" = 1 ] || PROBLEM="several services run $PRODUCT: $(say "$SERVICE" | xargs)"
}

# The service's command, with the variables that stand for arguments filled in.
expanded_words() {
  command_words "$SERVICE" | while read -r word; do
    variable=$(say "$word" | sed -n 's/^[$]{\{0,1\}\([A-Za-z0-9_]*\)}\{0,1\}$/\1/p')
    if [ -n "$variable" ]; then from_environment "$variable" | tr -s ' \t' '\n'; else say "$word"; fi
  done
}

label_as_binary() { if have selinuxenabled && selinuxenabled; then chcon --reference="$BINARY" "$1"; fi; }

version_of() { "$1" --version 2>/dev/null | awk 'NR == 1 { print $3 }'; }

# Sets PROBLEM if the installation is not one that these scripts know.
find_installation() {
  PROBLEM=
  if [ -d /run/systemd/system ]; then
    INIT=systemd
  elif [ -d /run/openrc ]; then
    INIT=openrc
  else
    PROBLEM="neither systemd nor OpenRC is running"
    return
  fi
  find_service
  [ -z "$PROBLEM" ] || return 0
  WORDS=$(expanded_words)
  ROLE=$(say "$WORDS" | grep -Ex 'server|agent' | head -n 1)
  BINARY=$(say "$WORDS" | grep -Ex "(.*/)?$PRODUCT" | head -n 1)
  if ! BINARY=$(command -v "${BINARY:-$PRODUCT}"); then
    PROBLEM="the program that $SERVICE runs cannot be found"
    return
  fi
  BINARY=$(readlink -f "$BINARY")
  CONFIG=$({ in_arguments config -c; from_environment "$(variable_of config)"; } | tail -n 1)
  : "${CONFIG:=/etc/rancher/$PRODUCT/config.yaml}"
  DATA=$(setting data-dir -d)
  : "${DATA:=/var/lib/rancher/$PRODUCT}"

  METHOD=binary
  [ "$PRODUCT" = k3s ] || METHOD=tarball
  if [ "$PRODUCT" = rke2 ] && have rpm && rpm -qf "$BINARY" >/dev/null 2>&1; then METHOD=rpm; fi
  # Beside their destinations, so that a swap is a rename and needs no room.
  NEW=$(dirname "$BINARY")/.upkeel/new PREVIOUS=$(dirname "$BINARY")/.upkeel/previous
  IMAGES=$DATA/agent/images
}

need_installation() {
  find_installation
  [ -z "$PROBLEM" ] || die "$PROBLEM"
}

# On a server: etcd, external, sqlite or missing.
datastore() {
  if [ -d "$DATA/server/db/etcd/member" ]; then
    say etcd
  elif [ -n "$(setting datastore-endpoint)" ]; then
    say external
  elif [ -f "$DATA/server/db/state.db" ]; then
    say sqlite
  else
    say missing
  fi
}

# The installed program's minor version.
installed_minor() { version_of "$BINARY" | cut -d. -f2; }
