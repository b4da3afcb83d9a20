# Managed by holdfast. If you edit this file, holdfast saves your edit and restores the file.
server {
    listen {{LISTEN_PORT}};
    root /var/www/site;

    location = /healthz/{{RELEASE_TAG}} {
        access_log off;
        try_files /index.html =503;
    }
}
