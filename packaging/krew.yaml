# The release workflow fills in the @NAMES@ and attaches the result to the release as upkeel.yaml.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: upkeel
spec:
  version: "@TAG@"
  homepage: "@HOME@"
  shortDescription: Upgrade a cluster one node at a time
  description: |
    A terminal console that checks a cluster, forecasts every drain, and upgrades
    its nodes one at a time. It changes nothing until a run is armed.
  platforms:
    - selector: {matchLabels: {os: linux, arch: amd64}}
      uri: "@HOME@/releases/download/@TAG@/upkeel-linux-amd64.tar.gz"
      sha256: "@upkeel-linux-amd64.tar.gz@"
      bin: upkeel
    - selector: {matchLabels: {os: linux, arch: arm64}}
      uri: "@HOME@/releases/download/@TAG@/upkeel-linux-arm64.tar.gz"
      sha256: "@upkeel-linux-arm64.tar.gz@"
      bin: upkeel
    - selector: {matchLabels: {os: darwin, arch: amd64}}
      uri: "@HOME@/releases/download/@TAG@/upkeel-darwin-amd64.tar.gz"
      sha256: "@upkeel-darwin-amd64.tar.gz@"
      bin: upkeel
    - selector: {matchLabels: {os: darwin, arch: arm64}}
      uri: "@HOME@/releases/download/@TAG@/upkeel-darwin-arm64.tar.gz"
      sha256: "@upkeel-darwin-arm64.tar.gz@"
      bin: upkeel
