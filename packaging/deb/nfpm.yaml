name: holdfast
version: "@VERSION@"
version_schema: none
arch: "@ARCH@"
section: admin
priority: optional
maintainer: The holdfast project <holdfast@example.org>
license: Apache-2.0
description: |
  keeps a host's configuration equal to a release
  holdfast renders and installs a release's files, units and firewall rules in
  one transaction, upgrades itself, and goes back on its own when an upgrade
  breaks. It is for hosts that are hard to reach.
suggests: [git, nftables, systemd-container, mmdebstrap, slirp4netns]
contents:
  - {src: root, dst: /, type: tree}
scripts:
  postinstall: postinst
  preremove: prerm
  postremove: postrm
