#!/bin/sh
# fetch_ahead.sh PRODUCT VERSION ARCH SOURCE: downloads the release's file for prepare.sh, before the node is approved.
# RPMs wait for that, since their repository has to be switched.
need_installation
take_download_turn
[ "$4" = artifacts ] || [ "$METHOD" = rpm ] || download "$4" "$2" "$3"
