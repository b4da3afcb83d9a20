# PostgreSQL with one database, whose migrations go back with a release that fails.
manifest_version: 1

vars:
  database:
  # The role that owns the database. The account of the same name connects through the socket, with no password.
  role: "{{ database }}"
  # A directory of the release, with a file for each schema: 1.sql, 2.sql, or 002_orders.sql.
  migrations: ""
  schema: 1
  readable_by: "{{ schema }}"
  # The units that use the database.
  users: []
  version: "{{ {'bookworm': 15, 'trixie': 17}.get(facts.os.codename | default(''), 0) }}"

  _server: "postgresql@{{ version }}-main.service"
  _copies: "/usr/local/share/postgresql-migrations/{{ database }}"

var_checks:
  database:
    test: database is string and database is match('(?!template[01]$|postgres$)[a-z_][a-z0-9_-]{0,62}\\Z')
    must_be: a name of small letters, digits, _ and -, and not one of PostgreSQL's own
  role:
    test: role is string and role is match('(?!pg_|postgres$)[a-z_][a-z0-9_-]{0,62}\\Z')
    must_be: a name of small letters, digits, _ and -, and not one of PostgreSQL's own
  schema:
    test: schema | string is match('[1-9]\\d*\\Z')
    must_be: a whole number, from 1
  users:
    test: users | type_debug == 'list'
    must_be: a list of units, such as [shop.service]
  version:
    test: version | string is match('[1-9]\\d\\Z')
    must_be: a major version, such as 16, on any system but Debian 12 and 13

surfaces:
  - {id: packages, kind: package, packages: ["postgresql-{{ version }}"], enable_unit: "{{ _server }}"}
  - {id: migrations, kind: sync_verified, source: "{{ migrations }}", out: "{{ _copies }}/", exclusive: true}

  - id: data
    kind: data
    out: "/var/lib/postgresql/{{ version }}/main"
    schema: "{{ schema }}"
    readable_by: "{{ readable_by }}"
    stop: ["{{ users }}", "{{ _server }}"]
    server: "{{ _server }}"
    migrate: |
      set -eu
      cd /
      export PGCLUSTER="$HOLDFAST_VAR_version/main" PGCLIENTENCODING=UTF8
      sql() { runuser -u postgres -- psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 "$@"; }
      # systemd counts the server as started while it may still be recovering.
      until pg_isready --quiet; do
        [ $? = 1 ] || { echo "PostgreSQL does not run"; exit 1; }
        sleep 1
      done

      sql --set role="$HOLDFAST_VAR_role" --set database="$HOLDFAST_VAR_database" <<'END'
      SELECT format('CREATE ROLE %I LOGIN', :'role')
        WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = :'role') \gexec
      SELECT format('CREATE DATABASE %I OWNER %I TEMPLATE template0 ENCODING UTF8 LOCALE %L', :'database', :'role', 'C.UTF-8'),
             format('REVOKE ALL ON DATABASE %I FROM PUBLIC', :'database')
        WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = :'database') \gexec
      END

      [ -n "$HOLDFAST_VAR_migrations" ] || exit 0
      export PGOPTIONS="-c role=$HOLDFAST_VAR_role"
      for n in $(seq "$((HOLDFAST_FROM_SCHEMA + 1))" "$HOLDFAST_TO_SCHEMA"); do
        file=$(ls "$HOLDFAST_VAR__copies" | grep -iE "^0*$n([-_].*)?\.sql$" || true)
        [ -f "$HOLDFAST_VAR__copies/$file" ] || { echo "$HOLDFAST_VAR_migrations needs one file for schema $n, such as $n.sql"; exit 1; }
        echo "applying $file"
        sql --dbname "$HOLDFAST_VAR_database" --file - <"$HOLDFAST_VAR__copies/$file"
      done

health:
  checks:
    - id: database
      command: >-
        cd / && PGCLUSTER="$HOLDFAST_VAR_version/main" PGOPTIONS="-c role=$HOLDFAST_VAR_role"
        setpriv --reuid postgres --regid postgres --clear-groups
        psql --no-psqlrc --quiet --dbname "$HOLDFAST_VAR_database" --command 'SELECT'
