manifest_version: 1
use:
  - id: box
    from: holdfast/base
    vars: {hostname: edge1.example.org, timezone: America/Sao_Paulo, locale: pt_BR.UTF-8, open_ports: [22, 443, 8000-8100], open_udp_ports: [51820]}
  - {id: admin, from: holdfast/ssh-access, vars: {user: admin, keys: ["{{ KEY }}"], sudo: true}}
  - {id: guest, from: holdfast/ssh-access, vars: {user: guest, keys: ["{{ KEY }}"]}}
  - {id: any, from: holdfast/nginx-tls, vars: {upstream: 8001, health_path: /}}
  - {id: named, from: holdfast/nginx-tls, vars: {upstream: "http://127.0.0.1:8002", server_name: b.example.org, health_path: /only-b}}
values:
  KEY: {default: ssh-ed25519 AAAAC3nobody}
surfaces:
  - id: backends
    out: /etc/nginx/conf.d/backends.conf
    content: |
      server { listen 8001; location = / { return 200 "from a\n"; } location / { return 404; } }
      server { listen 8002; listen 7000; return 200 "from b\n"; }
    notify: [nginx]
