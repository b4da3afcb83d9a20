[Unit]
Description=The service behind Caddy

[Service]
Type=exec
ExecStart=/bin/busybox httpd -f -p 127.0.0.1:{{APP_PORT}} -h /srv/edge/www
EnvironmentFile=/etc/edge/app.env
User=www-data
Restart=on-failure

[Install]
WantedBy=multi-user.target
