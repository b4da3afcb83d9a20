# An account that can log in over SSH, with the given keys and in no other way.
manifest_version: 1

vars:
  user:
  # Lines as in authorized_keys.
  keys:
  # With true, the user may run any command as root, with no password.
  sudo: false
  # With true, the host's other accounts may still log in with their passwords.
  allow_passwords: false

  # A list with one item, or with none, turns surfaces on or off.
  _sudo: "{{ ['on'] if sudo | bool else [] }}"
  _keys_only: "{{ [] if allow_passwords | bool else ['on'] }}"

var_checks:
  user:
    test: user is string and user is match('[a-z_][a-z0-9_-]{0,31}\\Z') and user != 'root'
    must_be: a name of small letters, digits, _ and -, and not root
  keys:
    test: >-
      keys | type_debug == 'list' and
      not keys | map('string') | map('trim') | reject('match', '([^\\r\\n]* )?(ssh|ecdsa|sk)-\\S+ +AAAA[^\\r\\n]*\\Z') | list
    must_be: a list of public keys, each on one line, such as ["ssh-ed25519 AAAA... name"]
  sudo:
    test: sudo | string | lower in ['true', 'false', 'yes', 'no']
    must_be: true or false
  allow_passwords:
    test: allow_passwords | string | lower in ['true', 'false', 'yes', 'no']
    must_be: true or false

surfaces:
  - {id: server, kind: package, packages: [openssh-server], enable_unit: ssh}
  - {id: sudo, kind: package, for_each: _sudo, packages: [sudo]}
  - {id: account, kind: user, name: "{{ user }}", home: "/home/{{ user }}", shell: /bin/bash}
  - {id: home, kind: directory, out: "/home/{{ user }}", owner: "{{ user }}", mode: "0700"}

  # The package makes its keys when it is installed, so every clone of an image would have the same.
  # A key that is younger than the machine's id was made on this host, and stays the one that clients know.
  - id: host-key
    kind: persist_rendered
    out: /etc/ssh/own_host_ed25519_key
    generate: >-
      if [ -s /etc/machine-id ] && [ /etc/ssh/ssh_host_ed25519_key -nt /etc/machine-id ];
      then cp /etc/ssh/ssh_host_ed25519_key "$HOLDFAST_CANDIDATE";
      else ssh-keygen -q -t ed25519 -N '' -C '' -f "$HOLDFAST_CANDIDATE"; fi
    notify: [sshd]
  - id: host-key-in-use
    out: /etc/ssh/sshd_config.d/10-own-host-key.conf
    content: "HostKey /etc/ssh/own_host_ed25519_key\n"
    notify: [sshd]
  - id: keys-only
    for_each: _keys_only
    out: /etc/ssh/sshd_config.d/10-keys-only.conf
    content: |
      PasswordAuthentication no
      KbdInteractiveAuthentication no
    notify: [sshd]

  # The keys belong to root and lie outside the home, so the user cannot add one that a release would not take away.
  - id: keys
    out: "/etc/ssh/authorized_keys.d/{{ user }}"
    mode: "0644"
    syntax: jinja
    content: |
      {% for key in keys %}
      {{ key | trim }}
      {% endfor %}
  - id: login
    out: "/etc/ssh/sshd_config.d/20-user-{{ user }}.conf"
    syntax: jinja
    content: |
      Match User {{ user }}
          AuthorizedKeysFile /etc/ssh/authorized_keys.d/{{ user }}
          AuthenticationMethods publickey
    notify: [sshd]

  - id: sudoers
    for_each: _sudo
    out: "/etc/sudoers.d/{{ user }}"
    mode: "0440"
    syntax: jinja
    content: "{{ user }} ALL=(ALL:ALL) NOPASSWD: ALL\n"
    validate: visudo -cqf "$HOLDFAST_CANDIDATE"

actions:
  # A restart leaves those who are logged in alone.
  sshd:
    verify: test ! -x /usr/sbin/sshd || { mkdir -p /run/sshd && /usr/sbin/sshd -t; }
    restart_unit: ssh

health:
  checks:
    - {id: server, unit: ssh}
