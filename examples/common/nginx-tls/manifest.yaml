# A component that several products share: the nginx-tls that holdfast ships, with the house rules.
manifest_version: 1
vars:
  upstream:               # no default, so each product must give it
  health_path: /healthz
use:
  - id: nginx
    from: holdfast/nginx-tls
    vars:
      upstream: "{{ upstream }}"
      health_path: "{{ health_path }}"
      max_body_size: 1m
      extra: add_header X-Content-Type-Options nosniff always;
