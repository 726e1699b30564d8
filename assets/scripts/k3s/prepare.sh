#!/bin/sh
# prepare.sh PRODUCT VERSION ARCH SOURCE [IMAGE_ARCHIVE...]: gets the release onto the node, checked and ready to be
# swapped in. Nothing that runs is touched. SOURCE is the download address, or `artifacts` for files already copied.
version=$2 arch=$3 SOURCE=$4
shift 4
need_installation
take_download_turn

prepare_rpms() {
  if [ "$SOURCE" = artifacts ]; then
    install_rpms "$version" install --setopt=tsflags=test
    return
  fi
  for file in $(repository_files); do
    # The copy keeps the mode of a file that may hold a password.
    { cp -p "$file" "$file.upkeel" && repository_for "$version" <"$file" >"$file.upkeel"; } || die "cannot write $file.upkeel"
    if [ "$(sum_of "$file")" = "$(sum_of "$file.upkeel")" ]; then rm "$file.upkeel"; else run mv "$file.upkeel" "$file"; fi
  done
  # The cached list of packages may be older than the release.
  run "$(rpm_manager)" -q clean expire-cache
  install_rpms "$version" install --downloadonly
}

prepare_files() {
  name=$(release_file "$arch") work=$NEW.part
  trap 'rm -rf "$work"' EXIT
  rm -rf "$work" "$NEW"
  mkdir -p "$work/bin" || die "cannot write to $(dirname "$work")"
  if [ "$SOURCE" = artifacts ]; then
    mv "$ARTIFACTS/$name" "$work/$name" || die "cannot move $name to $work"
  else
    download "$SOURCE" "$version" "$arch"
    mv "$DOWNLOAD" "$work/$name"
  fi
  if [ "$METHOD" = tarball ]; then
    tar -xzof "$work/$name" -C "$work" || die "cannot unpack $name in $work"
    rm "$work/$name"
  else
    mv "$work/$name" "$work/bin/$PRODUCT"
  fi
  chmod 755 "$work/bin/$PRODUCT"
  label_as_binary "$work/bin/$PRODUCT"
  found=$(version_of "$work/bin/$PRODUCT")
  [ -n "$found" ] || die "$name does not run on this $(uname -m) machine"
  [ "$found" = "$version" ] || die "$name is $found, not $version"
  mv "$work" "$NEW"
}

if [ "$METHOD" = rpm ]; then prepare_rpms; else prepare_files; fi

rm -rf "$IMAGES.upkeel-new"
for archive; do
  mkdir -p "$IMAGES.upkeel-new"
  mv "$ARTIFACTS/$archive" "$IMAGES.upkeel-new/" || die "cannot move $archive to $IMAGES.upkeel-new"
done
say "$PRODUCT $version is ready to be installed"
