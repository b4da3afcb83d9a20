manifest_version: 1
release_tag: "@RELEASE_TAG@"

values:
  APP_SECRET: {generate: openssl rand -hex 32}

surfaces:
  - {id: account, kind: user, name: shop, system: true}
  - id: packages
    kind: package
    packages: [postgresql, nginx, redis-server, openssh-server, python3-psycopg2, python3-redis, curl]
    enable_unit: postgresql@15-main

  - {id: support, kind: user, name: support, home: /home/support, shell: /bin/bash}
  - {id: support-home, kind: directory, out: /home/support, owner: support, mode: "0750"}
  - {id: sshd, out: /etc/ssh/sshd_config.d/shop.conf, content: "PasswordAuthentication no\n", reload_unit: ssh}
  - {id: redis, kind: block, out: /etc/redis/redis.conf, content: "maxmemory 64mb\n", restart_unit: redis-server}

  - id: tls
    kind: persist_rendered
    out: /etc/shop/tls.pem
    secret_surface: true
    generate: openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout - >"$HOLDFAST_CANDIDATE"
    notify: [nginx]
  - {id: site, out: /etc/nginx/conf.d/shop.conf, template: site.conf, notify: [nginx]}
  - {id: default-site, kind: absent, out: /etc/nginx/sites-enabled/default, notify: [nginx]}

  - {id: program, kind: sync_verified, source: shop.py, out: /opt/shop/shop.py, restart_unit: shop}
  - {id: env, out: /etc/shop/env, content: "SECRET={{APP_SECRET}}\nRELEASE={{RELEASE_TAG}}\n", secret_surface: true, restart_unit: shop}
  - {id: unit, out: /etc/systemd/system/shop.service, template: shop.service, enable_unit: shop, restart_unit: shop}

  - id: db
    kind: data
    out: /var/lib/postgresql/15/main
    schema: 1
    stop: [shop.service, postgresql@15-main.service]
    server: postgresql@15-main.service
    migrate: sh ./migrate

actions:
  nginx: {verify: nginx -t, reload_unit: nginx}

health:
  timeout: 1m
  checks:
    - {id: shop, http: "https://localhost/orders", insecure: true}
    - {id: ssh, tcp: "127.0.0.1:22"}
