package manifest

import (
	"strings"
	"testing"
)

func TestTheHintForAnUnknownFieldFitsTheKind(t *testing.T) {
	for _, c := range []struct{ surface, want, not string }{
		{"kind: link, out: /a, target: b, zzzzzz: 1", "target", "template"},
		{"kind: package, packages: [nginx], zzzzzz: 1", "debs", " out,"},
		{"kind: link, out: /a, target: b, mod: 1", "known here", `"mode"`},
		{"kind: directory, out: /a, mod: 1", `did you mean "mode"`, "known here"},
		{"kind: package, packages: [nginx], state: present", "a surface has no state", "known here"},
	} {
		_, findings := Parse("m", []byte("manifest_version: 1\nsurfaces: [{id: a, "+c.surface+"}]"))
		if len(findings) != 1 || !strings.Contains(findings[0].Next, c.want) || strings.Contains(findings[0].Next, c.not) {
			t.Errorf("%s: want %q and not %q in the hint of %v", c.surface, c.want, c.not, findings)
		}
	}
}

func TestTheFieldsOfTheFirstKindsAreKnownOnEverySurface(t *testing.T) {
	const link = "kind: link, out: /a, target: b, "
	for surface, want := range map[string]string{
		link + `writable_copy: false, sha_key: "", images: , scope: ""`: "",
		link + "writable_copy: true":                                    "writable_copy does not apply to link",
		link + "applier: sysctl":                                        "applier does not apply to link",
		link + "recursive: false":                                       `unknown field "recursive"`,
		"kind: sync_verifed, out: /a, source: s":                        `unknown kind "sync_verifed"`,
	} {
		_, findings := Parse("m", []byte("manifest_version: 1\nsurfaces: [{id: a, "+surface+"}]"))
		if want == "" && len(findings) == 0 {
			continue
		}
		if want == "" || len(findings) != 1 || !strings.Contains(findings[0].Message, want) {
			t.Errorf("%s: want %q, got %v", surface, want, findings)
		}
	}
}
