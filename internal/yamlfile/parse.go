// Package yamlfile reads the YAML that people write for holdfast. It reports
// every fault at once, with file and line and in the file's own terms, and
// never quotes a value.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/durable"
	"holdfast/internal/report"
)

const (
	// ExpansionLimit bounds a document as it would be with its aliases written out.
	ExpansionLimit = 128 << 20
	// nodeWeight is what a node counts towards that, besides its text.
	nodeWeight = 16
)

const quoteHint = `a value that starts with {{ or @, or has {{ inside [ ] or { }, needs quotes: "{{NAME}}"`

// Documents returns the top node of each document that is not empty. Their
// aliases are safe to follow: none is circular, and none expands without bound.
func Documents(name string, data []byte) ([]*yaml.Node, error) {
	if err := checkSize(name, data); err != nil {
		return nil, err
	}
	loader, err := yaml.NewLoader(bytes.NewReader(asVersion11(data)))
	if err != nil {
		return nil, err
	}
	var tops []*yaml.Node
	for {
		var doc yaml.Node
		if err := loader.Load(&doc); errors.Is(err, io.EOF) {
			return tops, nil
		} else if err != nil {
			return nil, syntaxError(name, data, err)
		}
		if weigh(&doc, map[*yaml.Node]int{}) > ExpansionLimit {
			return nil, fmt.Errorf("%s: its aliases are circular, or expand past the limit of %s", name, durable.Size(ExpansionLimit))
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			tops = append(tops, doc.Content[0])
		}
	}
}

// asVersion11 rewrites each %YAML 1.2 directive, which the library refuses
// although it reads that version's syntax. No other byte moves.
func asVersion11(data []byte) []byte {
	if !bytes.Contains(data, []byte("%YAML")) {
		return data
	}
	return regexp.MustCompile(`(?m)^(\x{feff}?%YAML[ \t]+1\.)2\b`).ReplaceAll(data, []byte("${1}1"))
}

func weigh(n *yaml.Node, anchors map[*yaml.Node]int) int {
	if n.Kind == yaml.AliasNode {
		if weight, finished := anchors[n.Alias]; finished {
			return weight
		}
		return ExpansionLimit + 1
	}
	weight := nodeWeight + len(n.Value)
	for _, child := range n.Content {
		if weight += weigh(child, anchors); weight > ExpansionLimit {
			return weight
		}
	}
	if n.Anchor != "" {
		anchors[n] = weight
	}
	return weight
}

// syntaxError rewords the library's error. Only its first stages have
// messages that are sure not to quote the file.
func syntaxError(name string, data []byte, err error) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return fmt.Errorf("%s: not valid YAML", name)
	}
	line, message := e.Mark.Line, e.Message
	switch e.Stage {
	case yaml.ReaderStage:
		line = 1 + bytes.Count(data[:min(e.Mark.Index, len(data))], []byte("\n"))
		return report.Hint(fmt.Errorf("%s:%d: not valid YAML: not UTF-8 text, or a control character", name, line), "save it as UTF-8")
	case yaml.ScannerStage, yaml.ParserStage:
		if from := e.ContextMark.Line; from > 0 && from != line {
			message += fmt.Sprintf(", %s from line %d", e.ContextMsg, from)
		}
	case yaml.ComposerStage:
		message = "an alias names no earlier anchor (a value that starts with * needs quotes)"
	default:
		message = "a value does not fit its !!tag"
	}
	err = fmt.Errorf("%s:%d: not valid YAML: %s", name, max(line, 1), message)
	// The parser stumbles only some lines after one of these.
	if i := max(bytes.Index(data, []byte(":\u00a0")), bytes.Index(data, []byte("\n\u00a0"))); i >= 0 {
		return report.Hint(err, "line %d has a no-break space where YAML needs a plain one", 1+bytes.Count(data[:i+1], []byte("\n")))
	}
	for text := range strings.Lines(string(data)) {
		if line--; line != 0 {
			continue
		}
		if strings.HasPrefix(strings.TrimLeft(text, " "), "\t") {
			return report.Hint(err, "indent with spaces, not tabs")
		} else if strings.Contains(text, "{{") || strings.Contains(text, " @") {
			return report.Hint(err, quoteHint)
		}
	}
	return err
}

// Resolve returns the node that n stands for: itself, unless it is an alias.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func isMerge(key *yaml.Node) bool { return key.Value == "<<" && key.ShortTag() == "!!merge" }
