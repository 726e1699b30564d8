#!/bin/sh
# upgrade.sh PRODUCT VERSION SOURCE SECONDS: swaps in what prepare.sh left, keeps the old binary, and restarts the
# service. The installer is not run: it would write the unit and its environment anew, without their settings.
# shellcheck disable=SC2034 # release.sh reads SOURCE
version=$2 SOURCE=$3 seconds=$4
need_installation

keep_previous() {
  rm -rf "$IMAGES.upkeel-previous"
  put "$BINARY" "$PREVIOUS/$PRODUCT"
  for archive in "$IMAGES.upkeel-new"/*; do
    [ ! -f "$IMAGES/${archive##*/}" ] || put "$IMAGES/${archive##*/}" "$IMAGES.upkeel-previous/${archive##*/}"
  done
}

# The tarball's scripts come along. Its units do not, since an operator may have edited the installed ones.
put_helpers() {
  prefix=${BINARY%/bin/*}
  for file in "$NEW"/bin/*.sh "$NEW"/share/rke2/*; do
    [ -f "$file" ] || continue
    [ "${file##*/}" != rke2-uninstall.sh ] || sed -i "s|/usr/local|$prefix|" "$file"
    put "$file" "$prefix${file#"$NEW"}"
  done
}

upgrade_rpms() {
  install_rpms "$version" install || return
  # After a rollback the packages are the new ones and the binary is not.
  [ "$(version_of "$BINARY")" = "$version" ] || install_rpms "$version" reinstall
}

if [ "$(version_of "$BINARY")" = "$version" ]; then
  say "$BINARY is already $version"
elif [ "$METHOD" = rpm ]; then
  keep_previous
  # The packages would restart a running service, before its images are there and with no deadline.
  run systemctl stop "$SERVICE.service"
  if ! (upgrade_rpms) || [ "$(version_of "$BINARY")" != "$version" ]; then
    run systemctl start --no-block "$SERVICE.service"
    die "the packages of $version were not installed"
  fi
  systemctl daemon-reload
else
  [ "$(version_of "$NEW/bin/$PRODUCT")" = "$version" ] || die "$version has not been prepared in $NEW"
  keep_previous
  [ "$METHOD" != tarball ] || put_helpers
  say "replacing $BINARY; the old one is kept as $PREVIOUS/$PRODUCT"
  put "$NEW/bin/$PRODUCT" "$BINARY"
fi
[ "$(version_of "$BINARY")" = "$version" ] || die "$BINARY is $(version_of "$BINARY"), not $version"
# SELinux labels a file by its path, so a second name for the binary could get it the wrong label.
rm -rf "$NEW"
put_images "$IMAGES.upkeel-new"
restart_service "$seconds"
