#!/bin/sh
# Upgrades one k0s node by replacing its binary with the file that K0S_BINARY names:
#
#   K0S_BINARY=./k0s-v1.34.3+k0s.0-amd64 upkeel --driver command --command examples/k0s-node.sh
#
# A controller without a worker is no Node, so upkeel cannot see it. Run `k0s backup` and upgrade those first:
#
#   K0S_BINARY=... UPKEEL_ADDRESS=controller-1 UPKEEL_TO=v1.34.3+k0s examples/k0s-node.sh
#
# This script has been run only against a stand-in for k0s.
set -eu
: "${K0S_BINARY:?set it to the k0s binary of the target release}"

# ssh joins its arguments into one line for the remote shell, so only plain words may pass.
case $UPKEEL_ADDRESS$UPKEEL_TO in -* | *[!A-Za-z0-9.:+-]*) echo "unexpected characters in the address or version" >&2; exit 2 ;; esac
on_node() { ssh -o BatchMode=yes "$UPKEEL_ADDRESS" sudo -n "$@"; }

on_node install -m 755 /dev/stdin /usr/local/bin/k0s.new <"$K0S_BINARY"
on_node sh -s -- "${UPKEEL_TO%%+*}" <<'END'
set -eu
case $(/usr/local/bin/k0s.new version) in "$1"+*) ;; *) echo "that binary is not k0s $1" >&2; exit 1 ;; esac
if ! said=$(/usr/local/bin/k0s stop </dev/null 2>&1); then
  echo "$said" >&2
  # An earlier try may have stopped it.
  case $said in *'already stopped'*) ;; *) exit 1 ;; esac
fi
mv /usr/local/bin/k0s.new /usr/local/bin/k0s
/usr/local/bin/k0s start </dev/null
END
