package manifest

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/layout"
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
	Name: Data, Out: OutDirectory, check: (*checker).data,
	Fields: "secret_surface",
	Spec:   func() any { return &DataSpec{} },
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
	spec.ReadableBy = cmp.Or(spec.ReadableBy, spec.Schema)
	spec.Keep = cmp.Or(spec.Keep, new(defaultKeep))
	spec.LabelFile = cmp.Or(spec.LabelFile, new(true))
	c.also(at, s, spec)
	switch {
	case spec.Schema == nil:
		at.Key("schema").Errorf("data needs schema\nstart with schema: 1, and raise it in each release that migrates the data")
	case *spec.Schema < 1:
		at.Key("schema").Errorf("schema must be 1 or higher\n0 stands for data that holdfast has no record of")
	case *spec.ReadableBy < 1 || *spec.ReadableBy > *spec.Schema:
		at.Key("readable_by").Errorf("readable_by must be from 1 to the schema, %d", *spec.Schema)
	}
	if *spec.Keep < 1 || *spec.Keep > keepLimit {
		at.Key("keep").Errorf("keep must be from 1 to %d\nthe copy that a restore sets aside may hold rows that exist nowhere else", keepLimit)
	}
	if s.FailSoft {
		at.Key("fail_soft").Errorf("fail_soft does not apply to data\nthe release's files must not go ahead without their migration")
	}
	if spec.Stop != nil && len(spec.Stop) == 0 {
		at.Key("stop").Errorf("stop names nothing\nlist the units that use the data, or leave stop out if none does")
	}
	for i, name := range spec.Stop {
		spec.Stop[i] = c.dataUser(at.Key("stop").Index(i), name)
	}
	if spec.Server == "" {
		return
	}
	if spec.Server = c.dataUser(at.Key("server"), spec.Server); !slices.Contains(spec.Stop, spec.Server) {
		at.Key("server").Errorf("server %s is not in stop\nit uses the data, so list it there too", spec.Server)
	} else if spec.Migrate == "" {
		at.Key("server").Errorf("server is what runs during migrate, and there is no migrate")
	} else {
		// The users start in this order, and the others may need the server.
		spec.Stop = slices.Insert(slices.DeleteFunc(spec.Stop, func(name string) bool { return name == spec.Server }), 0, spec.Server)
	}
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
		switch {
		case !path.IsAbs(given) || strings.Contains(given+"/", "/../") || strings.ContainsFunc(given, unicode.IsControl):
			at.Errorf("also takes absolute paths with no \"..\", and %q is not one", given)
			dir = ""
		case strings.Contains(given, "{{"):
			at.Errorf("also takes no placeholders, and %q has one", given)
		case s.Out != "" && layout.Within(s.Out, dir):
			at.Errorf("also lists %s, which is or holds out", dir)
		case slices.Contains(spec.Also[:i], dir):
			at.Errorf("also lists %s twice", dir)
		case c.IsUnmanaged(dir):
			at.Errorf("also lists %s, which is unmanaged\neither it is part of the data, or holdfast leaves it alone", dir)
		}
		spec.Also[i] = dir
	}
	spec.Also = slices.DeleteFunc(spec.Also, func(dir string) bool { return dir == "" })
}

// dataUser checks the name of a unit or a compose service, and returns it in its full form.
func (c *checker) dataUser(at place, name string) string {
	service, composed := strings.CutPrefix(name, ComposePrefix)
	switch {
	case composed && c.ComposeFile == "":
		at.Errorf("%s needs the manifest's compose_file", name)
	case composed && (!madeOf(service, "._-") || service[0] == '-'):
		at.Errorf("%q is not the name of a compose service", service)
	case !composed:
		if name = unitName(at, name); c.unmanagedUnits[name] {
			at.Errorf("%s is listed as unmanaged", name)
		} else if name == "holdfast.service" {
			at.Errorf("holdfast cannot stop itself within a converge")
		}
	}
	return name
}

// HoldsOwnFiles reports whether any of holdfast's own files lie below a clean path of the host.
func HoldsOwnFiles(dir string) bool {
	own := []string{layout.EtcDir, layout.StateDir, layout.RunDir, layout.LibexecDir, "/lib/holdfast", layout.Layout{}.Program()}
	return slices.ContainsFunc(own, func(path string) bool { return layout.Within(path, dir) || layout.Within(dir, path) })
}

// dataOverlaps reports all that a data directory shares a path with, since a
// restore replaces everything in it. A directory surface may give it its owner and mode.
func (c *checker) dataOverlaps(placeOf func(int) place) {
	data, synced := map[string]*Surface{}, map[string]*Surface{}
	for _, s := range c.Surfaces {
		if s.Kind == Data && s.Out != "" && s.IsWired() {
			for _, dir := range s.DataDirs() {
				data[dir] = s
			}
		} else if s.IsDirectory() && s.IsWired() {
			synced[strings.TrimSuffix(s.Out, "/")] = s
		}
	}
	if len(data) == 0 {
		return
	}
	for i, s := range c.Surfaces {
		if s.Kind != Data {
			overlap{placeOf(i).Key("out"), "out", s, strings.TrimSuffix(s.Out, "/")}.check(data, nil)
			continue
		}
		for j, dir := range s.DataDirs() {
			o := overlap{placeOf(i).Key("out"), "out", s, dir}
			if j > 0 {
				o.at, o.field = placeOf(i).Key("also"), "also"
			}
			if dir != "" {
				o.check(data, synced)
				c.dataHolds(o)
			}
		}
	}
}

const ownDirectoryAdvice = "\na restore replaces all of a data directory, so give the data one of its own"

// overlap is a path that a field of a surface gives.
type overlap struct {
	at      place
	field   string
	surface *Surface
	path    string
}

// check reports the first other surface whose directory the path is in. Both maps are by directory.
func (o overlap) check(data, synced map[string]*Surface) {
	s := o.surface
	for dir := o.path; dir != ""; dir = parent(dir) {
		other := cmp.Or(data[dir], synced[dir])
		if other == nil || other == s {
			continue
		}
		// Two surfaces with the same out are for the check of claims, which knows about when.
		sameOut := s.Kind == Data && (other.Kind != Data || other.Out == s.Out)
		if dir == o.path && (sameOut || s.sharesWithData()) {
			continue
		}
		o.at.Errorf("%s %s overlaps %s, the directory of the %s surface %q at line %d"+ownDirectoryAdvice,
			o.field, o.path, dir, other.Kind, other.ID, other.Line)
		return
	}
}

// dataHolds reports what a data directory holds that is not the release's to replace.
func (c *checker) dataHolds(o overlap) {
	// The check of every out has a message of its own for a reserved or an unmanaged one.
	if HoldsOwnFiles(o.path) && (o.field != "out" || !IsReserved(o.path)) {
		o.at.Errorf("%s %s overlaps holdfast's own files"+ownDirectoryAdvice, o.field, o.path)
	}
	for _, u := range c.Unmanaged {
		if u.Path != "" && !c.IsUnmanaged(o.path) && layout.Within(u.Path, o.path) {
			o.at.Errorf("%s %s holds %s, which is listed as unmanaged"+ownDirectoryAdvice, o.field, o.path, u.Path)
		}
	}
}

// sharesWithData reports whether a surface may have the same out as a data surface.
func (s *Surface) sharesWithData() bool {
	spec, ok := s.Spec.(*DirectorySpec)
	return ok && !spec.Exclusive
}
