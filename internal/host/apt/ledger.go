package apt

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/stored"
)

// ledger is what holdfast remembers of packages from one converge to the next.
// Fields are only ever added, because the program of an earlier version reads it in a rollback.
type ledger struct {
	// Ours names the packages that holdfast installed.
	Ours []string `json:"ours,omitempty"`
	// Virtual holds the wanted names that turned out to be no package of their own.
	Virtual []string `json:"virtual,omitempty"`
	// Declared holds the wants of each surface of the release that is in place.
	Declared map[string][]string `json:"declared,omitempty"`
	// Debs holds NAME=VERSION for each .deb of that release, by what Identify returns for it.
	Debs map[string]string `json:"debs,omitempty"`
	// Builds identifies the same files by NAME=VERSION.
	Builds map[string]debBuild `json:"builds,omitempty"`
	// Marked names the packages that were marked as automatic until a release declared them.
	Marked []string `json:"marked,omitempty"`
	// Spared names the packages that are to go as soon as they may.
	Spared   []string   `json:"spared,omitempty"`
	Releases []rollback `json:"releases,omitempty"`
}

// fulfils reports whether the host is as a want says.
func (l ledger) fulfils(s *database, w Want) bool {
	r := s.packages[w.Name]
	if w.raises {
		return r.installed() == "" || compareVersions(r.installed(), w.Version) >= 0
	}
	if r.installed() != "" || w.Absent || w.Version != "" {
		return w.allows(r.installed()) && !r.broken()
	}
	// Many real packages are also provided by others, so a provider counts only once apt has
	// found the name to be virtual.
	return slices.Contains(l.Virtual, w.Name) && len(s.graph().providers[baseName(w.Name)]) > 0
}

// rollback leads to the packages that an earlier release ran with.
type rollback struct {
	Dir string `json:"dir"`
	// Manifest is a hash, which tells the release from a later one in the same directory.
	Manifest string `json:"manifest"`
	// Moves go from what holdfast last set to what the release ran with.
	Moves []Move `json:"moves"`
	// Footprint names the record of what else the runs of dpkg have changed since.
	Footprint string `json:"footprint,omitempty"`
}

// footprintsIn returns the name of each footprint in a ledger's text, by the directory of its release.
func footprintsIn(text string) map[string]string {
	var l ledger
	_ = json.Unmarshal([]byte(text), &l) // a damaged ledger names none, and is reported when it is read
	names := map[string]string{}
	for _, back := range l.Releases {
		if back.Footprint != "" {
			names[back.Dir] = back.Footprint
		}
	}
	return names
}

// manifestOf returns the hash of a release's manifest, or "" if the release is gone.
func manifestOf(dir string) (string, error) {
	text, err := readText(filepath.Join(dir, "manifest.yaml"))
	if text == "" {
		return "", err
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(text))), nil
}

func (h *Host) ledgerPath() string { return filepath.Join(h.Store, "ledger.json") }

// InUse reports whether holdfast has anything to remember about this host's packages.
func (h *Host) InUse() bool { return durable.Present(h.ledgerPath()) }

// readLedger returns the ledger and its text.
func (h *Host) readLedger() (l ledger, text string, err error) {
	text, err = readText(h.ledgerPath())
	if text == "" {
		return l, "", err
	}
	if err := json.Unmarshal([]byte(text), &l); err != nil {
		// Refusing to go on would strand the host.
		const damaged = "%s is damaged, so a rollback will not put back earlier packages, and dropped ones will stay"
		h.Note(report.Warnf("packages-ledger", damaged, h.ledgerPath()))
		return ledger{}, text, nil
	}
	return l, text, nil
}

func (h *Host) writeLedger(text string) error {
	if now, err := readText(h.ledgerPath()); err == nil && now == text {
		return nil
	}
	if text == "" {
		return durable.Delete(h.ledgerPath())
	}
	if err := durable.MkdirAll(h.Store, 0o755); err != nil {
		return err
	}
	return durable.WriteFile(h.ledgerPath(), []byte(text), 0o600)
}

// textAfter returns the ledger's text, with what a later program has put into the old one.
func (l ledger) textAfter(old string) string {
	data, _ := json.Marshal(l) // it holds only strings, numbers and lists
	data = stored.KeepUnknown[ledger]([]byte(old), data, "dir", "name")
	if string(data) == "{}" {
		return ""
	}
	return string(data) + "\n"
}

// rollbackTo returns the rollback to what a release ran with.
// It has no moves if no package has changed since the release ran here.
func (l ledger) rollbackTo(dir string) (rollback, error) {
	for _, back := range l.Releases {
		if back.Dir != dir {
			continue
		}
		if manifest, err := manifestOf(dir); manifest != back.Manifest {
			return rollback{}, err
		}
		return back, nil
	}
	return rollback{}, nil
}

// after returns the ledger as it is once the moves are made in a round.
// A repair adds no package to a rollback, since what it found was not what any release ran with.
func (l ledger) after(r *Round, c *Change, repair bool) (ledger, error) {
	moves := slices.Concat(c.Moves, c.Shared)
	next := ledger{Virtual: l.Virtual, Declared: l.Declared, Debs: l.Debs, Builds: l.Builds, Marked: l.Marked}
	next.Spared = l.Spared
	next.Ours = slices.DeleteFunc(slices.Clone(l.Ours), func(name string) bool { return indexOf(moves, name) >= 0 })
	for _, m := range moves {
		if m.New.Ours {
			next.Ours = append(next.Ours, m.Name)
		}
	}
	slices.Sort(next.Ours)

	dirs := append([]string{r.dir}, r.earlier...)
	slices.Sort(dirs)
	hasRun := runsDpkg(c.Moves) || c.finishesRollbackTo(r.dir)
	for _, dir := range slices.Compact(dirs) {
		back, err := l.rollbackTo(dir)
		if err != nil {
			return next, err
		}
		back.Dir = dir
		if back.Manifest, err = manifestOf(dir); err != nil {
			return next, err
		}
		if dir != r.dir {
			back.Moves = extended(back.Moves, moves, repair)
		} else if r.last {
			back.Moves = nil
		}
		// The change's own rollback gets no footprint that it lacks: that would lead from the old packages to the new.
		if hasRun && !repair && (dir != r.dir || back.Footprint != "") {
			back.Footprint = shortHash(c.ID, dir)
		}
		if back.Manifest != "" && len(back.Moves) > 0 {
			next.Releases = append(next.Releases, back)
		}
	}
	return next, nil
}

// extended returns the moves of a rollback that also undoes the moves, or only those of packages that it already has.
func extended(back, moves []Move, onlyKnown bool) []Move {
	back = slices.Clone(back)
	for _, m := range moves {
		if i := indexOf(back, m.Name); i >= 0 {
			back[i].Old = m.New
		} else if !onlyKnown {
			back = slices.Insert(back, 0, m.reversed())
		}
	}
	return slices.DeleteFunc(back, func(m Move) bool {
		// A package that came and went has still left its conffiles.
		leftSomething := m.New.Unknown && !m.Old.Unknown
		return m.Old.Version == "" && m.New.Version == "" && !leftSomething
	})
}
