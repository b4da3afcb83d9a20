package reconcile_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

func TestTheFieldsOfAnHTTPCheck(t *testing.T) {
	ca, chain, key := testkit.Certificate(t, "127.0.0.1")
	otherCA, _, _ := testkit.Certificate(t, "127.0.0.1")
	pair, err := tls.X509KeyPair([]byte(chain), []byte(key))
	testkit.Check(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/sick":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "/late":
			fmt.Fprint(w, strings.Repeat(" ", 5<<20))
		}
		// The text comes in two pieces.
		fmt.Fprint(w, "private: ver")
		w.(http.Flusher).Flush()
		fmt.Fprint(w, "sion 7")
		if r.URL.Path == "/endless" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	files := map[string]string{
		"ca.pem":    "\ufeff" + strings.ReplaceAll(ca+key, "\n", "\r\n"),
		"other.pem": otherCA,
		"key.pem":   key,
	}
	for _, c := range []struct{ path, fields, want string }{
		{"/", "timeout: 1m", "unknown authority"},
		{"/", "insecure: true", ""},
		{"/", "ca: ca.pem", ""},
		{"/", "ca: /etc/site.pem", ""},
		{"/", "ca: other.pem", "unknown authority"},
		{"/", "ca: key.pem", "holds no certificate"},
		{"/", "ca: none.pem", "not in the release"},
		{"/", "ca: /etc/none.pem", "no such file"},
		{"/", "ca: ../ca.pem", "leaves the release"},
		{"/", "ca: ca.pem, insecure: true", "not both"},
		{"/", "ca: ca.pem, contains: 'version {{N}}'", ""},
		{"/endless", "ca: ca.pem, contains: version 7", ""},
		{"/", "ca: ca.pem, contains: Version 7", "lacks the text"},
		{"/sick", "ca: ca.pem, contains: version 7", "answered 503"},
		{"/late", "ca: ca.pem, contains: version 7", "limit of 4 MiB"},
	} {
		root := t.TempDir()
		testkit.WriteTree(t, root, map[string]string{"etc/site.pem": key + chain})
		o := reconcile.Options{Root: root, Release: source(t, `
values: {N: {default: "7"}}
surfaces: [{id: f, out: /f, content: f}]
health: {timeout: 1ms, checks: [{id: c, http: "`+server.URL+c.path+`", `+c.fields+`}]}`, files)}
		_, err := reconcile.Apply(t.Context(), o)
		if c.want != "" {
			if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "private") {
				t.Errorf("%s %s: got %v, want %q", c.path, c.fields, err, c.want)
			}
			continue
		}
		testkit.Check(t, err)
		testkit.Check(t, reconcile.Health(t.Context(), o))
		if strings.Contains(testkit.ReadTree(t, root)["var/lib/holdfast/record.json"], "PRIVATE") {
			t.Errorf("%s: the record holds a key", c.fields)
		}
	}
}
