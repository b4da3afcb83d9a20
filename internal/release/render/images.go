package render

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release/manifest"
)

// PatchImages gives each `image:` of a repository in tags that tag, and keeps
// every other byte. An image that has no tag gains one. One that is pinned by a
// digest, or whose tag is a ${VARIABLE}, is the host's own choice: it is left,
// with a warning.
//
// No YAML library edits losslessly, so the parser only says where each value
// is, and the new tag is spliced in there.
func PatchImages(name string, compose []byte, tags map[string]string) ([]byte, []report.Finding, error) {
	if len(tags) == 0 {
		return compose, nil, nil
	}
	repositories := slices.Sorted(maps.Keys(tags))
	byName := map[string]string{}
	for _, r := range repositories {
		if !manifest.ValidImageTag(tags[r]) {
			return nil, nil, report.Hint(fmt.Errorf("%s: the tag for %s is not a valid image tag", name, r),
				"a tag is up to 128 letters, digits, _ . and -, and starts with neither . nor -")
		}
		byName[shortName(r)] = r
	}
	if textfile.IsUTF16(compose) {
		return nil, nil, report.Hint(errorAt(name, 1, "the file is UTF-16"), "save it as UTF-8")
	}
	docs, err := yamlfile.Documents(name, compose)
	if err != nil {
		return nil, nil, err
	}
	var findings []report.Finding
	matched := map[string]bool{}
	patch := newImagePatch(compose)
	for _, n := range imageNodes(docs) {
		written, rest := splitImage(strings.TrimSpace(n.Value))
		repository, ok := byName[shortName(written)]
		if !ok {
			continue
		}
		matched[repository] = true
		want := ":" + tags[repository]
		if rest == want || strings.HasPrefix(rest, want+"@") {
			continue
		}
		if strings.ContainsAny(rest, "@$") {
			const pinned = "%s:%d: %s has a digest or a variable for its tag, so it does not follow the release"
			warning := report.Warnf("image-pinned", pinned, name, n.Line, repository)
			findings = append(findings, warning.Then("to let it follow, write a plain tag there"))
			continue
		}
		if !patch.replace(n, written+want) {
			err := errorAt(name, n.Line, "the tag of %s cannot be changed as it is written", repository)
			return nil, nil, report.Hint(err, "write the image on one line, with no spaces or escapes in it")
		}
	}
	for _, r := range repositories {
		if !matched[r] {
			warning := report.Warnf("image-absent", "%s has no image of %s", name, r)
			findings = append(findings, warning.Then("add it to the file, or remove it from the surface's images"))
		}
	}
	return patch.result(), findings, nil
}

// An imagePatch replaces the images of a file, in the file's order.
type imagePatch struct {
	original []byte
	position cursor
	patched  []byte // what original[:done] has become
	done     int
}

func newImagePatch(compose []byte) *imagePatch {
	position := cursor{data: compose, line: 1, column: 1}
	if textfile.HasBOM(compose) {
		position.offset = len(textfile.BOM)
	}
	return &imagePatch{original: compose, position: position}
}

// replace puts another image in place of the text of n. It reports false if the file does not spell that text plainly.
func (p *imagePatch) replace(n *yaml.Node, image string) bool {
	old := strings.TrimSpace(n.Value)
	start := valueStart(p.original, p.position.seek(n.Line, n.Column))
	found := start >= p.done && bytes.HasPrefix(p.original[start:], []byte(old))
	if !found || strings.ContainsAny(old, " \t\n'\"\\") {
		return false
	}
	p.patched = append(p.patched, p.original[p.done:start]...)
	p.patched = append(p.patched, image...)
	p.done = start + len(old)
	return true
}

func (p *imagePatch) result() []byte { return append(p.patched, p.original[p.done:]...) }

// imageNodes returns the text that each `image:` stands for, once, in the file's order.
func imageNodes(docs []*yaml.Node) []*yaml.Node {
	// Below these a key named image is the application's data, unless it is a service that has the name.
	data := []string{"environment", "labels", "annotations", "args", "options", "driver_opts"}
	var found []*yaml.Node
	var walk func(n *yaml.Node, under string)
	walk = func(n *yaml.Node, under string) {
		for i, child := range n.Content {
			key := ""
			if n.Kind == yaml.MappingNode && i%2 == 1 {
				key = n.Content[i-1].Value
			}
			if value := yamlfile.Resolve(child); key == "image" && value.Kind == yaml.ScalarNode {
				found = append(found, value)
			} else if under == "services" || !slices.Contains(data, key) {
				walk(child, key)
			}
		}
	}
	walk(&yaml.Node{Content: docs}, "")
	slices.SortFunc(found, func(a, b *yaml.Node) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
	return slices.Compact(found)
}

// splitImage cuts an image before its tag or digest. A colon before the last
// slash is a registry's port, and one inside ${...} is the variable's.
func splitImage(image string) (repository, rest string) {
	cut := len(image)
	depth := 0
	for i, c := range image {
		switch {
		case c == '{':
			depth++
		case c == '}':
			depth--
		case depth > 0:
			// This is inside a variable.
		case c == '/':
			cut = len(image)
		case c == ':' || c == '@':
			cut = min(cut, i)
		}
	}
	return image[:cut], image[cut:]
}

// shortName drops what Docker assumes, so that nginx is docker.io/library/nginx.
func shortName(repository string) string {
	for _, assumed := range []string{"index.docker.io/", "docker.io/", "library/"} {
		repository = strings.TrimPrefix(repository, assumed)
	}
	return repository
}

// cursor turns the parser's positions, which only grow, into offsets. Columns count runes.
type cursor struct {
	data                 []byte
	offset, line, column int
}

func (c *cursor) seek(line, column int) int {
	for c.offset < len(c.data) && c.isBefore(line, column) {
		r, size := utf8.DecodeRune(c.data[c.offset:])
		c.offset += size
		c.column++
		loneReturn := r == '\r' && !bytes.HasPrefix(c.data[c.offset:], []byte("\n"))
		if loneReturn || strings.ContainsRune("\n\u0085\u2028\u2029", r) {
			c.line++
			c.column = 1
		}
	}
	return c.offset
}

func (c *cursor) isBefore(line, column int) bool {
	return c.line < line || (c.line == line && c.column < column)
}

// valueStart skips from a node's position to its text: past an anchor, a tag,
// a block's header, comments and an opening quote.
func valueStart(data []byte, offset int) int {
	for offset < len(data) {
		var until string
		switch data[offset] {
		case ' ', '\t', '\r', '\n', '&', '!', '|', '>':
			until = " \t\r\n"
		case '#':
			until = "\r\n"
		case '"', '\'':
			return offset + 1
		default:
			return offset
		}
		offset += max(1, bytes.IndexAny(data[offset:], until))
	}
	return offset
}
