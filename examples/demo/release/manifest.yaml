# The release of `make demo`, which runs a web service of its own. On any other host, busybox serves the page:
#   sudo holdfast test . --set PORT=8080 --set TOWN=Lisbon
manifest_version: 1
release_tag: "@RELEASE_TAG@"

surfaces:
  - id: page
    kind: render_from_state
    template: page.txt.tpl
    out: /srv/page.txt

  - id: web
    kind: render_from_state
    template: web.conf.tpl
    out: /etc/web.conf
    notify: [reload-web]

  # On a real host this would also have: stop: [web.service]
  - id: guests
    kind: data
    out: /srv/db
    schema: 1
    migrate: sh ./migrate

  # The demo leaves out these two.
  - {id: busybox, kind: package, packages: [busybox]}
  - id: unit
    kind: render_from_state
    template: web.service.tpl
    out: /etc/systemd/system/web.service
    enable_unit: web.service
    restart_unit: web.service

actions:
  # On a real host this would be: reload_unit: web.service
  reload-web: {run: '[ -z "$HOLDFAST_ROOT" ] || kill -HUP "$(cat "$HOLDFAST_ROOT/run/web.pid")"'}

health:
  settle: 500ms
  timeout: 1m
  checks:
    - {id: web, http: "http://127.0.0.1:{{PORT}}/healthz/{{RELEASE_TAG}}"}

state_schema: {version: 1, required_keys: [PORT, TOWN]}
