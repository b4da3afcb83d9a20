package order

import (
	"cmp"
	"path/filepath"
	"slices"
)

// Round is the steps that are committed together.
type Round struct {
	// Steps holds indexes into the plan's steps, in order.
	Steps []int
	// BeforeFetching is set if the round comes before anything is fetched for the packages.
	BeforeFetching bool
}

// Order is a plan's steps in the order in which they are made.
type Order struct {
	// Rounds ends with the round of the files, even if that has no steps.
	Rounds []Round
	// Covered lists the steps that are only to be shown, because they are inside a directory that goes as a whole.
	Covered []int
}

// phase is a run of rounds.
type phase int

const (
	recovering phase = iota
	sourcing
	installing
	afterInstalling
	makingDirectories
	finishing
)

// The ranks within a round of installing. In an undo, the users of data are therefore the last to be let go.
const (
	stopping = iota
	guarding
	givingBack
	beforeAccounts
	numberedGroups
	otherGroups
	numberedUsers
	otherUsers
	otherSystem
	packages
)

// place is where one step goes. Steps with the same phase, round and turn are committed together.
type place struct {
	phase phase
	round int
	// turn is below 0 for a directory that is made ahead of a round.
	turn int
	rank int
	// tie orders the steps of one rank.
	tie int
}

func (p place) compare(other place) int {
	return cmp.Or(
		cmp.Compare(p.phase, other.phase),
		cmp.Compare(p.round, other.round),
		cmp.Compare(p.turn, other.turn),
		cmp.Compare(p.rank, other.rank),
		cmp.Compare(p.tie, other.tie),
	)
}

// advance moves a step to another place, if that is sooner.
func (p *place) advance(to place) {
	if to.compare(*p) < 0 {
		*p = to
	}
}

// waiting is the place of an early step that has to wait for a later plan.
func waiting() place { return place{phase: finishing, rank: int(BeforeFiles)} }

// Rounds orders the steps of a plan, which come in the manifest's order.
func Rounds(steps []Step) Order {
	places := byStage(steps)
	splitSystem(steps, places)
	bringForward(steps, places)
	goBefore(steps, places)
	outsideIn(steps, places)
	directoriesFirst(steps, places)
	covered := coverDropped(steps, places)

	sorted := make([]int, len(steps))
	for i := range sorted {
		sorted[i] = i
	}
	slices.SortStableFunc(sorted, func(a, b int) int { return places[a].compare(places[b]) })
	sorted = parentsFirst(steps, places, sorted)
	return Order{Rounds: cut(sorted, places), Covered: covered}
}

// byStage gives each step the place of its own stage.
func byStage(steps []Step) []place {
	places := make([]place, len(steps))
	for i, s := range steps {
		switch {
		case s.Postponed && s.Stage.Early():
			places[i] = waiting()
		case s.Stage == Recovery:
			places[i] = place{phase: recovering}
		case s.Stage == System:
			places[i] = place{phase: installing, rank: systemRank(s)}
		case s.Stage == AfterSystem:
			places[i] = place{phase: afterInstalling}
		case s.Stage == Directories:
			places[i] = place{phase: makingDirectories}
		case s.Stage == Tidying:
			// Directories are removed in reverse, once the change stands, so the deepest come last here.
			places[i] = place{phase: finishing, rank: int(Tidying), tie: len(s.Path)}
		case s.Stage == Drops:
			// Dropping is installing backwards: a package's scripts may need its account, and a user its group.
			places[i] = place{phase: finishing, rank: int(Drops), tie: -systemRank(s)}
		default:
			places[i] = place{phase: finishing, rank: int(s.Stage)}
		}
	}
	return places
}

// systemRank has a group made before its users, and a declared number taken before a tool picks a free one.
func systemRank(s Step) int {
	switch {
	case s.Gives(Packages):
		return packages
	case s.Gives(User) && s.Numbered:
		return numberedUsers
	case s.Gives(User):
		return otherUsers
	case s.Gives(Group) && s.Numbered:
		return numberedGroups
	case s.Gives(Group):
		return otherGroups
	}
	return otherSystem
}

// splitSystem numbers the rounds of packages and accounts. Packages that follow each other are one run of
// apt, which ends its round: its scripts may make the very account that comes next.
func splitSystem(steps []Step, places []place) {
	round := 0
	begun := false
	afterPackages := false
	// afterOther follows a step that is neither packages nor an account. Within one round, accounts would overtake it.
	afterOther := false
	for i, s := range steps {
		if s.Stage != System {
			continue
		}
		standsBetween := afterPackages && !s.Gives(Packages)
		overtakes := afterOther && s.isAccount()
		if standsBetween || overtakes || (s.BeginsRound && begun) {
			round++
		}
		afterOther = systemRank(s) == otherSystem
		begun = true
		afterPackages = s.Gives(Packages)
		if !s.Postponed {
			places[i].round = round
		}
	}
}

// bringForward moves what packages and accounts need to a place before them.
func bringForward(steps []Step, places []place) {
	needed := firstNeeded(steps, places)
	for i, s := range steps {
		if s.Postponed || len(needed) == 0 {
			continue
		}
		for _, thing := range s.provided() {
			round, ok := needed[thing]
			if !ok {
				round, ok = needed[Thing{Sort: thing.Sort}]
			}
			if ok {
				places[i].advance(placeBefore(s, thing.Sort, round))
			}
		}
	}
}

// firstNeeded returns the first round of installing in which each thing is needed.
func firstNeeded(steps []Step, places []place) map[Thing]int {
	needed := map[Thing]int{}
	for i, s := range steps {
		if places[i].phase != installing || s.Idle {
			continue
		}
		for _, thing := range s.needed() {
			if _, earlier := needed[thing]; !earlier {
				needed[thing] = places[i].round
			}
		}
	}
	return needed
}

// placeBefore returns the place of a step that provides a sort of thing to a round of installing.
func placeBefore(s Step, sort Sort, round int) place {
	switch sort {
	case PackageSource:
		// apt can work nothing out until its sources are in place, so they get rounds of their own.
		return place{phase: sourcing}
	case StoppedUsers:
		// A package's script may convert the data, or start a new program on the old.
		return place{phase: installing, round: round, rank: stopping}
	case Guard:
		return place{phase: installing, round: round, rank: guarding}
	case Path:
		// What holdfast saved belongs to the installed package, so dpkg must be able to replace or remove it.
		return place{phase: installing, round: round, rank: givingBack}
	}
	return place{phase: installing, round: round, rank: systemRank(s)}
}

// goBefore moves each step that asks for it to a place before packages or accounts.
func goBefore(steps []Step, places []place) {
	first := map[Sort]place{}
	for i, s := range steps {
		if places[i].phase != installing || s.Idle {
			continue
		}
		for _, thing := range s.Provides {
			if at, found := first[thing.Sort]; !found || places[i].compare(at) < 0 {
				first[thing.Sort] = places[i]
			}
		}
	}
	for i, s := range steps {
		for _, sort := range s.Before {
			at, found := first[sort]
			if !found || s.Postponed {
				continue
			}
			rank := beforeAccounts
			if sort == Packages {
				rank = otherSystem
			}
			places[i].advance(place{phase: installing, round: at.round, rank: rank})
		}
	}
}

// comingDirectories returns the steps that make declared directories, by their paths.
func comingDirectories(steps []Step) map[string]int {
	coming := map[string]int{}
	for i, s := range steps {
		if s.Stage == Directories && s.Gives(Directory) {
			coming[s.Path] = i
		}
	}
	return coming
}

// directoriesFirst has a declared directory made ahead of an earlier step inside it. If the directory
// has to wait, as for its owner, the step waits too.
func directoriesFirst(steps []Step, places []place) {
	coming := comingDirectories(steps)
	isPostponed := func(dir string) bool {
		maker, found := coming[dir]
		return found && steps[maker].Postponed
	}
	for i, s := range steps {
		at := places[i]
		if s.Idle || s.Stage == Directories || (at.phase != installing && at.phase != afterInstalling) {
			continue
		}
		dirs := above(s.Path)
		if slices.ContainsFunc(dirs, isPostponed) {
			places[i] = waiting()
			continue
		}
		for depth, dir := range dirs {
			if maker, found := coming[dir]; found {
				places[maker].advance(place{phase: at.phase, round: at.round, turn: depth - len(dirs)})
			}
		}
	}
}

// outsideIn gives a path one round more for each new directory above it, since it can be
// staged only once those are there.
func outsideIn(steps []Step, places []place) {
	coming := comingDirectories(steps)
	for i, s := range steps {
		if places[i].phase != sourcing && places[i].phase != makingDirectories {
			continue
		}
		for _, dir := range above(s.Path) {
			if _, found := coming[dir]; found {
				places[i].round++
			}
		}
	}
}

// coverDropped has what is dropped from a directory go with that directory, and returns those steps.
func coverDropped(steps []Step, places []place) (covered []int) {
	removers := map[string]int{}
	for i, s := range steps {
		if s.RemovesDirectory {
			removers[s.Path] = i
		}
	}
	for i, s := range steps {
		if !s.Dropped || len(removers) == 0 {
			continue
		}
		for _, dir := range above(s.Path) {
			if remover, ok := removers[dir]; ok {
				places[i] = places[remover]
				covered = append(covered, i)
				break
			}
		}
	}
	return covered
}

// parentsFirst moves each parent to just before the first step inside it, and into that step's round.
func parentsFirst(steps []Step, places []place, sorted []int) []int {
	parents := map[string]int{}
	for i, s := range steps {
		if s.Stage == Parents {
			parents[s.Path] = i
		}
	}
	if len(parents) == 0 {
		return sorted
	}
	moved := make([]int, 0, len(sorted))
	for _, i := range sorted {
		if steps[i].Stage == Parents {
			continue
		}
		for _, dir := range above(steps[i].Path) {
			if parent, waiting := parents[dir]; waiting && !steps[i].Idle {
				places[parent] = places[i]
				moved = append(moved, parent)
				delete(parents, dir)
			}
		}
		moved = append(moved, i)
	}
	return moved
}

// cut divides the sorted steps into their rounds.
func cut(sorted []int, places []place) []Round {
	var rounds []Round
	var current place
	for _, i := range sorted {
		at := place{phase: places[i].phase, round: places[i].round, turn: places[i].turn}
		if len(rounds) == 0 || at != current {
			rounds = append(rounds, Round{BeforeFetching: at.phase < installing})
			current = at
		}
		last := &rounds[len(rounds)-1]
		last.Steps = append(last.Steps, i)
	}
	if current.phase != finishing {
		rounds = append(rounds, Round{})
	}
	return rounds
}

// above returns the directories above a path, outermost first, and without the root.
func above(path string) (dirs []string) {
	for dir := filepath.Dir(path); len(dir) > 1; dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	slices.Reverse(dirs)
	return dirs
}
