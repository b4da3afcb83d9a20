# examples/appliance, as one would write it for Ansible. Its files are in the directory `release`.
- hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - apt: {name: [tzdata, nftables, openssh-server, sudo, postgresql-15, nginx, openssl], install_recommends: false}

    - file: {path: /etc/localtime, src: /usr/share/zoneinfo/Europe/Lisbon, state: link}
    - copy: {dest: /etc/timezone, content: "Europe/Lisbon\n"}
    - copy:
        dest: /etc/nftables.conf
        validate: nft -c -f %s
        content: |
          flush ruleset
          table inet base {
            chain input {
              type filter hook input priority filter; policy drop;
              iif lo accept
              ct state established,related accept
              tcp dport { 22, 443 } accept
            }
          }
    - systemd: {name: nftables, enabled: true, state: started}

    - user: {name: support, shell: /bin/bash}
    - file: {path: "{{ item }}", state: directory}
      loop: [/etc/ssh/authorized_keys.d, /etc/nginx/tls, /etc/shop]
    - copy: {dest: /etc/ssh/authorized_keys.d/support, content: "ssh-ed25519 AAAA...\n"}
    - copy:
        dest: /etc/ssh/sshd_config.d/10-access.conf
        content: |
          PasswordAuthentication no
          Match User support
              AuthorizedKeysFile /etc/ssh/authorized_keys.d/support
      notify: ssh
    - copy: {dest: /etc/sudoers.d/support, mode: "0440", validate: visudo -cqf %s, content: "support ALL=(ALL:ALL) NOPASSWD: ALL\n"}
    - systemd: {name: ssh, enabled: true, state: started}

    - user: {name: shop, system: true, create_home: false}
    - systemd: {name: postgresql, enabled: true, state: started}
    - copy: {src: "{{ release }}/migrations/", dest: /usr/local/share/migrations/}
    - shell:
        chdir: /
        creates: /var/lib/postgresql/migrated
        cmd: |
          set -e
          runuser -u postgres -- psql -c 'CREATE ROLE shop LOGIN' -c 'CREATE DATABASE shop OWNER shop'
          cat /usr/local/share/migrations/*.sql | runuser -u shop -- psql -v ON_ERROR_STOP=1
          touch /var/lib/postgresql/migrated

    - file: {path: /etc/nginx/sites-enabled/default, state: absent}
      notify: nginx
    - command:
        creates: /etc/nginx/tls/shop.pem
        cmd: >-
          openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc -subj /CN=shop
          -keyout /etc/nginx/tls/shop.key -out /etc/nginx/tls/shop.pem
    - copy:
        dest: /etc/nginx/conf.d/shop.conf
        content: |
          server {
              listen 443 ssl default_server;
              ssl_certificate /etc/nginx/tls/shop.pem;
              ssl_certificate_key /etc/nginx/tls/shop.key;
              location / { proxy_pass http://127.0.0.1:8400; }
          }
      notify: nginx
    - systemd: {name: nginx, enabled: true, state: started}

    - copy: {src: "{{ release }}/app/", dest: /opt/shop/}
      notify: shop
    - copy: {dest: /etc/shop/env, mode: "0600", content: "SECRET={{ lookup('password', '/root/secret') }}\n"}
      notify: shop
    - copy: {src: "{{ release }}/shop.service", dest: /etc/systemd/system/shop.service}
      notify: shop
    - systemd: {name: shop, enabled: true, state: started, daemon_reload: true}
    - meta: flush_handlers
    - uri: {url: "https://localhost/healthz", validate_certs: false}
      register: answer
      until: answer.status == 200
      delay: 1
      retries: 30

  handlers:
    - {name: ssh, systemd: {name: ssh, state: restarted}}
    - {name: nginx, systemd: {name: nginx, state: reloaded}}
    - {name: shop, systemd: {name: shop, state: restarted}}
