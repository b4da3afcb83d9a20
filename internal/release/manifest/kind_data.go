package manifest

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/base/layout"
)

// Data is the kind that keeps a service's data at the release's schema.
const Data = "data"

const (
	// ComposePrefix starts an entry of stop that names a compose service, and not a unit.
	ComposePrefix = "compose:"
	defaultKeep   = 3
	keepLimit     = 1000
	alsoLimit     = 100
)

// DataSpec holds the fields of a data surface. Once it is checked, no pointer is nil.
type DataSpec struct {
	Schema     *int64   `yaml:"schema"`
	ReadableBy *int64   `yaml:"readable_by"`
	Migrate    string   `yaml:"migrate"`
	Stop       []string `yaml:"stop"`
	Server     string   `yaml:"server"`
	Keep       *int     `yaml:"keep"`
	Also       []string `yaml:"also"`
	LabelFile  *bool    `yaml:"label_file"`
}

var dataKind = Kind{
	Name:   Data,
	Out:    OutDirectory,
	Fields: "secret_surface",
	Spec:   func() any { return &DataSpec{} },
	check:  (*checker).data,
	Wants:  func(s *Surface) []Want { return []Want{{Driver: Data, Target: Data + ":" + s.Out}} },
}

// DataDirs returns the directories of a data surface, and nil for any other kind.
func (s *Surface) DataDirs() []string {
	if s.Kind != Data {
		return nil
	}
	return append([]string{s.Out}, s.Spec.(*DataSpec).Also...)
}

func (c *checker) data(at place, s *Surface) {
	spec := s.Spec.(*DataSpec)
	if spec.ReadableBy == nil {
		spec.ReadableBy = spec.Schema
	}
	if spec.Keep == nil {
		spec.Keep = new(defaultKeep)
	}
	if spec.LabelFile == nil {
		spec.LabelFile = new(true)
	}
	c.also(at, s, spec)
	switch {
	case spec.Schema == nil:
		at.Key("schema").Errorf("data needs schema\n" +
			"start with schema: 1, and raise it in each release that migrates the data")
	case *spec.Schema < 1:
		at.Key("schema").Errorf("schema must be 1 or higher\n0 stands for data that holdfast has no record of")
	case *spec.ReadableBy < 1 || *spec.ReadableBy > *spec.Schema:
		at.Key("readable_by").Errorf("readable_by must be from 1 to the schema, %d", *spec.Schema)
	}
	if *spec.Keep < 1 || *spec.Keep > keepLimit {
		at.Key("keep").Errorf("keep must be from 1 to %d\n"+
			"the copy that a restore sets aside may hold rows that exist nowhere else", keepLimit)
	}
	if s.FailSoft {
		at.Key("fail_soft").Errorf("fail_soft does not apply to data\n" +
			"the release's files must not go ahead without their migration")
	}
	if spec.Stop != nil && len(spec.Stop) == 0 {
		at.Key("stop").Errorf("stop names nothing\nlist the units that use the data, or leave stop out if none does")
	}
	for i, name := range spec.Stop {
		spec.Stop[i] = c.dataUser(at.Key("stop").Index(i), name)
	}
	if spec.Server != "" {
		c.dataServer(at.Key("server"), spec)
	}
}

// dataServer checks the server, and puts it first in stop. The users start in that order, and the others may need it.
func (c *checker) dataServer(at place, spec *DataSpec) {
	spec.Server = c.dataUser(at, spec.Server)
	if !slices.Contains(spec.Stop, spec.Server) {
		at.Errorf("server %s is not in stop\nit uses the data, so list it there too", spec.Server)
		return
	}
	if spec.Migrate == "" {
		at.Errorf("server is what runs during migrate, and there is no migrate")
		return
	}
	ordered := []string{spec.Server}
	for _, name := range spec.Stop {
		if name != spec.Server {
			ordered = append(ordered, name)
		}
	}
	spec.Stop = ordered
}

// also checks the further directories, and gives each its clean form.
func (c *checker) also(surface place, s *Surface, spec *DataSpec) {
	if len(spec.Also) > alsoLimit {
		surface.Key("also").Errorf("also lists more directories than the limit of %d", alsoLimit)
		spec.Also = nil
	}
	for i, given := range spec.Also {
		at := surface.Key("also").Index(i)
		dir := path.Clean(given)
		goesUp := strings.Contains(given+"/", "/../")
		switch {
		case !path.IsAbs(given) || goesUp || strings.ContainsFunc(given, unicode.IsControl):
			at.Errorf("also takes absolute paths with no \"..\", and %q is not one", given)
			dir = ""
		case strings.Contains(given, "{{"):
			at.Errorf("also takes no placeholders, and %q has one", given)
		case s.Out != "" && layout.Within(s.Out, dir):
			at.Errorf("also lists %s, which is or holds out", dir)
		case slices.Contains(spec.Also[:i], dir):
			at.Errorf("also lists %s twice", dir)
		case c.IsUnmanaged(dir):
			at.Errorf("also lists %s, which is unmanaged\n"+
				"either it is part of the data, or holdfast leaves it alone", dir)
		}
		spec.Also[i] = dir
	}
	spec.Also = slices.DeleteFunc(spec.Also, func(dir string) bool { return dir == "" })
}

// dataUser checks the name of a unit or a compose service, and returns it in its full form.
func (c *checker) dataUser(at place, name string) string {
	if service, composed := strings.CutPrefix(name, ComposePrefix); composed {
		c.composeService(at, name, service)
		return name
	}
	name = c.managedUnit(at, name)
	if name == ownUnit && !c.unmanagedUnits[name] {
		at.Errorf("holdfast cannot stop itself within a converge")
	}
	return name
}
