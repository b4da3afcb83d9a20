# Managed by holdfast: an edit here is saved, and then repaired.
server {
    listen {{HTTP_PORT}} default_server;

    location / {
        proxy_pass http://127.0.0.1:{{APP_PORT}};
    }
}
