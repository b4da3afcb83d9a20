package manifest

import (
	"reflect"
	"slices"
	"strings"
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
	}
	for _, k := range Kinds {
		k.taken = map[string]bool{"out": k.Out != NoOut}
		for field := range strings.FieldsSeq(commonFields + k.Fields) {
			k.taken[field] = true
		}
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
	// Spec, if set, makes the struct for the fields that only this kind has. It becomes Surface.Spec.
	Spec func() any
	// check reports the surface's faults, and may normalise its fields.
	check func(c *checker, at place, s *Surface)
	// Wants names the targets of a sound surface. If the surface has a template,
	// its rendered text is their content. Wants is nil for a kind that has to read
	// the release or the host to know its targets: the engine then has that function.
	Wants func(s *Surface) []Want

	taken map[string]bool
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

// Groups of fields, for Kind.Fields.
const (
	commonFields = "id kind for_each wired when prepare timeout fail_soft notify " +
		"restart_unit reload_unit enable_unit restart_signal restart_process restart_unit_compose_service "
	fileFields     = "mode owner group in_place replace validate secret_surface gate "
	templateFields = "template syntax renderer placeholder_completeness "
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

// Extension gives the decoder the struct for the fields that only this surface's kind has.
func (s *Surface) Extension(at place) any {
	if k := kindNamed(at.Key("kind").Text()); k != nil && k.Spec != nil {
		s.Spec = k.Spec()
	}
	return s.Spec
}

// Useful leaves out the fields that this surface's kind would refuse.
func (s *Surface) Useful(at place, fields []string) []string {
	k := kindNamed(at.Key("kind").Text())
	if k == nil {
		return fields
	}
	own := k.OwnFields()
	return slices.DeleteFunc(slices.Clone(fields), func(field string) bool { return !k.Takes(field) && !slices.Contains(own, field) })
}

// Takes reports whether the kind takes a field of Surface.
func (k *Kind) Takes(field string) bool {
	return k.taken[field]
}

// OwnFields returns the fields that the kind takes besides those of every kind.
// The schema and the manual are tested against it.
func (k *Kind) OwnFields() []string {
	fields := strings.Fields(k.Fields)
	if k.Out != NoOut {
		fields = append(fields, "out")
	}
	if k.Spec != nil {
		for _, f := range reflect.VisibleFields(reflect.TypeOf(k.Spec()).Elem()) {
			if name := f.Tag.Get("yaml"); name != "" && name != "-" && !f.Anonymous {
				fields = append(fields, name)
			}
		}
	}
	return fields
}

// refuseOtherFields reports the fields that would have no effect on this kind.
// One that is false or empty asks for nothing, and is let through.
func (k *Kind) refuseOtherFields(at place, s *Surface) {
	for name, value := range at.Entries() {
		if k.Takes(name) {
			continue
		}
		for _, f := range reflect.VisibleFields(reflect.TypeFor[Surface]()) {
			if f.Tag.Get("yaml") == name && name != "-" && !reflect.ValueOf(s).Elem().FieldByIndex(f.Index).IsZero() {
				value.Errorf("%s does not apply to %s", name, k.Name)
			}
		}
	}
}
