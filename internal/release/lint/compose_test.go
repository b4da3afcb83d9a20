package lint

import (
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func TestTheComposeFileAgreesWithTheRelease(t *testing.T) {
	const head = `manifest_version: 1
compose_file: /opt/compose.yml
vars: {old: 1, new: 2}
state_schema: {required_keys: [TAG]}
surfaces:
- {id: image, kind: image, archive: web.tar}
- {id: stack, out: /opt/compose.yml, `
	const (
		plain     = "template: t}"
		jinja     = "template: t, syntax: jinja}"
		persisted = "kind: persist_rendered, secret_surface: true, template: t, "
		restarts  = "template: t, restart_unit_compose_service: "
		old       = "r/manifest.yaml:7: the Compose file names the image shop/web:1, but the release ships shop/web:2"
		misspelt  = "the Compose file has no service \"wbe\""
	)
	web := func(image string) string { return "services:\n  web:\n    image: " + image + "\n" }
	for _, c := range []struct{ surface, compose, want string }{
		{plain, web("shop/web:2"), ""},
		{plain, web("shop/web:1"), "error: " + old},
		{plain, web("'docker.io/shop/web:1' # why"), "error: " + old},
		{plain, "\ufeffservices:\r\n  web:\r\n    image: shop/web:1\r\n", "error: " + old},
		{plain, "services: {web: {image: shop/web:1}}", "error: " + old},
		{plain, `{"services":{"web":{"image":"shop/web:1"}}}`, "error: " + old},
		{plain, web("shop/web"), "error: r/manifest.yaml:7: the Compose file names the image shop/web:latest"},
		{plain, web("shop/web:1") + "  db: {image: 'db:{{TAG}}'}", "error: " + old},
		{plain, web("shop/web:2") + "  job: {image: shop/web:1}", "warning: " + old},
		{plain, web("shop/web:1") + "# image: shop/web:2", "warning: " + old},
		{plain, web("shop/web:2") + "# image: shop/web:1", ""},
		{plain, web("shop/webmail:1"), ""},
		{plain, web("shop/web:{{ TAG }}"), ""},
		{plain, web("shop/web:${TAG:-1}"), ""},
		{plain + "\n- {id: older, kind: image, archive: old.tar}", web("shop/web:1"), ""},
		{"kind: sync_verified, source: t}", web("shop/web:1"), "error: " + old},
		{jinja, web("shop/web:1"), "error: " + old},
		{jinja, web("shop/web:{{ old }}"), "warning: " + old},
		{jinja, web("shop/web:{{ new }}"), ""},
		{jinja, web("shop/web:{{ TAG }}"), ""},
		{jinja, web("shop/web:v{{ RELEASE_TAG }}"), ""},
		{persisted + "images: {shop/web: '1'}}", web("shop/web:2"), "error: " + old},
		{persisted + "images: {shop/web: '2'}}", web("shop/web:1"), ""},

		{restarts + "web}", web("db:{{TAG}}"), ""},
		{restarts + "wbe}", web("db:{{TAG}}"), "warning: r/manifest.yaml:7: " + misspelt + " (surface stack)\n  did you mean \"web\"?"},
		{plain + "\nactions: {a: {restart_unit_compose_service: wbe}}", web("db"), "warning: r/manifest.yaml:8: " + misspelt},
		{restarts + "job}", web("db") + "include: [job.yml]", ""},
		{restarts + "job}", web("db") + "  '{{TAG}}': {}", ""},
		{restarts + "job}\n- {id: more, out: /opt/compose.override.yml, content: x}", web("db"), ""},
	} {
		archive := func(tag string) string {
			return testkit.Tar(testkit.ImageFiles(tag, "amd64", map[string]string{"tag": tag}))
		}
		got := lintTree(t, map[string]string{
			"r/manifest.yaml": head + c.surface, "r/t": c.compose,
			"r/web.tar": archive("shop/web:2"), "r/old.tar": archive("shop/web:1"),
		})
		if !strings.HasPrefix(got, c.want) || (c.want == "" && got != "") {
			t.Errorf("%s\n%s\n--- want\n%s\n--- got\n%s", c.surface, c.compose, c.want, got)
		}
	}
}
