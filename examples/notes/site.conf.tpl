# Managed by holdfast. If you edit this file, holdfast saves your edit and restores the file.
server {
    listen {{HTTP_PORT}} default_server;

    location / {
        proxy_pass http://127.0.0.1:{{APP_PORT}};
    }
}
