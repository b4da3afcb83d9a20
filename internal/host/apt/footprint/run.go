package footprint

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/host/units"
)

// Kind is what a package has at one of its paths.
type Kind int

// The kinds. A path has the last one that any version of any of the packages gives it.
const (
	File Kind = iota + 1
	Dir
	Link
)

// Subject is what a run is about to change.
type Subject struct {
	// ID tells the run from any other.
	ID string
	// Versions holds the present version of each of its packages.
	Versions map[string]string
	// Paths holds the paths of those packages, in their present and their coming versions.
	Paths map[string]Kind
	// Provided reports whether a package has a file's bytes, so that it needs no copy.
	Provided func(path string) bool
	// Others stands for the versions of all other packages.
	Others string
	// Undoing is the footprint that the run is to put back, if any. It may be the one that the run is begun on.
	Undoing *Footprint
	// Covered says that this has all the runs that are being undone, so that whatever else the
	// run changes is not wanted.
	Covered bool
}

// beginning is what Begin saw.
type beginning struct {
	ID       string            `json:"id"`
	Time     time.Time         `json:"time"`
	Boot     string            `json:"boot"`
	Versions map[string]string `json:"versions"`
	Others   string            `json:"others"`
	Back     bool              `json:"back"`
	Covered  bool              `json:"covered"`
	Scope    scope             `json:"scope"`
	Image    image             `json:"image"`
	Services services          `json:"services"`
}

// Run is a run of dpkg that is being watched.
type Run struct {
	looker
	// earlier is the footprint that the run was begun on, with the copies that Begin made.
	earlier *Footprint
	// undone is the same for the footprint that the run puts back.
	undone *Footprint
	began  *beginning
	// shipped holds the paths of the run's packages.
	shipped   map[string]Kind
	file      string
	stopPulse func()
}

// Begin starts to watch a run that follows those of an earlier footprint, and stores all that in file.
// Even if that fails, the run can be used, but it has no copies.
func Begin(ctx context.Context, rules *Rules, file string, earlier *Footprint, s Subject) (*Run, error) {
	r := &Run{looker: looker{Rules: rules}, shipped: s.Paths, file: file, stopPulse: func() {}}
	undone := *cmp.Or(s.Undoing, &Footprint{})
	r.undone = &undone
	r.began = &beginning{
		ID:       s.ID,
		Boot:     proc.BootID(),
		Versions: s.Versions,
		Others:   s.Others,
		Back:     s.Undoing == earlier,
		Covered:  s.Covered,
		Scope:    rules.scopeOf(s.Paths, r.undone),
	}
	var beside sync.WaitGroup
	if rules.Services {
		beside.Go(func() { r.began.Services = runningServices(ctx) })
	}
	uncopied := func(path string) bool {
		return !within(path, rules.Trees) && (layout.Within(path, rules.Local) || s.Provided(path))
	}
	shallow := func(path string) bool { return uncopied(path) || durable.SizeOf(path) > neighbourLimit }
	first := scan{looker: &r.looker, shallow: shallow, isNew: never}
	r.began.Image = first.run(ctx, r.began.Scope)
	beside.Wait()
	r.began.Time = time.Now()

	open := *earlier
	open.Open = r.began
	r.earlier = &open
	// Sorted, /etc comes first, and so has the first claim on the room for copies.
	copied := slices.DeleteFunc(slices.Sorted(maps.Keys(r.began.Image)), func(path string) bool {
		return r.began.Image[path].Sum == "" || uncopied(path)
	})
	if err := open.store(ctx, rules, file, copied, r.began.Image); err != nil {
		return r, err
	}
	a, err := openArchive(file)
	if err != nil {
		return r, err
	}
	open.archives = append(slices.Clone(open.archives), a)
	undone.archives = append(slices.Clone(undone.archives), a)
	r.stopPulse = durable.Pulse(file)
	return r, nil
}

// scopeOf returns what to look at for packages with the given paths.
func (r *Rules) scopeOf(shipped map[string]Kind, earlier *Footprint) scope {
	paths := map[string]bool{}
	dirs := map[string]bool{}
	for _, dir := range r.Common {
		dirs[dir] = true
	}
	for _, link := range r.Links() {
		paths[link] = true
	}
	for path, kind := range shipped {
		if kind == Link || !within(path, r.Data) {
			paths[path] = true
		}
		if layout.Within(path, r.Programs) {
			dirs[path] = dirs[path] || kind != File
			dirs[filepath.Dir(path)] = true
		}
	}
	for path, steps := range earlier.Steps {
		paths[path] = true
		// What has come into a new directory since then must be seen, for it keeps that directory from going.
		if layout.Within(path, r.Programs) && steps[len(steps)-1].After.isDir() {
			dirs[path] = true
		}
	}
	maps.DeleteFunc(dirs, func(dir string, listed bool) bool { return !listed || !layout.Within(dir, r.Programs) })
	return scope{Paths: slices.Sorted(maps.Keys(paths)), Dirs: slices.Sorted(maps.Keys(dirs))}
}

// lookAgain returns the present state of all that Begin looked at, and of what has come there since.
func (r *Run) lookAgain(ctx context.Context) image {
	before := r.began.Image
	again := scan{
		looker:  &r.looker,
		shallow: func(path string) bool { return before[path].isFile() && before[path].Sum == "" },
		isNew: func(path string) bool {
			// Nothing is known of what was in a directory that an earlier run removed.
			steps := r.undone.Steps[path]
			return !before[path].isDir() && (len(steps) == 0 || !steps[0].Before.isDir())
		},
	}
	where := r.began.Scope
	for _, link := range r.Links() {
		// A file in the place of a link was there before, though Begin did not know to look at it.
		if r.look(link, false).isLink() {
			where.Paths = append(slices.Clip(where.Paths), link)
		}
	}
	return again.run(ctx, where)
}

// End stops watching.
// It stores the earlier footprint together with this run's in the run's file, and returns this run's alone.
// That is valid until Close.
func (r *Run) End(ctx context.Context) (*Footprint, error) {
	r.stopPulse()
	made, err := r.end(ctx, func(string, step) bool { return true }, true)
	if err != nil {
		markEnded(r.file)
	}
	return made, err
}

// Close closes the run's files, and those of the footprint that it was begun on.
func (r *Run) Close() {
	r.stopPulse()
	r.earlier.Close()
}

// end attributes to the run each change of a path that passes during. watched says that it is ending just now.
func (r *Run) end(ctx context.Context, during func(string, step) bool, watched bool) (*Footprint, error) {
	var active map[string]units.Status
	var beside sync.WaitGroup
	if r.Services {
		beside.Go(func() { active = r.unitsNow(ctx) })
	}
	now := r.lookAgain(ctx)
	beside.Wait()
	made := &Footprint{Since: r.began.Time, Versions: r.began.Versions, covered: r.began.Covered}
	made.Steps = map[string][]step{}
	for path := range firstOf(now, r.began.Image) {
		s := step{r.began.Image[path], now[path]}
		if s.Before.same(s.After) || r.isRewrite(path, s) {
			continue
		}
		if during(path, s) {
			made.Steps[path] = []step{s}
		}
	}
	r.flush(made)
	if r.Services {
		made.Ran = r.touchedUnits(now, active, watched)
		if programs, left := r.began.Services.newPrograms(r.began.ID); left {
			made.Strays = map[string][]string{r.began.ID: programs}
		}
	}

	sum := r.earlier.Then(made)
	if r.began.Back {
		sum = r.earlier.PutBackBy(made)
	}
	// What a table has become is needed to tell this run's records from later ones.
	tables := slices.Sorted(maps.Keys(r.Tables))
	tables = slices.DeleteFunc(tables, func(path string) bool { return made.Steps[path] == nil })
	err := sum.store(ctx, r.Rules, r.file, tables, now)
	if err == nil {
		var a *archive
		if a, err = openArchive(r.file); err == nil {
			r.earlier.archives = append(r.earlier.archives, a)
		}
	}
	made.archives = r.earlier.archives
	return made, err
}

// flush syncs what the run's scripts have written, as dpkg does for its own files.
// After a power cut, a file that had lost its bytes would pass for one that something else has changed.
func (r *Run) flush(made *Footprint) {
	var written []string
	for path, steps := range made.Steps {
		if steps[0].After.isFile() && (within(path, r.Trees) || !r.began.Scope.has(path)) {
			written = append(written, path)
		}
	}
	durable.Flush(written)
}
