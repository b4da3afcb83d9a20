package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release/manifest"
)

const (
	// nestingLimit is for a Caddyfile what the libraries allow JSON and YAML.
	nestingLimit = 10_000
)

// Builtin reports whether a surface's renderer is one of ours, and not a command.
func Builtin(renderer string) bool { return manifest.IsBuiltinRenderer(renderer) }

// CheckSyntax judges what a built-in renderer made. Lines are those of data.
func CheckSyntax(syntax, name string, data []byte) error {
	switch syntax {
	case "json":
		return checkJSON(name, data)
	case "yaml":
		docs, err := yamlfile.Documents(name, data)
		return errors.Join(err, uniqueKeys(name, &yaml.Node{Content: docs}))
	case "caddy":
		return checkCaddy(name, data)
	}
	return nil
}

func checkJSON(name string, data []byte) error {
	if textfile.HasBOM(data) || !utf8.Valid(data) {
		err := errorAt(name, 1, "not valid JSON: it has a byte-order mark, or is not UTF-8")
		return report.Hint(err, "save it as UTF-8 with no byte-order mark")
	}
	if json.Valid(data) {
		return nil
	}
	// The library's message quotes the content.
	err := json.Unmarshal(data, new(json.RawMessage))
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return report.Hint(errorAt(name, lineAt(data, max(0, int(e.Offset)-1)), "not valid JSON"),
			`look for a stray or missing comma, quote or bracket; a value that is text is written "{{NAME}}"`)
	}
	return nil
}

// uniqueKeys refuses a repeated key, which the library lets through when it builds no Go values.
func uniqueKeys(name string, n *yaml.Node) error {
	var seen map[[2]string]int
	if n.Kind == yaml.MappingNode {
		seen = map[[2]string]int{}
	}
	for i, child := range n.Content {
		isKey := n.Kind == yaml.MappingNode && i%2 == 0
		if isKey && child.Kind == yaml.ScalarNode && child.Value != "<<" {
			key := [2]string{child.ShortTag(), child.Value}
			if first, twice := seen[key]; twice {
				return errorAt(name, child.Line, "not valid YAML: the key is already given at line %d", first)
			}
			seen[key] = child.Line
		}
		if err := uniqueKeys(name, child); err != nil {
			return err
		}
	}
	return nil
}

// checkCaddy splits a Caddyfile into tokens, and checks that quotes, heredocs
// and blocks are closed. What the directives mean is for `caddy validate`.
func checkCaddy(name string, data []byte) error {
	text := textfile.TrimBOM(string(data))
	fault := func(rest, what string) error {
		return errorAt(name, lineAt(data, len(data)-len(rest)), "not a valid Caddyfile: %s", what)
	}
	var open []string // the text from each { that is still open
	for {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
		if text == "" {
			break
		}
		n := caddyToken(text)
		switch {
		case n < 0:
			return fault(text, "a quote or heredoc is never closed")
		case text[:n] == "{" && len(open) == nestingLimit:
			return fault(text, fmt.Sprintf("its blocks are nested past the limit of %d", nestingLimit))
		case text[:n] == "{":
			open = append(open, text)
		case text[:n] == "}" && len(open) == 0:
			return report.Hint(fault(text, "this } closes nothing"), "a block's { needs a space before it")
		case text[:n] == "}":
			open = open[:len(open)-1]
		}
		text = text[n:]
	}
	if len(open) > 0 {
		return fault(open[len(open)-1], "this { is never closed")
	}
	return nil
}

// caddyToken returns the length of the token or comment that text starts with, or -1 if it has no end.
func caddyToken(text string) int {
	switch text[0] {
	case '#':
		line, _, _ := strings.Cut(text, "\n")
		return len(line)
	case '"', '`':
		for i := 1; i < len(text); i++ {
			if text[i] == text[0] {
				return i + 1
			}
			if text[i] == '\\' && text[0] == '"' {
				i++
			}
		}
		return -1
	}
	n := strings.IndexFunc(text, unicode.IsSpace)
	if n < 0 {
		return len(text)
	}
	marker, heredoc := strings.CutPrefix(text[:n], "<<")
	endsLine := text[n] == '\n' || text[n] == '\r'
	if !heredoc || marker == "" || !endsLine {
		return n
	}
	if end := strings.Index(text[n:], marker); end >= 0 {
		return n + end + len(marker)
	}
	return -1
}
