# This file is the host's own: edit it freely. holdfast changes only the web image's tag.
services:
  web:
    image: "registry.example/app/web:{{RELEASE_TAG}}" # follows the release
    command: [httpd, -f, -p, "8080", -h, /etc]
    ports: ["127.0.0.1:{{WEB_PORT}}:8080"]
    environment:
      DB_PASSWORD: {{DB_PASSWORD | compose}}
    restart: unless-stopped
    stop_signal: SIGKILL

  cache:
    image: registry.example/app/cache:7
    command: [sleep, "2147483647"]
    restart: unless-stopped
    stop_signal: SIGKILL
