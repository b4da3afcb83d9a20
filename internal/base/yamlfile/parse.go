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

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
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
		err := loader.Load(&doc)
		if errors.Is(err, io.EOF) {
			return tops, nil
		}
		if err != nil {
			return nil, syntaxError(name, data, err)
		}
		if weigh(&doc, map[*yaml.Node]int{}) > ExpansionLimit {
			limit := durable.Size(ExpansionLimit)
			return nil, fmt.Errorf("%s: its aliases are circular, or expand past the limit of %s", name, limit)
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
	directive := regexp.MustCompile(`(?m)^(` + textfile.BOM + `?%YAML[ \t]+1\.)2\b`)
	return directive.ReplaceAll(data, []byte("${1}1"))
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
		weight += weigh(child, anchors)
		if weight > ExpansionLimit {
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
		line = lineAt(data, e.Mark.Index)
		err := fmt.Errorf("%s:%d: not valid YAML: not UTF-8 text, or a control character", name, line)
		return report.Hint(err, "save it as UTF-8")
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
	return withLikelyCause(err, data, line)
}

// withLikelyCause adds a hint to a syntax error, if the file has one of the usual slips.
func withLikelyCause(err error, data []byte, line int) error {
	// The parser stumbles only some lines after one of these.
	afterColon := bytes.Index(data, []byte(":\u00a0"))
	asIndent := bytes.Index(data, []byte("\n\u00a0"))
	if i := max(afterColon, asIndent); i >= 0 {
		return report.Hint(err, "line %d has a no-break space where YAML needs a plain one", lineAt(data, i+1))
	}
	text := textOfLine(data, line)
	if strings.HasPrefix(strings.TrimLeft(text, " "), "\t") {
		return report.Hint(err, "indent with spaces, not tabs")
	}
	if strings.Contains(text, "{{") || strings.Contains(text, " @") {
		return report.Hint(err, quoteHint)
	}
	return err
}

// lineAt returns the number of the line that holds an offset.
func lineAt(data []byte, offset int) int {
	return 1 + bytes.Count(data[:min(offset, len(data))], []byte("\n"))
}

// textOfLine returns the line of that number, or "".
func textOfLine(data []byte, number int) string {
	current := 0
	for text := range bytes.Lines(data) {
		current++
		if current == number {
			return string(text)
		}
	}
	return ""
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
