// Package order puts the steps of a plan into rounds. It holds every rule about which
// kind of step goes before which. It reads nothing and changes nothing.
//
// Each step names the stage that it belongs to, what it needs and what it provides. It stays in its
// stage unless a step of an earlier stage needs it, or it asks to go before one. After every round but
// the last, the host is planned again, so that later steps meet it as that round left it.
// An undo takes the same steps backwards.
package order

import (
	"slices"

	"holdfast/internal/base/layout"
)

// Stage is where a step goes if no other step needs it sooner.
type Stage int

// The stages, in order. Files is the zero value. The stages from BeforeFiles on share the last round.
const (
	// Recovery undoes a change whose journal was lost.
	Recovery Stage = iota - 7
	// System has packages and accounts, and whatever else keeps its place among them in the manifest's order.
	System
	// AfterSystem has what needs packages and accounts, and must be there before any file is even staged or validated.
	AfterSystem
	// Directories has the directories that are declared, and clears the way for them.
	Directories
	// BeforeFiles has what needs the old files in place, such as a snapshot.
	BeforeFiles
	// Tidying removes the directories that holdfast made and no longer needs.
	Tidying
	// Parents makes a directory that no surface declares, just before the first step inside it.
	Parents
	// Files has files, links, tables and kernel settings.
	Files
	// AfterFiles has what needs the new files in place, such as a migration.
	AfterFiles
	// Drops has the packages and accounts that the release no longer declares.
	Drops
	// Last has what needs everything else in place, such as letting services start.
	Last
)

// Early reports whether the stage comes before the last round.
func (s Stage) Early() bool { return s < BeforeFiles }

// Sort is a sort of thing that one step needs and another provides.
type Sort int

// The sorts of things.
const (
	// Path is a path that the release no longer manages, as it was before holdfast.
	Path Sort = iota
	// Directory is a directory that is not there yet.
	Directory
	// User and Group are accounts.
	User
	Group
	// Packages is a run of dpkg, whose scripts may change anything.
	Packages
	// PackageSource is a file that says where packages come from, or which keys apt trusts.
	PackageSource
	// Guard is the means to put back a managed path that dpkg may write over.
	Guard
	// StoppedUsers means that the users of some data cannot start and, if the data is to change,
	// that it has its snapshot.
	StoppedUsers
)

// Thing is what a step needs or provides. A need with no Name is for all things of its sort.
type Thing struct {
	Sort Sort
	Name string
}

// Step is all that the order depends on.
type Step struct {
	Stage           Stage
	Needs, Provides []Thing
	// Before brings the step forward, to just before the first step of stage System that provides one of these sorts.
	Before []Sort
	// Path is the file, link or directory that the step changes, if it changes one.
	Path string
	// Dropped is set if no surface asks for the step.
	Dropped bool
	// RemovesDirectory is set if Path is a directory, and will not be one afterwards.
	RemovesDirectory bool
	// Numbered is set for an account whose number is declared.
	Numbered bool
	// BeginsRound has the steps before this one in its stage made first.
	BeginsRound bool
	// Idle steps change nothing. They are only shown.
	Idle bool
	// Postponed steps cannot be planned until an earlier round is made.
	Postponed bool
}

// changesSource reports whether the step changes where packages come from.
func (s Step) changesSource() bool {
	return s.Path != "" && layout.IsPackageSource(s.Path)
}

// provided returns what the step says that it provides, and what follows from its path.
func (s Step) provided() []Thing {
	things := slices.Clip(s.Provides)
	if s.changesSource() {
		things = append(things, Thing{PackageSource, s.Path})
	}
	if s.Path != "" && s.Dropped {
		things = append(things, Thing{Path, s.Path})
	}
	return things
}

// needed returns what the step says that it needs, and what follows from what it provides.
func (s Step) needed() []Thing {
	things := slices.Clip(s.Needs)
	if s.Gives(Packages) {
		things = append(things, Thing{Sort: PackageSource}, Thing{Sort: Guard})
	}
	// A package's scripts restart its service, and so may a change to an account.
	if s.Gives(Packages) || s.isAccount() {
		things = append(things, Thing{Sort: StoppedUsers})
	}
	return things
}

func (s Step) isAccount() bool { return s.Gives(User) || s.Gives(Group) }

// Gives reports whether the step provides anything of a sort.
func (s Step) Gives(sort Sort) bool {
	things := s.Provides
	if sort == PackageSource || sort == Path {
		things = s.provided()
	}
	return slices.ContainsFunc(things, func(t Thing) bool { return t.Sort == sort })
}

// Wants reports whether the step needs anything of a sort, and will be made.
func (s Step) Wants(sort Sort) bool {
	return !s.Idle && slices.ContainsFunc(s.needed(), func(t Thing) bool { return t.Sort == sort })
}
