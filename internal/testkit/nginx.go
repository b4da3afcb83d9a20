package testkit

import (
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The proxy is as plain as a guide to nginx would have it.
const nginxConfig = `daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	server {
		listen %s ssl http2;
		ssl_certificate tls.pem;
		ssl_certificate_key tls.key;
		location / {
			proxy_pass %s;
			proxy_set_header Host $http_host;
			proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
		}
	}
}
`

// Nginx starts Debian's nginx on loopback, with TLS, in front of the server at a URL. It returns its own URL.
// The package is only unpacked, so it starts no service on this machine.
func Nginx(t testing.TB, upstream, chain, key string) string {
	t.Helper()
	Need(t, "dpkg-deb")
	dir := t.TempDir()
	address := Address(t)
	Shell(t, `dpkg-deb -x "$1"/nginx_*.deb "$2"`, DebianPackages(t, "nginx"), dir)
	config := fmt.Sprintf(nginxConfig, address, upstream)
	WriteTree(t, dir, map[string]string{"nginx.conf": config, "tls.pem": chain, "tls.key": key})
	log := filepath.Join(dir, "error.log")
	cmd := exec.Command(filepath.Join(dir, "usr/sbin/nginx"), "-p", dir, "-c", "nginx.conf", "-e", log)
	startServer(t, cmd)
	Eventually(t, "nginx to start", func() bool {
		if logged, _ := os.ReadFile(log); strings.Contains(string(logged), "[emerg]") {
			t.Fatalf("nginx: %s", logged)
		}
		conn, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true})
		return err == nil && conn.Close() == nil
	})
	return "https://" + address
}
