package apt

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/release/lockfile"
)

// Surface is one surface of the kind package. Debs are paths in the release.
type Surface struct {
	ID                     string
	Packages, Remove, Debs []string
	Timeout                time.Duration
	// Optional is set if the release can run without the surface.
	Optional bool
}

// Release compares what one release wants with the host as it is now.
// It starts a program only to look into a .deb that it has not seen before.
type Release struct {
	*Host
	// Repairing says that the release is the one in place, and RollingBack that the host is going back to it.
	Repairing, RollingBack bool
	// FromFeed downloads a locked package to a path, and checks its hash.
	// Its error matches fs.ErrNotExist if the host has no feed, or the feed has no such file.
	FromFeed func(ctx context.Context, p lockfile.Package, path string) error

	dir string
	// earlier holds the directories of the releases that the host may roll back to from this one.
	earlier []string
	// found and was are dpkg's database and the ledger.
	found *database
	was   ledger
	// returning is set if the release has run here before, and holdfast has changed packages since.
	returning bool
	// cameLater holds the packages that holdfast has installed since then.
	cameLater map[string]bool

	surfaces []Surface
	// wanted holds every want of the release by its package, and wants those of each surface.
	wanted map[string]Want
	wants  map[string][]Want
	// declared and debs are what the ledger is to hold once the release is in place.
	declared map[string][]string
	debs     map[string]string
	builds   map[string]debBuild
	// fulfilled holds the wants of the release that is in place.
	fulfilled map[string]bool
	// lock is nil unless the release has one for this host.
	lock *locked
	// unwanted holds the packages that the release wants absent, and that must stay for now.
	unwanted []string
	// answers holds apt's simulations, by their question.
	answers map[string]answer
}

// Open begins the comparison for the release in dir. Add or Skip each of its surfaces before asking for a round.
func (h *Host) Open(dir string, earlier []string) (r *Release, err error) {
	r = &Release{
		Host:      h,
		dir:       dir,
		earlier:   earlier,
		wanted:    map[string]Want{},
		wants:     map[string][]Want{},
		declared:  map[string][]string{},
		debs:      map[string]string{},
		builds:    map[string]debBuild{},
		fulfilled: map[string]bool{},
		cameLater: map[string]bool{},
		answers:   map[string]answer{},
	}
	if r.was, _, err = h.readLedger(); err != nil {
		return nil, err
	}
	for _, texts := range r.was.Declared {
		for _, text := range texts {
			r.fulfilled[text] = true
		}
	}
	back, err := r.was.rollbackTo(dir)
	r.returning = back.Moves != nil
	for _, m := range back.Moves {
		r.cameLater[m.Name] = m.New.Version == ""
	}
	return r, err
}

// Add takes in a surface, and reports whether the host is as it wants. After an error, the surface has left no trace.
func (r *Release) Add(ctx context.Context, s Surface) (fulfilled bool, err error) {
	if r.found == nil {
		if r.found, err = readStatus(dpkgDir); err != nil {
			return false, err
		}
	}
	wants, err := r.wantsOf(ctx, s)
	if err != nil {
		return false, err
	}
	wants = r.withoutSpared(wants)
	merged := make(map[string]Want, len(wants))
	for _, w := range wants {
		other, twice := merged[w.Name]
		if !twice {
			other, twice = r.wanted[w.Name]
		}
		w.repair = r.fulfilled[w.String()]
		if twice && w.Contradicts(other) {
			return false, report.BlameRelease(fmt.Errorf("the release declares both %s and %s", other, w))
		}
		// The more exact of two wants fulfils both.
		moreExact := w.file != "" || (w.Version != "" && other.file == "")
		if !twice || moreExact {
			merged[w.Name] = w
		}
	}
	maps.Copy(r.wanted, merged)
	r.surfaces = append(r.surfaces, s)
	r.wants[s.ID] = wants
	fulfilled = true
	for _, w := range wants {
		r.declared[s.ID] = append(r.declared[s.ID], w.String())
		fulfilled = fulfilled && r.was.fulfils(r.found, w)
	}
	return fulfilled, nil
}

func (r *Release) wantsOf(ctx context.Context, s Surface) (wants []Want, err error) {
	for i, text := range slices.Concat(s.Packages, s.Remove) {
		w, err := ParseWant(text)
		if err != nil {
			return nil, report.BlameRelease(err)
		}
		w.Name = r.found.canonical(w.Name)
		w.Absent = i >= len(s.Packages)
		wants = append(wants, w)
	}
	for _, name := range s.Debs {
		w, err := r.wantOfDeb(ctx, filepath.Join(r.dir, name))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		wants = append(wants, w)
	}
	return wants, nil
}

// Skip keeps the packages of a surface that is skipped on this host, and those of its
// items, whose ids are ID[ITEM]. It does nothing for a surface that was added.
// On the way back, it keeps none that a later release has installed.
func (r *Release) Skip(id string) {
	if r.declared[id] != nil {
		return
	}
	cameLater := func(want string) bool {
		name, _ := nameIn(want)
		return r.cameLater[name]
	}
	for earlier, wants := range r.was.Declared {
		if earlier != id && !strings.HasPrefix(earlier, id+"[") {
			continue
		}
		if kept := slices.DeleteFunc(slices.Clone(wants), cameLater); len(kept) > 0 {
			r.declared[earlier] = kept
		}
	}
}

// Round is one run of the package system in a converge.
type Round struct {
	*Release
	// now is the part of the release that the round fulfils.
	now []Want
	// last marks the round after the files, which removes what the release no longer needs.
	last bool
	// withoutWants is set once a rollback has found that it can only go back, and cannot fulfil the rest.
	withoutWants bool
	timeout      time.Duration
}

// For returns the round that fulfils the given surfaces, and brings the host up to the lock.
func (r *Release) For(ids ...string) *Round {
	round := &Round{Release: r}
	taken := map[string]bool{}
	for _, s := range r.surfaces {
		if !slices.Contains(ids, s.ID) {
			continue
		}
		round.timeout = max(round.timeout, s.Timeout)
		for _, w := range r.wants[s.ID] {
			if !taken[w.Name] {
				taken[w.Name] = true
				round.now = append(round.now, r.wanted[w.Name])
			}
		}
	}
	round.addRaises()
	return round
}

// Back returns the round that puts back what the release ran with, and fulfils the surfaces that it needs.
// Of an optional one, it may have run with nothing. The round is nil unless this is a rollback.
func (r *Release) Back() *Round {
	if !r.returning && !r.RollingBack {
		return nil
	}
	var needed []string
	var timeout time.Duration
	for _, s := range r.surfaces {
		timeout = max(timeout, s.Timeout)
		if !s.Optional || !r.RollingBack {
			needed = append(needed, s.ID)
		}
	}
	round := r.For(needed...)
	round.timeout = timeout
	return round
}

// Last returns the round that follows the files. It is nil if the release declares what the one in place does.
func (r *Release) Last() *Round {
	sameDebs := maps.Equal(r.debs, r.was.Debs) && maps.Equal(r.builds, r.was.Builds)
	sameWants := maps.EqualFunc(r.declared, r.was.Declared, slices.Equal)
	declaresTheSame := !r.returning && sameDebs && sameWants
	if declaresTheSame && !r.needsMarks() && !r.sparedChanges() {
		return nil
	}
	return &Round{Release: r, last: true}
}

// Surfaces maps each package to the surfaces that name it: first those of this release, then those of the one in place.
func (r *Release) Surfaces() map[string][]string {
	surfaces := map[string][]string{}
	for _, declared := range []map[string][]string{r.declared, r.was.Declared} {
		for _, id := range slices.Sorted(maps.Keys(declared)) {
			for _, text := range declared[id] {
				name, _ := nameIn(text)
				surfaces[name] = append(surfaces[name], id)
			}
		}
	}
	return surfaces
}

// Drifted reports whether the release in place wanted of a package just what this one does.
func (r *Release) Drifted(name string) bool {
	if slices.ContainsFunc(r.raises(), func(w Want) bool { return w.Name == name }) {
		return r.Repairing
	}
	return r.wanted[name].repair
}

// IsOptional reports whether the release has a surface with that id, and can run without it.
func (r *Release) IsOptional(id string) bool {
	return slices.ContainsFunc(r.surfaces, func(s Surface) bool { return s.Optional && s.ID == id })
}

// SurfaceIDs returns the ids of the surfaces that were added.
func (r *Release) SurfaceIDs() []string { return slices.Sorted(maps.Keys(r.wants)) }
