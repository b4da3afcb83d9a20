name: holdfast-fleet
version: "@VERSION@"
version_schema: none
arch: "@ARCH@"
section: admin
priority: optional
maintainer: The holdfast project <holdfast@example.org>
license: Apache-2.0
description: |
  shows a fleet of holdfast hosts, and paces their upgrades
  The server takes the reports of hosts that run holdfast, admits them to a
  release in waves, and halts a rollout when hosts fail. It holds no release
  key, so it cannot make a host run anything unsigned.
depends: [adduser]
recommends: [ca-certificates]
suggests: [postgresql]
contents:
  - {src: root, dst: /, type: tree}
  - {src: default, dst: /etc/default/holdfast-fleet, type: config}
scripts:
  postinstall: postinst
  preremove: prerm
  postremove: postrm
