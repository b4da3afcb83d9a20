# What every host needs: its name, its time zone, its locale and a firewall.
manifest_version: 1

vars:
  # Each of these three is left as the host has it, unless it is given.
  hostname: ""
  timezone: ""
  locale: ""
  # The firewall drops all that comes in, but for these ports, answers, ICMP and DHCP.
  firewall: true
  open_ports: [22]
  open_udp_ports: []

  # A list with one item, or with none, turns the surfaces of a setting on or off.
  _hostname: "{{ ['set'] if hostname else [] }}"
  _timezone: "{{ ['set'] if timezone else [] }}"
  _locale: "{{ ['set'] if locale else [] }}"
  _compiled_locale: "{{ ['set'] if locale and locale != 'C.UTF-8' else [] }}"
  _firewall: "{{ ['on'] if firewall | bool else [] }}"
  _zone_file: "/usr/share/zoneinfo/{{ timezone }}"
  # Debian 13 has no /etc/timezone, and has made /etc/default/locale a link.
  _is_debian_12: "{{ facts.os.codename | default('') == 'bookworm' }}"
  _timezone_file: "{{ ['set'] if timezone and _is_debian_12 else [] }}"
  _locale_file: "{{ '/etc/default/locale' if _is_debian_12 else '/etc/locale.conf' }}"
  _port: '([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])'
  _ports: '{{ _port }}(-{{ _port }})?\Z'

var_checks:
  hostname:
    test: hostname is string and hostname is match('(|[A-Za-z0-9]([A-Za-z0-9.-]{0,62}[A-Za-z0-9])?)\\Z')
    must_be: a name of up to 64 letters, digits, dots and hyphens
  timezone:
    test: timezone is string and timezone is match('(|[A-Za-z][\\w+-]*(/[\\w+-]+)*)\\Z')
    must_be: the name of a time zone, such as Europe/Lisbon or UTC
  locale:
    test: locale is string and locale is match('(|C\\.UTF-8|[a-z]{2,3}_[A-Z]{2}\\.UTF-8)\\Z')
    must_be: a UTF-8 locale, such as pt_PT.UTF-8 or C.UTF-8
  firewall:
    test: firewall | string | lower in ['true', 'false', 'yes', 'no']
    must_be: true or false
  open_ports:
    test: open_ports | type_debug == 'list' and not open_ports | map('string') | reject('match', _ports) | list
    must_be: a list of ports or ranges, such as [22, 443, 8000-8100]
  open_udp_ports:
    test: open_udp_ports | type_debug == 'list' and not open_udp_ports | map('string') | reject('match', _ports) | list
    must_be: a list of ports or ranges, such as [51820]

surfaces:
  - {id: tzdata, kind: package, for_each: _timezone, packages: [tzdata]}
  - {id: locales, kind: package, for_each: _compiled_locale, packages: [locales]}
  - {id: nftables, kind: package, for_each: _firewall, packages: [nftables]}

  - id: hostname
    for_each: _hostname
    out: /etc/hostname
    syntax: jinja
    content: "{{ hostname }}\n"
    notify: [set-hostname]
  - id: own-address
    kind: block
    for_each: _hostname
    out: /etc/hosts
    syntax: jinja
    content: "127.0.1.1 {{ [hostname, hostname.split('.')[0]] | unique | join(' ') }}\n"

  - {id: timezone, kind: link, for_each: _timezone, out: /etc/localtime, target: "{{ _zone_file }}", notify: [know-timezone]}
  - {id: timezone-name, for_each: _timezone_file, out: /etc/timezone, syntax: jinja, content: "{{ timezone }}\n"}

  - id: locale-list
    kind: block
    for_each: _compiled_locale
    out: /etc/locale.gen
    syntax: jinja
    content: "{{ locale }} UTF-8\n"
    validate: >-
      grep -qxF -e "$HOLDFAST_VAR_locale UTF-8" -e "${HOLDFAST_VAR_locale%.UTF-8} UTF-8" /usr/share/i18n/SUPPORTED ||
      { echo "there is no locale $HOLDFAST_VAR_locale"; exit 1; }
    notify: [compile-locales]
  - {id: locale, for_each: _locale, out: "{{ _locale_file }}", syntax: jinja, content: "LANG={{ locale }}\n"}

  - id: firewall
    kind: network_apply
    for_each: _firewall
    applier: nftables
    scope: inet base
    syntax: jinja
    content: |
      table inet base {
        chain input {
          type filter hook input priority filter; policy drop;
          iif lo accept
          ct state established,related accept
          meta l4proto { icmp, ipv6-icmp } accept
          udp sport 67 udp dport 68 accept
          ip6 saddr fe80::/10 udp dport 546 accept
      {% for port in open_ports %}
          tcp dport {{ port }} accept
      {% endfor %}
      {% for port in open_udp_ports %}
          udp dport {{ port }} accept
      {% endfor %}
        }
      }

actions:
  set-hostname:
    run: test ! -s /etc/hostname || hostname --file /etc/hostname
  know-timezone:
    verify: test ! -L /etc/localtime || test -f /etc/localtime || { echo "there is no $(readlink /etc/localtime)"; exit 1; }
  # Once a rollback has removed the package, what it compiled goes too.
  compile-locales:
    run: if [ -x /usr/sbin/locale-gen ]; then /usr/sbin/locale-gen; else rm -f /usr/lib/locale/locale-archive; fi
    timeout: 10m
