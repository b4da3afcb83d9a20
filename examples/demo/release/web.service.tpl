[Unit]
Description=The demo's page

[Service]
RuntimeDirectory=web web/healthz
ExecStartPre=/bin/ln -s /srv/page.txt /run/web/healthz/{{RELEASE_TAG}}
ExecStart=/bin/busybox httpd -f -p 127.0.0.1:{{PORT}} -h /run/web
DynamicUser=yes

[Install]
WantedBy=multi-user.target
