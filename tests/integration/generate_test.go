//go:build integration

package integration

import (
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

const generatingSite = `manifest_version: 1
values:
  DOMAIN: {default: shop.example.org}
  APP_SECRET: {generate: openssl rand -hex 32}
surfaces:
  - {id: env, out: /etc/shop/env, content: "SECRET={{APP_SECRET}}\n", secret_surface: true}
  - id: certificate
    kind: persist_rendered
    out: /etc/nginx/site.pem
    generate: >-
      openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj "/CN=$DOMAIN"
      -addext "subjectAltName=DNS:$DOMAIN,IP:127.0.0.1" -keyout "$HOLDFAST_CANDIDATE" -out "$HOLDFAST_CANDIDATE"
    notify: [nginx]
  - id: site
    out: /etc/nginx/conf.d/site.conf
    content: |
      server { listen 443 ssl; ssl_certificate site.pem; ssl_certificate_key site.pem; return 200 {{RELEASE_TAG}}; }
    notify: [nginx]
actions:
  nginx: {verify: nginx -t, enable_unit: nginx, reload_unit: nginx}
health:
  timeout: 1m
  checks: [{id: web, http: "https://127.0.0.1/", ca: /etc/nginx/site.pem, contains: "{{RELEASE_TAG}}", timeout: 1m}]
`

func TestHostsFromOneImageHaveSecretsOfTheirOwn(t *testing.T) {
	t.Parallel()
	const (
		secrets = `cat /etc/holdfast/generated/APP_SECRET; sed -n '/PRIVATE/,/PRIVATE/{/PRIVATE/!p}' /etc/nginx/site.pem`
		serves  = `curl -sS --cacert /etc/nginx/site.pem https://127.0.0.1/`
	)
	builder := Boot(t)
	builder.Write("/root/site/manifest.yaml", generatingSite)
	builder.Settle(0)
	builder.Must(`systemctl mask --runtime holdfast`)
	builder.Dpkg(PackageVersion)
	builder.Must(`holdfast deliver /root/site --version one; holdfast converge --no-actions
		test -e /etc/nginx/conf.d/site.conf -a ! -e /etc/holdfast/generated -a ! -e /var/lib/holdfast/generated
		test ! -e /etc/shop/env -a ! -e /etc/nginx/site.pem
		tar -cf /root/image.tar /etc/holdfast /etc/nginx /var/lib/holdfast /usr/lib/holdfast /usr/bin/holdfast /usr/lib/systemd/system/holdfast.service`)
	image := t.TempDir() + "/image.tar"
	testkit.Shell(t, `cp "/proc/$1/root/root/image.tar" "$2"`, builder.PID(), image)

	clone := Boot(t)
	clone.Copy(image, "/root/image.tar")
	clone.Must(`tar -C / -xf /root/image.tar; systemctl -q enable holdfast`)
	builder.Must(`systemctl unmask --runtime holdfast; systemctl -q enable holdfast`)
	for _, h := range []*Host{builder, clone} {
		h.Reboot()
		h.WaitMarker("known-good", "one")
		h.WaitFor("one", serves)
	}
	for _, line := range strings.Fields(builder.Must(secrets))[:3] {
		if strings.Contains(clone.Must(secrets), line) {
			t.Errorf("both hosts have %s", line)
		}
	}

	// The certificate is deleted while the supervisor runs, and then while it does not.
	made := clone.Must(secrets)
	clone.Must(`rm /etc/nginx/site.pem`)
	clone.WaitFor("one", serves)
	clone.Wait(`[ -z "$(ls /var/lib/holdfast/journal)" ]`)
	made += "\n" + clone.Must(secrets)
	clone.Run(`systemctl stop holdfast; rm /etc/nginx/site.pem; systemctl reboot`)
	clone.control("resume", clone.Name) // nginx may fail before holdfast has started
	clone.WaitFor("one", serves)
	made += "\n" + clone.Must(secrets)

	clone.Write("/run/made", made)
	clone.Must(`echo edited >>/etc/shop/env; { holdfast plan; holdfast values; holdfast status --json; holdfast history; journalctl; } >/run/said 2>&1 || true
		grep -q APP_SECRET /run/said`)
	clone.Want("", `grep -rlFf /run/made /run/said /run/holdfast /var/lib/holdfast/*.json /root/image.tar || true`)
}

func TestAGenerateWaitsForTheReleasesPackagesAndAccounts(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.WriteTree("/root", map[string]string{
		"deb/DEBIAN/control":      "Package: make-secret\nVersion: 1\nArchitecture: all\nMaintainer: holdfast's tests\nDescription: a tool\n",
		"deb/usr/bin/make-secret": "#!/bin/sh\nid -un shop\n",
		"site/manifest.yaml": `manifest_version: 1
values: {SECRET: {generate: make-secret}}
surfaces:
  - {id: key, kind: persist_rendered, out: /etc/shop/key, owner: shop, generate: 'make-secret >"$HOLDFAST_CANDIDATE"'}
  - {id: env, out: /etc/shop/env, content: "{{SECRET}}\n", secret_surface: true}
  - {id: tool, kind: package, debs: [tool.deb]}
  - {id: account, kind: user, name: shop, system: true}
`})
	h.Must(`dpkg-deb -b /root/deb /root/site/tool.deb; cp -r /root/site /root/bad; sed -i 's/generate: make-secret/generate: "true"/' /root/bad/manifest.yaml`)
	out, _ := h.Run(`holdfast converge --from /root/bad`)
	wantText(t, out, "manifest.yaml:2", "it printed nothing")
	h.Must(`test ! -e /usr/bin/make-secret -a ! -e /etc/shop; holdfast deliver /root/site --version one --wait`)
	h.Want("shop\nshop\nshop", `cat /etc/shop/env /etc/shop/key; stat -c %U /etc/shop/key`)
}
