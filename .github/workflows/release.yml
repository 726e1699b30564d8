name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm}
          - {platform: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          rustup update stable
          if [ -z "$TARGET" ]; then
            binary=$(packaging/build-static)
            "$binary" --version
          else
            rustup target add "$TARGET"
            cargo build --locked --release --target "$TARGET"
            binary=target/$TARGET/release/upkeel
          fi
          cp "$binary" upkeel
          tar -czf "upkeel-$PLATFORM.tar.gz" upkeel LICENSE README.md
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: upkeel-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum upkeel-*.tar.gz >SHA256SUMS
          sed "1d; s|@TAG@|$GITHUB_REF_NAME|; s|@HOME@|$GITHUB_SERVER_URL/$GITHUB_REPOSITORY|" packaging/krew.yaml >upkeel.yaml
          while read -r sum file; do sed -i "s|@$file@|$sum|" upkeel.yaml; done <SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes upkeel-*.tar.gz SHA256SUMS upkeel.yaml
