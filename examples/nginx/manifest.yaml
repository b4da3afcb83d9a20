# A site on Debian's nginx. Try it with:
#   sudo holdfast test .
#   sudo holdfast deliver . --version 1 --wait && curl http://localhost:8080/
manifest_version: 1
release_tag: "@RELEASE_TAG@"

surfaces:
  - {id: nginx, kind: package, packages: [nginx]}

  - id: page
    kind: render_from_state
    template: index.html.tpl
    out: /var/www/site/index.html

  - id: site
    kind: render_from_state
    template: site.conf.tpl
    out: /etc/nginx/conf.d/site.conf
    enable_unit: nginx.service
    notify: [nginx]

actions:
  nginx: {verify: nginx -t, reload_unit: nginx.service}

values:
  LISTEN_PORT: {default: "8080"}
  SITE_NAME: {default: example}

health:
  settle: 10s
  checks:
    # nginx goes on answering from the old configuration for a moment after a
    # reload. Only the new configuration has this path, so the check tests the new one.
    - {id: web, http: "http://127.0.0.1:{{LISTEN_PORT}}/healthz/{{RELEASE_TAG}}"}
