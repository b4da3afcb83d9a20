# A whole appliance on a stock Debian host. Put your own public key in place of the
# one below, since the host will take no password over SSH any more. Then try it with:
#
#   sudo holdfast test .
#   sudo holdfast deliver . --version 1 --wait
#   curl --insecure -d 'two apples' https://localhost/orders
#   curl --insecure https://localhost/orders
#
# To change the database, add migrations/3.sql, raise schema to 3, and deliver that as version 2.
manifest_version: 1
use:
  - {id: box,     from: holdfast/base,       vars: {timezone: Europe/Lisbon, open_ports: [22, 443]}}
  - {id: support, from: holdfast/ssh-access, vars: {user: support, keys: ["ssh-ed25519 AAAA..."], sudo: true}}
  - {id: db,      from: holdfast/postgresql, vars: {database: shop, migrations: migrations/, schema: 2, users: [shop.service]}}
  - {id: web,     from: ../common/nginx-tls, vars: {upstream: 8400}}
values:
  APP_SECRET: {generate: openssl rand -hex 32}
surfaces:
  - {id: account, kind: user, name: shop, system: true}
  - {id: app, kind: sync_verified, source: app/, out: /opt/shop/, exclusive: true, restart_unit: shop}
  - {id: env, out: /etc/shop/env, content: "SECRET={{APP_SECRET}}\n", secret_surface: true, restart_unit: shop}
  - {id: unit, out: /etc/systemd/system/shop.service, template: shop.service, enable_unit: shop, restart_unit: shop}
