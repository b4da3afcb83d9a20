# A Docker Compose stack whose web image is tagged with the release's version. Try it with:
#
#   sudo holdfast test . --set DB_PASSWORD=any
#   sudo install -D -m 600 /dev/stdin /etc/holdfast/secrets/DB_PASSWORD <<<'secret'
#   sudo holdfast deliver . --version 1 --wait
#
# The template creates the compose file once. From then on the file belongs to
# the host, and holdfast changes only the web image's tag in it.
manifest_version: 1
release_tag: "@RELEASE_TAG@"
compose_file: /opt/app/compose.yml

surfaces:
  # This example has no registry, so it makes its images of busybox. With real ones, leave out
  # this surface and the stack's prepare: holdfast pulls an image that the host lacks.
  - {id: busybox, kind: package, packages: [busybox]}

  - id: stack
    kind: persist_rendered
    renderer: yaml
    template: compose.yml.tpl
    out: /opt/app/compose.yml
    secret_surface: true
    images:
      registry.example/app/web: "{{RELEASE_TAG}}"
    restart_unit_compose_service: web
    notify: [start]
    prepare: sh ./make-images

actions:
  # Starts the services that are not running yet, and does not touch the others.
  start:
    run: |
      if docker compose version >/dev/null 2>&1; then compose='docker compose'; else compose=docker-compose; fi
      $compose -f /opt/app/compose.yml up -d --no-recreate

values:
  WEB_PORT: {default: "8080"}

health:
  settle: 10s
  timeout: 30s
  checks:
    - {id: web, http: "http://127.0.0.1:{{WEB_PORT}}/hostname"}

state_schema:
  version: 1
  secret_keys: [DB_PASSWORD]
