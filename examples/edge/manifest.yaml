# An edge host: Caddy in front of a small service, behind its own firewall. Try it with:
#
#   sudo holdfast test . --set DOMAIN=edge.example.org --set APP_TOKEN=any
#   sudo install -D -m 600 /dev/stdin /etc/holdfast/secrets/APP_TOKEN <<<'some secret'
#   sudo holdfast set DOMAIN=edge.example.org
#   sudo holdfast deliver . --version 1 --wait
#   curl http://localhost/.well-known/config-sha
#
# The firewall lets in only SSH, HTTP and ping: read firewall.nft.tpl before you
# deliver it to a host that you use.
manifest_version: 1
release_tag: "@RELEASE_TAG@"

surfaces:
  - {id: packages, kind: package, packages: [caddy, nftables, busybox]}

  - id: site
    kind: sync_verified
    source: www/
    out: /srv/edge/www/
    checksum_source: SHA256SUMS
    accept: ["*.html"] # an override may add pages

  - id: app-secrets
    kind: render_from_state
    template: app.env.tpl
    out: /etc/edge/app.env
    secret_surface: true
    mode: "0600"
    restart_unit: edge-app.service

  - id: app
    kind: render_from_state
    template: edge-app.service.tpl
    out: /etc/systemd/system/edge-app.service
    enable_unit: edge-app.service
    restart_unit: edge-app.service

  - id: caddy
    kind: render_from_state
    renderer: caddy
    template: Caddyfile.tpl
    out: /etc/caddy/Caddyfile
    sha_key: CADDY_SHA
    validate: caddy adapt --adapter caddyfile --config "$HOLDFAST_CANDIDATE" >/dev/null
    enable_unit: caddy.service
    reload_unit: caddy.service

  - id: firewall
    kind: network_apply
    applier: nftables
    scope: inet edge
    template: firewall.nft.tpl

  # holdfast skips this surface until a release removes "wired: false". Lint still checks it.
  - id: tuning
    kind: network_apply
    applier: sysctl
    scope: net.ipv4
    template: tuning.conf
    wired: false

values:
  HTTP_PORT: {default: "80"}
  APP_PORT: {default: "9000"}
  SSH_PORT: {default: "22"}

health:
  settle: 10s
  checks:
    - {id: caddy, unit: caddy.service}
    - {id: app, unit: edge-app.service}
    - {id: site, http: "http://127.0.0.1:{{HTTP_PORT}}/index.html"}

unmanaged:
  - {path: /etc/caddy/conf.d/, reason: the operator's own sites}

state_schema:
  version: 1
  required_keys: [DOMAIN]
  derivable_keys: [CADDY_SHA]
  secret_keys: [APP_TOKEN]
