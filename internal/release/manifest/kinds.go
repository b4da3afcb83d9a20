package manifest

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"holdfast/internal/base/yamlfile"
)

// Kinds lists every kind of surface. Each is described in a file of its own, kind_NAME.go.
var Kinds []*Kind

func init() {
	Kinds = []*Kind{
		&renderedKind,
		&persistedKind,
		&syncedKind,
		&networkKind,
		&packageKind,
		&userKind,
		&groupKind,
		&directoryKind,
		&linkKind,
		&absentKind,
		&blockKind,
		&dataKind,
		&imageKind,
	}
}

// Kind describes one kind of surface: the fields that it takes, how they are
// checked, and what it wants of the host.
type Kind struct {
	Name string
	// Out says what the surface's out is, if it has one. It is then required.
	Out Out
	// Fields names, with spaces between, the fields of Surface that the kind takes
	// besides out and those that every kind takes. Any other is refused.
	Fields string
	// Spec makes the struct for the fields that only this kind has. It becomes Surface.Spec.
	Spec func() any

	// knownToAll is set if the format lets a surface of any kind spell the fields of this Spec, as long as
	// they are false or empty. Any other kind's fields are unknown outside that kind.
	knownToAll bool
	// check reports the surface's faults, and may normalise its fields.
	check func(c *checker, at place, s *Surface)
	// Wants names the targets of a sound surface. If the surface has a template,
	// its rendered text is their content. Wants is nil for a kind that has to read
	// the release or the host to know its targets: the engine then has that function.
	Wants func(s *Surface) []Want

	taken     map[string]bool
	listTaken sync.Once
}

// Want names one thing on the host, and the engine's driver that manages it.
type Want struct {
	Driver string
	// Target is an absolute path, or else starts with a namespace, as "user:app" does.
	Target string
}

// Out is what a kind's out field names.
type Out int

const (
	// NoOut is for a kind that has no path.
	NoOut Out = iota
	// OutFile is a path that the surface has to itself, with nothing below it.
	OutFile
	// OutFiles is such a path or, if it ends in a slash, a directory to put files in.
	OutFiles
	// OutDirectory is a directory itself. Other surfaces may put files in it.
	OutDirectory
	// OutPart is a file that several surfaces of the kind may share.
	OutPart
)

// isShared reports whether other surfaces may write at or below such an out.
func (o Out) isShared() bool { return o == OutDirectory || o == OutPart }

// Groups of fields, for Kind.Fields.
const (
	commonFields = "id kind for_each wired when prepare timeout fail_soft notify " +
		"restart_unit reload_unit enable_unit restart_signal restart_process restart_unit_compose_service "
	fileFields     = "mode owner group in_place replace validate secret_surface gate "
	templateFields = "template content syntax renderer placeholder_completeness "
)

// KindOf returns a surface's kind, or nil if there is none of that name.
func KindOf(s *Surface) *Kind { return kindNamed(s.Kind) }

func kindNamed(name string) *Kind {
	if i := slices.IndexFunc(Kinds, func(k *Kind) bool { return k.Name == name }); i >= 0 {
		return Kinds[i]
	}
	return nil
}

func kindNames() (names []string) {
	for _, k := range Kinds {
		names = append(names, k.Name)
	}
	return names
}

// Extensions gives the decoder the structs for the fields that belong to one kind.
func (s *Surface) Extensions(at place) []any {
	kind := kindAt(at)
	if kind == nil || kind.hasOtherFields(at) {
		for _, other := range Kinds {
			if other.knownToAll && other != kind {
				s.otherSpecs = append(s.otherSpecs, other.Spec())
			}
		}
	}
	if kind == nil {
		return s.otherSpecs
	}
	s.Spec = kind.Spec()
	return append([]any{s.Spec}, s.otherSpecs...)
}

// hasOtherFields reports whether a surface's mapping has a field that the kind does not take.
func (k *Kind) hasOtherFields(at place) bool {
	for name := range at.Entries() {
		if !k.Takes(name) {
			return true
		}
	}
	return false
}

// Useful leaves out the fields that this surface's kind would refuse.
func (s *Surface) Useful(at place, fields []string) []string {
	k := kindAt(at)
	if k == nil {
		return fields
	}
	var useful []string
	for _, field := range fields {
		if k.Takes(field) {
			useful = append(useful, field)
		}
	}
	return useful
}

// Takes reports whether a surface of the kind may have a field.
func (k *Kind) Takes(field string) bool {
	k.listTaken.Do(func() {
		k.taken = map[string]bool{}
		for _, name := range append(strings.Fields(commonFields), k.OwnFields()...) {
			k.taken[name] = true
		}
	})
	return k.taken[field]
}

// OwnFields returns the fields that the kind takes besides those of every kind.
// The schema and the manual are tested against it.
func (k *Kind) OwnFields() []string {
	fields := strings.Fields(k.Fields)
	if k.Out != NoOut {
		fields = append(fields, "out")
	}
	for _, f := range reflect.VisibleFields(reflect.TypeOf(k.Spec()).Elem()) {
		if name := yamlfile.FieldName(f); name != "" {
			fields = append(fields, name)
		}
	}
	return fields
}

// refuseOtherFields reports the fields that would have no effect on this kind.
// One that is false or empty asks for nothing, and is let through.
func (k *Kind) refuseOtherFields(at place, s *Surface) {
	for name, value := range at.Entries() {
		if !k.Takes(name) && s.isSet(name) {
			value.Errorf("%s does not apply to %s", name, k.Name)
		}
	}
}

// isSet reports whether a field of Surface, or of another kind's spec, is neither false nor empty.
func (s *Surface) isSet(name string) bool {
	if name == "" {
		return false
	}
	for _, pointer := range append([]any{s}, s.otherSpecs...) {
		fields := reflect.ValueOf(pointer).Elem()
		for _, f := range reflect.VisibleFields(fields.Type()) {
			if yamlfile.FieldName(f) == name {
				return !fields.FieldByIndex(f.Index).IsZero()
			}
		}
	}
	return false
}

// specOf returns a copy of a surface's spec. It is empty if the surface is of another kind.
func specOf[Spec any](s *Surface) Spec {
	if spec, ok := s.Spec.(*Spec); ok {
		return *spec
	}
	var empty Spec
	return empty
}
