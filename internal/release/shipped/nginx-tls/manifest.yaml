# nginx in front of a service, with TLS. Each host makes a certificate of its own, unless it is given one.
manifest_version: 1

vars:
  # A port on this host, or a URL such as http://10.0.0.5:8080.
  upstream:
  port: 443
  # With none, the site answers to every name that no other site on the port has.
  server_name: ""
  # Paths on the host. The certificate's file may hold the key too.
  certificate: ""
  key: "{{ certificate }}"
  # With a path, the health check wants the service to answer it with success. Without, nearly any answer
  # of a service on this host will do. A service elsewhere may be down through no fault of the release, and is not asked.
  health_path: ""
  max_body_size: 10m
  ipv6: true
  # Further lines for the server block.
  extra: ""

  _site: "tls-{{ server_name or 'default' }}-{{ port }}"
  _upstream: "{{ upstream if '://' in upstream | string else 'http://127.0.0.1:' ~ upstream }}"
  _local: "{{ 'yes' if _upstream is match('https?://(127[.\\d]+|localhost|\\[::1\\])(:|\\Z)') else '' }}"
  _own_certificate: "{{ [] if certificate else ['own'] }}"
  _pem: "/etc/nginx/tls/{{ _site }}.pem"
  # The check sends no name, so a named site gets a loopback address of its own for it.
  _digest: "{{ server_name | hash('sha256') }}"
  _own_address: "127.{{ _digest[0:2] | int(base=16) % 200 + 10 }}.{{ _digest[2:4] | int(base=16) }}.{{ _digest[4:6] | int(base=16) % 250 + 1 }}"
  _address: "{{ _own_address if server_name else '127.0.0.1' }}"
  _port: '([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])'

var_checks:
  upstream:
    test: upstream | string is match('(' ~ _port ~ '|https?://([\\w.-]+|\\[[0-9a-fA-F:]+\\])(:' ~ _port ~ ')?)\\Z')
    must_be: a port, such as 8400, or a URL with no path, such as http://10.0.0.5:8080
  port:
    test: port | string is match(_port ~ '\\Z')
    must_be: a port, such as 443
  server_name:
    test: server_name is string and server_name is match('(|[A-Za-z0-9][A-Za-z0-9.-]{0,199})\\Z')
    must_be: one name, such as shop.example.org
  certificate:
    test: certificate is string and certificate is match('(|/[\\w./@+-]+)\\Z')
    must_be: an absolute path on the host
  key:
    test: key is string and key is match('/[\\w./@+-]+\\Z' if certificate else '\\Z')
    must_be: an absolute path on the host, and given only with certificate
  health_path:
    test: health_path is string and health_path is match('(|/\\S*)\\Z')
    must_be: a path, such as /healthz
  max_body_size:
    test: max_body_size | string is match('\\d+[kKmMgG]?\\Z')
    must_be: a size, such as 10m
  ipv6:
    test: ipv6 | string | lower in ['true', 'false', 'yes', 'no']
    must_be: true or false
  extra:
    test: extra is string
    must_be: text

surfaces:
  - {id: packages, kind: package, packages: [nginx, openssl], enable_unit: nginx}
  # Debian's own site would show a welcome page on port 80.
  - {id: no-welcome-page, kind: absent, out: /etc/nginx/sites-enabled/default, notify: [nginx]}

  - id: certificate
    kind: persist_rendered
    for_each: _own_certificate
    out: "{{ _pem }}"
    generate: >-
      name=${HOLDFAST_VAR_server_name:-$(uname -n)};
      openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc -days 7300
      -subj "/CN=$(printf %.64s "$name")" -addext "subjectAltName=DNS:$name,DNS:localhost,IP:127.0.0.1"
      -addext basicConstraints=critical,CA:FALSE -keyout - -out - >"$HOLDFAST_CANDIDATE"
    notify: [nginx]

  - id: site
    out: "/etc/nginx/conf.d/{{ _site }}.conf"
    syntax: jinja
    content: |
      {% set default = '' if server_name else ' default_server' %}
      server {
          listen {{ port }} ssl{{ default }};
      {% if ipv6 | bool %}
          listen [::]:{{ port }} ssl{{ default }};
      {% endif %}
      {% if server_name %}
          listen {{ _address }}:{{ port }} ssl;
          server_name {{ server_name }};
      {% endif %}
          server_tokens off;

          ssl_certificate {{ certificate or _pem }};
          ssl_certificate_key {{ key or _pem }};
          ssl_protocols TLSv1.2 TLSv1.3;
          ssl_ciphers ECDHE+AESGCM:ECDHE+CHACHA20;
          client_max_body_size {{ max_body_size }};

          location = /.nginx-answers {
      {% if _local %}
              allow 127.0.0.0/8;
              deny all;
              proxy_pass {{ _upstream }}/;
              proxy_intercept_errors on;
              error_page 301 302 303 307 308 400 401 402 403 404 405 406 410 415 421 426 429 501 = @answers;
          }
          location @answers {
      {% endif %}
              return 204;
          }
          location / {
              proxy_pass {{ _upstream }};
              proxy_http_version 1.1;
              proxy_set_header Host $http_host;
              proxy_set_header X-Forwarded-For $remote_addr;
              proxy_set_header X-Forwarded-Proto https;
              proxy_set_header Upgrade $http_upgrade;
              proxy_set_header Connection $http_connection;
      {% if _upstream.startswith('https:') %}
              proxy_ssl_server_name on;
              proxy_ssl_verify on;
              proxy_ssl_verify_depth 4;
              proxy_ssl_trusted_certificate /etc/ssl/certs/ca-certificates.crt;
      {% endif %}
          }
      {% if extra %}
          {{ extra | trim | indent(4) }}
      {% endif %}
      }
    notify: [nginx]

actions:
  nginx: {verify: nginx -t, reload_unit: nginx}

health:
  checks:
    - {id: site, http: "https://{{ _address }}:{{ port }}{{ health_path or '/.nginx-answers' }}", insecure: true}
