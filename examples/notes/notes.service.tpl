[Unit]
Description=The notes service

[Service]
User=notes
ExecStart=/usr/bin/python3 /usr/local/lib/notes/notes.py /var/lib/notes/db/notes.db {{APP_PORT}}
Restart=on-failure
ProtectSystem=strict
ReadWritePaths=/var/lib/notes/db

[Install]
WantedBy=multi-user.target
