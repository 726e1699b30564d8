#!/bin/sh
# rollback.sh PRODUCT VERSION SECONDS: puts back the binary that upgrade.sh replaced, which must be VERSION.
version=$2 seconds=$3
need_installation

if [ "$(version_of "$BINARY")" != "$version" ]; then
  [ "$(version_of "$PREVIOUS/$PRODUCT")" = "$version" ] || die "$version was not kept in $PREVIOUS"
  say "putting $PREVIOUS/$PRODUCT back as $BINARY"
  # A relabel may have reached it there.
  label_as_binary "$PREVIOUS/$PRODUCT"
  put "$PREVIOUS/$PRODUCT" "$BINARY"
  rm "$PREVIOUS/$PRODUCT"
  put_images "$IMAGES.upkeel-previous"
  [ "$METHOD" != rpm ] || say "the RPM database still lists the newer packages, until this node is upgraded again"
fi
restart_service "$seconds"
