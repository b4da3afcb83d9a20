# Managed by holdfast: an edit here is saved, and then repaired.
server {
    listen {{LISTEN_PORT}};
    root /var/www/site;

    location = /healthz/{{RELEASE_TAG}} {
        access_log off;
        try_files /index.html =503;
    }
}
