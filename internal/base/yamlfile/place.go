package yamlfile

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/base/report"
)

// faultLimit bounds the findings about one file.
const faultLimit = 200_000

const (
	// suggestionLimit bounds the unknown names in one file that get a suggestion, which is slow to find.
	suggestionLimit = 1000
	// subjectLimit bounds a subject, which every fault below it repeats.
	subjectLimit = 200
)

type fault struct {
	line int
	report.Finding
}

type file struct {
	name, code string
	unknown    report.Severity
	faults     []fault
	// broken holds the nodes that could not be decoded, so that no fault follows from another.
	broken map[*yaml.Node]bool
	// suggested holds the next step for each unknown key, which aliases bring up again and again.
	suggested map[*yaml.Node]string
	// included lists the further files that are decoded with this one, and last is the highest line of all.
	included []included
	last     int
}

func newFile(name string, o Options) *file {
	return &file{
		name:      name,
		code:      o.Code,
		unknown:   o.Unknown,
		broken:    map[*yaml.Node]bool{},
		suggested: map[*yaml.Node]string{},
	}
}

// isFull reports whether the file has so many faults that no more are looked for.
func (f *file) isFull() bool { return len(f.faults) > faultLimit }

func (f *file) suggest(key *yaml.Node, known []string) string {
	if _, done := f.suggested[key]; !done && len(f.suggested) < suggestionLimit {
		f.suggested[key] = Suggest(key.Value, known)
	}
	return f.suggested[key]
}

// Place is a position in a decoded file, for saying what is wrong there.
type Place struct {
	file *file
	node *yaml.Node
	// absent marks the place of a key that is not there; node is then its parent.
	absent  bool
	lenient bool
	subject string
}

// Line returns the place's line.
func (p Place) Line() int { return p.node.Line }

// Present reports whether the file has this place.
func (p Place) Present() bool { return !p.absent }

// Text returns the single value that is written at the place, or "".
func (p Place) Text() string {
	if p.absent {
		return ""
	}
	return Resolve(p.node).Value
}

// About returns the place with a subject, which starts every message at or below it.
func (p Place) About(subject string) Place {
	p.subject = strings.ToValidUTF8(subject[:min(len(subject), subjectLimit)], "")
	return p
}

// Lenient returns the place with every fault at or below it made a warning.
func (p Place) Lenient() Place {
	p.lenient = true
	return p
}

func (p Place) to(n *yaml.Node) Place {
	p.node = n
	return p
}

// Key returns the place of a key's value. A fault at an absent key is reported at p.
func (p Place) Key(name string) Place {
	for key, at := range p.Entries() {
		if key == name {
			return at
		}
	}
	p.absent = true
	return p
}

// Index returns the place of a list's item.
func (p Place) Index(i int) Place {
	if n := Resolve(p.node); !p.absent && n.Kind == yaml.SequenceNode && i < len(n.Content) {
		return p.to(n.Content[i])
	}
	p.absent = true
	return p
}

// Entries yields a mapping's keys and the places of their values: its own, then merged ones.
func (p Place) Entries() iter.Seq2[string, Place] {
	return func(yield func(string, Place) bool) {
		if !p.absent && !p.file.isFull() {
			pairs(p.node, func(_, key, value *yaml.Node) bool { return yield(key.Value, p.to(value)) })
		}
	}
}

// pairs visits a mapping's own pairs, then those that it merges, so that the
// first pair with a key is the one that counts. It stops when visit says so.
func pairs(n *yaml.Node, visit func(owner, key, value *yaml.Node) bool) bool {
	n = Resolve(n)
	if n.Kind != yaml.MappingNode {
		return true
	}
	var merged []*yaml.Node
	for i := 0; i+1 < len(n.Content); i += 2 {
		key := Resolve(n.Content[i])
		value := n.Content[i+1]
		if isMerge(key) {
			if mappings, ok := mappingsIn(value); ok {
				merged = append(merged, mappings...)
				continue
			}
		}
		if !visit(n, key, value) {
			return false
		}
	}
	for _, mapping := range merged {
		if !pairs(mapping, visit) {
			return false
		}
	}
	return true
}

// mappingsIn returns what a << key merges, if that is a mapping or a list of them.
func mappingsIn(value *yaml.Node) ([]*yaml.Node, bool) {
	mappings := []*yaml.Node{value}
	if Resolve(value).Kind == yaml.SequenceNode {
		mappings = Resolve(value).Content
	}
	for _, m := range mappings {
		if Resolve(m).Kind != yaml.MappingNode {
			return nil, false
		}
	}
	return mappings, true
}

// Errorf reports a fault here. What follows a newline in format is the next step.
func (p Place) Errorf(format string, args ...any) {
	if p.file.broken[p.node] || p.file.isFull() {
		return
	}
	severity := report.Error
	if p.lenient {
		severity = report.Warning
	}
	where := p.Where() + ": "
	if p.subject != "" {
		where += report.OneLine(p.subject) + ": "
	}
	message, next, _ := strings.Cut(fmt.Sprintf(format, args...), "\n")
	finding := report.Finding{Severity: severity, Code: p.file.code, Message: where + message, Next: next}
	p.file.faults = append(p.file.faults, fault{p.Line(), finding})
}

// Findings returns every fault reported in the file, in the order of their lines.
func (p Place) Findings() []report.Finding {
	slices.SortStableFunc(p.file.faults, func(a, b fault) int { return cmp.Compare(a.line, b.line) })
	var findings []report.Finding
	seen := map[report.Finding]bool{} // an anchor's fault comes up at each of its aliases
	for _, f := range p.file.faults {
		if !seen[f.Finding] {
			seen[f.Finding] = true
			findings = append(findings, f.Finding)
		}
	}
	if p.file.isFull() {
		tooMany := report.Errorf(p.file.code, "%s has more faults than the limit of %d", p.file.name, faultLimit)
		findings = append(findings, tooMany)
	}
	return findings
}
