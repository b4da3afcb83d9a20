# A service with a SQLite database and a site in front of it, written out surface by surface.
# examples/appliance does the like with components. Try it with:
#
#   sudo holdfast deliver . --version 1 --wait
#   curl -d 'my first note' http://localhost/notes
#   curl http://localhost/notes
#
# It replaces nginx's default site on port 80. To change the database, add
# migrations/3.sql, raise schema to 3, and deliver that as version 2.
manifest_version: 1
release_tag: "@RELEASE_TAG@"

surfaces:
  - {id: packages, kind: package, packages: [nginx-light, python3, sqlite3]}
  - {id: account, kind: user, name: notes, home: /var/lib/notes, shell: /usr/sbin/nologin, system: true}
  - {id: home, kind: directory, out: /var/lib/notes, owner: notes, group: notes, mode: "0750"}

  - id: program
    kind: sync_verified
    source: notes.py
    out: /usr/local/lib/notes/notes.py
    restart_unit: notes.service

  - id: unit
    kind: render_from_state
    template: notes.service.tpl
    out: /etc/systemd/system/notes.service
    enable_unit: notes.service
    restart_unit: notes.service

  - id: site
    kind: render_from_state
    template: site.conf.tpl
    out: /etc/nginx/sites-available/notes
    enable_unit: nginx.service
    notify: [nginx]
  - {id: site-on, kind: link, out: /etc/nginx/sites-enabled/notes, target: ../sites-available/notes, notify: [nginx]}
  - {id: default-site, kind: absent, out: /etc/nginx/sites-enabled/default, notify: [nginx]}

  - id: db
    kind: data
    out: /var/lib/notes/db
    schema: 2
    readable_by: 1 # schema 2 only adds a column, so a release with schema 1 still runs on it
    migrate: sh ./migrate
    stop: [notes.service]

actions:
  nginx: {verify: nginx -t, reload_unit: nginx.service}

values:
  HTTP_PORT: {default: "80"}
  APP_PORT: {default: "8400"}

health:
  settle: 10s
  checks:
    - {id: service, unit: notes.service}
    # This goes through nginx to the service, which reads the database.
    - {id: notes, http: "http://127.0.0.1:{{HTTP_PORT}}/healthz"}
