package state

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/layout"
)

// Declared is what the releases on a host say of its paths and accounts.
type Declared interface {
	// Manages reports whether a surface sets the path.
	Manages(path string) bool
	// LeavesToHost reports whether a surface only makes the path, which from then on is the host's or a service's.
	// writable says that a service is meant to change it.
	LeavesToHost(path string) (left, writable bool)
	// HasSecret reports whether the path is that of a secret surface.
	HasSecret(path string) bool
	// HasUser reports whether a surface declares the user.
	HasUser(name string) bool
}

// Question says why two states are compared.
type Question int

// The questions.
const (
	// Same asks whether an upgraded host equals a fresh one.
	Same Question = iota
	// Restored asks whether a host is as it was before a release that was rolled back.
	Restored
	// Unchanged asks whether a host is as it was before a converge.
	Unchanged
	// StillRuns asks whether all that ran before a reboot runs after it.
	StillRuns
)

// Comparison holds how one state differs from the one that it should equal.
type Comparison struct {
	question           Question
	want, got, earlier *State
	declared           Declared
	// all is whatever differs, and counted is the part of it that matters.
	all, counted []Key
	// dropped is set if the upgrade has left a package behind or removed one.
	dropped bool
	// otherLine gives, for a text that varies between hosts, the first line in which it differs beyond that.
	otherLine map[Key]int
}

// Compare compares got with want. earlier is the upgraded host before its upgrade, and is needed only for Same.
func Compare(question Question, want, got, earlier *State, declared Declared) *Comparison {
	c := &Comparison{question: question, want: want, got: got, earlier: earlier, declared: declared}
	c.all = differing(want, got)
	c.otherLine = map[Key]int{}
	if earlier != nil {
		for key := range earlier.items {
			c.dropped = c.dropped || (key.Sort == Package && !want.get(key).Exists)
		}
	}
	c.counted = slices.DeleteFunc(slices.Clone(c.all), func(key Key) bool { return !c.counts(key) })
	c.dropHolders()
	return c
}

func (c *Comparison) counts(key Key) bool {
	want := c.want.get(key)
	got := c.got.get(key)
	isRunning := slices.Contains([]Sort{Unit, Container, Daemon, Firewall}, key.Sort)
	switch {
	case c.question == StillRuns:
		return (isRunning || key.Sort == Oneshot) && want.Exists
	case key.Sort == Oneshot:
		return false // whether it has run depends on when the host last booted
	case c.question == Same && c.got.seeded[key]:
		return false
	case key.Sort == Path:
		return c.pathCounts(key, want, got)
	case want.Exists:
		return true
	}
	return !c.isKept(key, got)
}

// isKept reports whether holdfast leaves something on purpose that only the later state has.
func (c *Comparison) isKept(key Key, got Item) bool {
	if c.byRelease(c.got, key) {
		return false
	}
	switch key.Sort {
	case Package:
		// A dependency that only an earlier version needed stays after an upgrade.
		return c.question == Same && c.got.automatic[key.Name]
	case User:
		// An account's number is never freed. holdfast expires a user of its own, and keeps a package's as it is.
		return strings.HasSuffix(got.Value, expired) || !c.declared.HasUser(key.Name)
	case Container:
		// A Compose file that belongs to the host stays, and so does its stack.
		left, _ := c.declared.LeavesToHost(got.ComposeFile)
		return left && !c.want.get(Key{Path, got.ComposeFile}).Exists
	case Group:
		return true
	case Membership:
		user, _, _ := strings.Cut(key.Name, ":")
		return c.got.makers[key].Role == ByPackages || !c.want.get(Key{User, user}).Exists
	case Password:
		return !c.want.get(Key{User, key.Name}).Exists
	default:
		return false
	}
}

// byRelease reports whether one of the release's own commands has given a thing its state.
func (c *Comparison) byRelease(s *State, key Key) bool {
	role := s.makers[key].Role
	return role == ByCommand || role == ByMigration
}

func (c *Comparison) pathCounts(key Key, want, got Item) bool {
	path := key.Name
	left, writable := c.declared.LeavesToHost(path)
	extra := !want.Exists
	switch {
	case want.Unread || got.Unread:
		return false
	case (left && extra) || (writable && got.Exists):
		return false
	case c.question == Same && extra && c.declared.HasSecret(path):
		return false // a dropped secret surface keeps its file
	case c.declared.Manages(path):
		return true
	case mayBeData(path):
		return c.isCommandsWork(key, want, got)
	}
	return !c.isPackagesWork(key, want, got)
}

// mayBeData reports whether a path is where services and packages keep their data, which holdfast never takes back.
func mayBeData(path string) bool {
	within := func(dir string) bool { return layout.Within(path, dir) }
	dirs := []string{"/var", "/srv", "/home", "/root"}
	return slices.ContainsFunc(dirs, within) && !within("/var/spool/cron/crontabs")
}

// isCommandsWork reports whether a difference among the data is the work of an action or a prepare command.
func (c *Comparison) isCommandsWork(key Key, want, got Item) bool {
	if c.got.makers[key].Role != ByCommand {
		return !got.Exists && c.want.makers[key].Role == ByCommand && !mayBeServices(c.want, key)
	}
	if !want.Exists || !got.Exists {
		return !mayBeServices(c.want, key) && !mayBeServices(c.got, key)
	}
	return want.Owner != got.Owner || want.Mode != got.Mode || !mayBeServices(c.got, key)
}

// mayBeServices reports whether a path that changed during a command may be the work of a service
// which that command has spoken to, as a database's files are.
func mayBeServices(s *State, key Key) bool {
	dir := s.get(Key{Path, filepath.Dir(key.Name)})
	onlyRootWrites := dir.UID == 0 && dir.Mode&0o022 == 0
	return s.get(key).UID != 0 && !onlyRootWrites && filepath.Base(filepath.Dir(key.Name)) != ".ssh"
}

// isPackagesWork reports whether a path differs only because the packages do, or did.
func (c *Comparison) isPackagesWork(key Key, want, got Item) bool {
	if c.byRelease(c.got, key) || c.byRelease(c.want, key) {
		return false
	}
	shippers := []string{c.want.shippedBy[key.Name], c.got.shippedBy[key.Name]}
	for _, name := range shippers {
		pkg := Key{Package, name}
		if !c.want.get(pkg).equal(c.got.get(pkg)) {
			return true // the package is named instead
		}
	}
	shipped := shippers[0] != "" || shippers[1] != ""
	if c.question != Same {
		// What scripts make outside these two directories may be data, so a rollback leaves it.
		goesBack := shipped || layout.Within(key.Name, "/etc") || layout.Within(key.Name, "/usr")
		return !goesBack && c.got.makers[key].Role == ByPackages
	}
	// A package that a release drops is removed and not purged, so what it has configured stays.
	if shipped {
		return !c.got.get(Key{Package, shippers[1]}).Exists && !want.Exists
	}
	if c.got.makers[key].Role != ByPackages {
		return !want.Exists && c.servesDroppedPackage(key.Name, got)
	}
	// Scripts add their lines to a shared file in the order in which the packages came.
	reordered := want.Mode == got.Mode && want.Text != "" && slices.Equal(sortedLines(want.Text), sortedLines(got.Text))
	return reordered || (c.dropped && got.Exists && c.want.makers[key].Role != ByPackages)
}

// servesDroppedPackage reports whether a path is in a dropped package's directory, or links to one of its files.
// That is all there is to go by if the earlier release's program does not say when dpkg runs.
func (c *Comparison) servesDroppedPackage(path string, item Item) bool {
	wasDropped := func(path string) bool {
		name := c.earlier.shippedBy[path]
		return name != "" && !c.want.get(Key{Package, name}).Exists && !c.want.get(Key{Path, path}).Exists
	}
	if item.Mode&fs.ModeSymlink != 0 {
		target := item.Value
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		if wasDropped(target) {
			return true
		}
	}
	return wasDropped(filepath.Dir(path))
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

// dropHolders takes out each directory that only one state has and that holds something.
// What it holds is either named itself, or is the reason that the directory stays.
func (c *Comparison) dropHolders() {
	holders := map[string]bool{}
	for _, key := range c.all {
		if key.Sort == Path {
			holders[filepath.Dir(key.Name)] = true
		}
	}
	c.counted = slices.DeleteFunc(c.counted, func(key Key) bool {
		return key.Sort == Path && holders[key.Name] && c.isOneSided(key)
	})
}

func (c *Comparison) isOneSided(key Key) bool { return c.want.get(key).Exists != c.got.get(key).Exists }
