package release

import (
	"io"
	"slices"
	"testing"

	"holdfast/internal/release/manifest"
	"holdfast/internal/testkit"
)

func TestTheSealedManifestOfALockedReleaseSaysSo(t *testing.T) {
	const content = "surfaces:\n- id: a\n  out: /a\n  content: |\n    text"
	for _, text := range []string{
		"manifest_version: 1\nrelease_tag: \"@RELEASE_TAG@\"\n" + content + "\n",
		"\ufeffmanifest_version: 1\n" + content,
		"---\r\n  manifest_version: 1\r\n  surfaces: []\r\n...\r\n",
		`{"surfaces": [], "manifest_version": 1}` + "\n",
		"manifest_version: 1\nlocked: true\n",
	} {
		dir := t.TempDir()
		testkit.WriteTree(t, dir, map[string]string{manifest.FileName: text, "locks/bookworm-amd64.lock": ""})
		files := testkit.Must(Seal(t.Context(), dir, "1"))
		file := files[slices.IndexFunc(files, func(f File) bool { return f.Path == manifest.FileName })]
		sealed := testkit.Must(io.ReadAll(testkit.Must(file.Open())))
		was, _ := manifest.Parse("source", []byte(text))
		is, findings := manifest.Parse("sealed", sealed)
		if len(findings) > 0 || !is.Locked || !SameManifest([]byte(text), sealed) {
			t.Fatalf("%q has become %q: %v", text, sealed, findings)
		}
		if len(was.Surfaces) > 0 && *was.Surfaces[0].Content != *is.Surfaces[0].Content {
			t.Errorf("%q has become %q", text, sealed)
		}
	}
}
