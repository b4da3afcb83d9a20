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

actions:
  # On a real host this would be: reload_unit: web.service
  reload-web: {run: 'kill -HUP "$(cat "$HOLDFAST_ROOT/run/web.pid")"'}

health:
  settle: 500ms
  timeout: 1m
  checks:
    - {id: web, http: "http://127.0.0.1:{{PORT}}/healthz/{{RELEASE_TAG}}"}

state_schema: {version: 1, required_keys: [PORT, TOWN]}
