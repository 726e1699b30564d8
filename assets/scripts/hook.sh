#!/bin/sh
# hook.sh check
# hook.sh run LINE NAME=VALUE...: the operator's own line, with our values in its environment.
case $1 in
  check) ;;
  run)
    line=$2
    shift 2
    exec env "$@" sh -c "$line"
    ;;
esac
