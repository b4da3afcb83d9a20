package manifest

import (
	"cmp"
	"slices"
	"strings"

	"holdfast/internal/layout"
)

// Data is the kind that keeps a service's data at the release's schema.
const Data = "data"

const (
	// ComposePrefix starts an entry of stop that names a compose service, and not a unit.
	ComposePrefix = "compose:"
	defaultKeep   = 3
	keepLimit     = 1000
)

// DataSpec holds the fields of a data surface. Once it is checked, no number is nil.
type DataSpec struct {
	Schema     *int64   `yaml:"schema"`
	ReadableBy *int64   `yaml:"readable_by"`
	Migrate    string   `yaml:"migrate"`
	Stop       []string `yaml:"stop"`
	Server     string   `yaml:"server"`
	Keep       *int     `yaml:"keep"`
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
	return []string{s.Out}
}

func (c *checker) data(at place, s *Surface) {
	spec := s.Spec.(*DataSpec)
	spec.ReadableBy, spec.Keep = cmp.Or(spec.ReadableBy, spec.Schema), cmp.Or(spec.Keep, new(defaultKeep))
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
			data[s.Out] = s
		} else if s.IsDirectory() && s.IsWired() {
			synced[strings.TrimSuffix(s.Out, "/")] = s
		}
	}
	if len(data) == 0 {
		return
	}
	const advice = "\na restore replaces all of a data directory, so give the data one of its own"
	for i, s := range c.Surfaces {
		at, out := placeOf(i).Key("out"), strings.TrimSuffix(s.Out, "/")
		if s.Kind == Data && s.Out != "" && !IsReserved(out) && HoldsOwnFiles(s.Out) {
			at.Errorf("out %s overlaps holdfast's own files"+advice, s.Out)
		}
		for dir := out; dir != ""; dir = parent(dir) {
			other := data[dir]
			if other == nil && s.Kind == Data {
				other = synced[dir]
			}
			if other != nil && (dir != out || s.Kind != Data && !s.sharesWithData()) {
				at.Errorf("out %s overlaps %s, the directory of the %s surface %q at line %d"+advice, out, dir, other.Kind, other.ID, other.Line)
				break
			}
		}
		for _, u := range c.Unmanaged {
			if s.Kind == Data && s.Out != "" && u.Path != "" && !c.IsUnmanaged(out) && layout.Within(u.Path, s.Out) {
				at.Errorf("out %s holds %s, which is listed as unmanaged"+advice, s.Out, u.Path)
			}
		}
	}
}

// sharesWithData reports whether a surface may have the same out as a data surface.
func (s *Surface) sharesWithData() bool {
	spec, ok := s.Spec.(*DirectorySpec)
	return ok && !spec.Exclusive
}
