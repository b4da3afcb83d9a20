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

	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/internal/yamlfile"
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
	repositories, byName := slices.Sorted(maps.Keys(tags)), map[string]string{}
	for _, r := range repositories {
		if !manifest.ValidImageTag(tags[r]) {
			return nil, nil, report.Hint(fmt.Errorf("%s: the tag for %s is not a valid image tag", name, r),
				"a tag is up to 128 letters, digits, _ . and -, and starts with neither . nor -")
		}
		byName[shortName(r)] = r
	}
	if isUTF16(compose) {
		return nil, nil, report.Hint(errorAt(name, 1, "the file is UTF-16"), "save it as UTF-8")
	}
	docs, err := yamlfile.Documents(name, compose)
	if err != nil {
		return nil, nil, err
	}
	var (
		patched  []byte
		findings []report.Finding
		done     int
		matched  = map[string]bool{}
		position = cursor{data: compose, offset: len(compose) - len(bytes.TrimPrefix(compose, []byte(bom))), line: 1, column: 1}
	)
	for _, n := range imageNodes(docs) {
		image := strings.TrimSpace(n.Value)
		written, rest := splitImage(image)
		repository, ok := byName[shortName(written)]
		if !ok {
			continue
		}
		matched[repository] = true
		switch want := ":" + tags[repository]; {
		case rest == want || strings.HasPrefix(rest, want+"@"):
		case strings.ContainsAny(rest, "@$"):
			findings = append(findings, report.Warnf("image-pinned", "%s:%d: %s has a digest or a variable for its tag, so it does not follow the release", name, n.Line, repository).
				Then("to let it follow, write a plain tag there"))
		default:
			start := valueStart(compose, position.seek(n.Line, n.Column))
			if start < done || !bytes.HasPrefix(compose[start:], []byte(image)) || strings.ContainsAny(image, " \t\n'\"\\") {
				return nil, nil, report.Hint(errorAt(name, n.Line, "the tag of %s cannot be changed as it is written", repository),
					"write the image on one line, with no spaces or escapes in it")
			}
			patched = append(append(patched, compose[done:start+len(written)]...), want...)
			done = start + len(image)
		}
	}
	for _, r := range repositories {
		if !matched[r] {
			findings = append(findings, report.Warnf("image-absent", "%s has no image of %s", name, r).
				Then("add it to the file, or remove it from the surface's images"))
		}
	}
	return append(patched, compose[done:]...), findings, nil
}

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
	cut, depth := len(image), 0
	for i, c := range image {
		switch {
		case c == '{':
			depth++
		case c == '}':
			depth--
		case depth > 0:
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
	for c.offset < len(c.data) && (c.line < line || c.line == line && c.column < column) {
		r, size := utf8.DecodeRune(c.data[c.offset:])
		c.offset, c.column = c.offset+size, c.column+1
		if strings.ContainsRune("\n\u0085\u2028\u2029", r) || r == '\r' && !bytes.HasPrefix(c.data[c.offset:], []byte("\n")) {
			c.line, c.column = c.line+1, 1
		}
	}
	return c.offset
}

// valueStart skips from a node's position to its text: past an anchor, a tag,
// a block's header, comments and an opening quote.
func valueStart(data []byte, offset int) int {
	for offset < len(data) {
		until := " \t\r\n"
		switch data[offset] {
		case ' ', '\t', '\r', '\n', '&', '!', '|', '>':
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
