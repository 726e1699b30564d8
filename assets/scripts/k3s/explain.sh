#!/bin/sh
# explain.sh PRODUCT: the state of the service and the end of its log. It changes nothing.
need_installation

service_log 25
state=down
! is_started "$SERVICE" || state=starting
! is_up || state=up
say "$SERVICE is $state, and $BINARY is $(version_of "$BINARY")"
