package overrides

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

// The states of an override.
const (
	InUse    = "in-use"
	Stale    = "stale"
	Ignored  = "ignored"
	Unusable = "unusable"
)

// Status is one override, as the manifest alone shows it: no condition is run.
type Status struct {
	Path     string   `json:"path"`
	State    string   `json:"state"`
	Surfaces []string `json:"surfaces"`
	// Reason says why it is ignored or unusable.
	Reason string `json:"reason,omitempty"`
	Next   string `json:"next,omitempty"`
}

// List returns every override, sorted.
func (s *Set) List() []Status {
	names := s.names()
	for name, kind := range s.tree.entries {
		if kind == fs.ModeDir && s.index().ships(name) {
			names = append(names, name)
		}
	}
	list := []Status{}
	for _, name := range union(names) {
		st := Status{Path: name, State: InUse, Surfaces: ids(s.index().readers(name))}
		data, _, err := s.read(name)
		var base, shipped string
		if err == nil {
			base, shipped, err = s.bases(name, data)
		}
		switch {
		case len(st.Surfaces) == 0 && !s.blocks(name):
			st.State = Ignored
			st.Reason = s.index().whyIgnored(name)
		case err != nil:
			st.State = Unusable
			st.Reason = err.Error()
			st.Next = report.NextStep(err)
		case base != shipped:
			st.State = Stale
			st.Next = "bring in the release's change: holdfast overrides merge " + report.Quote(name)
		}
		list = append(list, st)
	}
	return list
}

// blocks reports whether name is a link, or cannot be listed, where the release has a directory.
func (s *Set) blocks(name string) bool {
	info, err := os.Stat(s.rel.Path(name))
	return err == nil && info.IsDir() && s.tree.hides(name)
}

// Name returns the release path that an operator means: by that path, by the
// override's own, or by the file on the host that is made from it.
func (s *Set) Name(typed string) (string, error) {
	name := filepath.Clean(typed)
	if filepath.IsAbs(name) {
		hostPath := s.host.HostPath(name)
		if rest, ok := strings.CutPrefix(s.host.Path(hostPath), s.tree.dir+"/"); ok {
			return rest, nil
		}
		names := s.madeFrom(hostPath)
		if len(names) > 1 {
			err := fmt.Errorf("%s can be made from more than one file", typed)
			return "", report.Hint(err, "name one of: %s", release.List(names))
		}
		if len(names) == 1 {
			return names[0], nil
		}
	}
	if !filepath.IsLocal(name) {
		err := fmt.Errorf("%s is neither a path in the release nor a file that is made from one", typed)
		return "", report.Hint(err, "%s", s.choices())
	}
	return name, nil
}

// madeFrom returns the release paths that a file on the host can be made from, sorted.
func (s *Set) madeFrom(hostPath string) []string {
	var names []string
	for _, surface := range s.rel.Manifest.Surfaces {
		dir, isDir := sourceDir(surface)
		rest, below := strings.CutPrefix(hostPath, strings.TrimSuffix(surface.Out, "/")+"/")
		if isDir && below && s.index().reads(surface, dir+rest) {
			names = append(names, dir+rest)
		} else if !isDir && surface.MayWrite(hostPath) && input(surface) != "" {
			names = append(names, input(surface))
		}
	}
	return union(names)
}

func (s *Set) choices() string {
	names := slices.Collect(maps.Keys(s.index().files))
	for _, surface := range s.index().dirs {
		names = append(names, surface.Synced().Source)
	}
	if len(names) == 0 {
		return "no surface reads a file of the release"
	}
	return "surfaces read: " + release.List(union(names))
}
