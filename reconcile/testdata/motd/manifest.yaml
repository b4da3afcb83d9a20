manifest_version: 1
surfaces:
  - {id: motd, kind: render_from_state, template: motd.tpl, out: /etc/motd}
