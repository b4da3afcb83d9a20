package render

import (
	"bytes"
	"strings"
	"testing"

	"holdfast/internal/base/yamlfile"
)

var newTags = map[string]string{"r.example:5000/app/web": "2", "nginx": "2"}

// patches has each file as it is before, with « and » around what becomes ":2".
var patches = []string{
	"services:\n  a:\n    image: r.example:5000/app/web«:1»\n  b:\n    image: r.example:5000/app/web«»",
	"\ufeffimage: nginx«:1.10»  # nginx:1\r\nb:\r\n  image: 'docker.io/library/nginx«:latest»' \r\n",
	"a: 1\rimage: nginx«:1»\r",
	"services: {größe世: {image: \"nginx«:1»\", x: 1}, b: {\"image\": nginx«»}}",
	"x-i: &i nginx«:1»\nx-s: &s {image: !!str &j nginx«:1»}\nservices:\n  a: {image: *i}\n  b: {image: *i}\n  c: {<<: *s}\n",
	"a:\n  image: >- # nginx:1\n    nginx«:1»\nb:\n  image: &x # nginx:1\n    nginx«:1»\n",
	"a: \"x\u2028y\"\n---\nimage: nginx«:1»\n",
	"services:\n  labels:\n    image: nginx«:1»\n    environment: {image: 'nginx:1'}\n    command: |\n      image: nginx:1\n    # image: nginx:1\n",
	"- image: nginx-extras:1\n- image: other/nginx:1\n- image: r.example/app/web:1\n- image: ${REGISTRY:-r.example:5000}/nginx:1\n- image:\n",
}

func TestPatchImagesChangesOnlyTags(t *testing.T) {
	for _, marked := range patches {
		before, want := strings.NewReplacer("«", "", "»", "").Replace(marked), ""
		for part := range strings.SplitSeq(marked, "»") {
			if kept, _, cut := strings.Cut(part, "«"); cut {
				part = kept + ":2"
			}
			want += part
		}
		if got, _, err := PatchImages("c", []byte(before), newTags); err != nil || string(got) != want {
			t.Errorf("%q:\n got %q, %v\nwant %q", before, got, err, want)
		}
	}
}

func TestPatchImagesLeavesTheHostsChoicesAndSaysSo(t *testing.T) {
	for image, want := range map[string]string{
		"nginx:1@sha256:abcd": "image-pinned", "nginx@sha256:abcd": "image-pinned", "nginx:${TAG}": "image-pinned",
		"nginx:${TAG:-a/b}": "image-pinned", "nginx:$TAG": "image-pinned", "caddy:1": "image-absent",
	} {
		before := "image: " + image + "\n"
		got, findings, err := PatchImages("c", []byte(before), map[string]string{"nginx": "2"})
		if err != nil || string(got) != before || len(findings) != 1 || findings[0].Code != want {
			t.Errorf("%s: got %q, %v, %v", image, got, findings, err)
		}
	}
}

func TestPatchImagesRefuses(t *testing.T) {
	for _, c := range []struct{ compose, tag, want string }{
		{"image: nginx:1", "hunter2\nx: y", "not a valid image tag"},
		{"image: nginx:1", "", "not a valid image tag"},
		{"a: 1\nimage: \"ngin\\x78:hunter2\"", "2", "c:2: the tag of nginx cannot be changed"},
		{"a: 1\nb: hunter2: x", "2", "c:2: not valid YAML"},
		{"\xff\xfea\x00", "2", "UTF-16"},
	} {
		_, _, err := PatchImages("c", []byte(c.compose), map[string]string{"nginx": c.tag})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", c.compose, err, c.want)
		}
	}
}

// A patched file is still YAML with the same images, and patching it again changes nothing.
func FuzzPatchImages(f *testing.F) {
	for _, marked := range patches {
		f.Add([]byte(strings.NewReplacer("«", "", "»", "").Replace(marked)))
	}
	f.Fuzz(func(t *testing.T, compose []byte) {
		once, _, err := PatchImages("c", compose, newTags)
		if err != nil {
			return
		}
		if twice, _, err := PatchImages("c", once, newTags); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%q became %q, then %q, %v", compose, once, twice, err)
		}
		before, _ := yamlfile.Documents("c", compose)
		after, _ := yamlfile.Documents("c", once)
		if len(imageNodes(before)) != len(imageNodes(after)) {
			t.Fatalf("%q became %q", compose, once)
		}
	})
}
