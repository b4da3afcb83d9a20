package inputs

import (
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func TestAnsiblesNamesGetAHint(t *testing.T) {
	h := newHost(t, "handlers: []\nsurfaces:\n- {id: a, kind: render_from_state, src: t, dest: /etc/a, state: present}\n- {id: b, kind: copy, out: /etc/b}\n", nil)
	printed := h.run(1, "", "lint", ".")
	for _, want := range []string{"under actions", "is called template", "is called out", "a surface has no state", "the kind sync_verified"} {
		if !strings.Contains(printed, want) || strings.Contains(printed, "did you mean") {
			t.Errorf("want %q, and no guess, in:\n%s", want, printed)
		}
	}
}

func TestYAML12IsRead(t *testing.T) {
	for _, head := range []string{"%YAML 1.2\n---\n", "\ufeff%YAML 1.2\r\n---\r\n", "# why\n%YAML  1.2 # why\n---\n"} {
		template := head + "a: 1\n...\n%YAML 1.2\n---\nb: 2\n"
		h := newHost(t, "", map[string]string{"t": template})
		testkit.WriteTree(t, h.release, map[string]string{"manifest.yaml": head + "manifest_version: 1\n" + oneFile(", renderer: yaml")})
		h.write("etc/holdfast/config.yaml", head+"settle: 1s\n")
		h.run(0, "", "converge", "--from", ".")
		h.want("etc/f", template)
	}
}
