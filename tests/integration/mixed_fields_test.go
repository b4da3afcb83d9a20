//go:build integration

package integration

import (
	"math/rand/v2"
	"strings"
)

// Each generate fails once a service has used what it made, so a secret that is lost fails a sound release.
// The key lies among the logs, which are not compared: each host has its own, and it outlasts a rollback.
const (
	mixedServer = `
- {id: key, kind: persist_rendered, out: /var/log/mix-tls.pem, generate: sh make-key}
- {id: password, out: /etc/mix-password, content: "{{MIX_PASSWORD}}\n", secret_surface: true}
- {id: tls, out: /etc/systemd/system/mix-tls.service, template: tls, enable_unit: mix-tls}`
	mixedKeyScript = `test ! -e /run/mix/key-used && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
	-subj /CN=mix -addext subjectAltName=IP:127.0.0.1 -keyout "$HOLDFAST_CANDIDATE" -out "$HOLDFAST_CANDIDATE"`
	mixedServerUnit = `[Service]
ExecStartPre=touch /run/mix/key-used /run/mix/password-used
ExecStart=openssl s_server -quiet -www -accept 127.0.0.1:8443 -cert /var/log/mix-tls.pem
ExecStartPost=sh -c 'until curl -ks https://127.0.0.1:8443 >/dev/null; do sleep 0.05; done'
[Install]
WantedBy=multi-user.target
`
	mixedValues = "values: {MIX_PASSWORD: {generate: 'test ! -e /run/mix/password-used && hostname'}}\n"
)

// addFields adds generated secrets, an exclusive tree and an https check to a release that has its manifest.
// It draws from a stream of its own, so that a seed keeps the rest of its story.
func addFields(files map[string]string, seed uint64) {
	r := &randomRelease{Rand: rand.New(rand.NewPCG(seed, 25)), files: files}
	var surfaces, values, check string
	if r.IntN(3) > 0 {
		// Debian's packages have put files and directories there.
		surfaces += "\n- {id: only, kind: sync_verified, source: only/, out: /usr/share/lintian/, exclusive: true}"
		files["only/"+r.oneOf("a", "deep/b", "overrides/ours", "overrides/libc6")] = r.oneOf("one", "two")
	}
	if r.IntN(3) > 0 {
		surfaces += mixedServer
		files["tls"] = mixedServerUnit
		files["make-key"] = mixedKeyScript
		values = mixedValues
		trust := r.oneOf("ca: /var/log/mix-tls.pem", "insecure: true")
		check = "{id: tls, http: 'https://127.0.0.1:8443/', timeout: 1m, contains: s_server, " + trust + "}, "
	}
	files["manifest.yaml"] = strings.NewReplacer(
		"\nsurfaces:", "\n"+values+"surfaces:"+surfaces,
		"checks: [", "checks: ["+check,
	).Replace(files["manifest.yaml"])
}
