greeting = Hello
release = {{RELEASE_TAG}}
page = /srv/page.txt
