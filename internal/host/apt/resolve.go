package apt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
)

// errUnresolved marks a failure that newer lists of packages might mend.
var errUnresolved = archive.ErrUnresolved

var errHeld = errors.New("is on hold on this host")

// simulation returns the command that asks apt what `apt-get install ARGS` would do.
func simulation(flags, args []string) proc.Command {
	action := []string{
		"--simulate", "--allow-downgrades", "--allow-change-held-packages", "--allow-remove-essential", "install", "--",
	}
	return aptGet(queryTimeout, flags, options("Dir::Log::Planner="), action, args)
}

// simulate runs that command. The moves have only a name, a new version and its architecture.
func (s *database) simulate(ctx context.Context, flags, args []string) ([]Move, error) {
	plan, err := archive.SimulateOnce(ctx, simulation(flags, args))
	return s.movesOf(plan), err
}

// simulatePinning is simulate, which also gives apt the exact versions that it misses.
func (s *database) simulatePinning(ctx context.Context, flags, args []string) ([]Move, error) {
	plan, err := archive.Simulate(ctx, args, func(args []string) proc.Command { return simulation(flags, args) })
	return s.movesOf(plan), err
}

func (s *database) movesOf(plan []archive.Step) (moves []Move) {
	for _, step := range plan {
		m := Move{Name: s.canonical(step.Name), New: State{Version: step.Version, Arch: step.Arch}}
		// To break a loop of conflicts, apt may remove a package and then install it again.
		if i := indexOf(moves, m.Name); i >= 0 {
			moves[i] = m
		} else {
			moves = append(moves, m)
		}
	}
	return moves
}

// argument spells a want for apt-get install.
func (s *database) argument(w Want, spelled spellings) string {
	switch {
	case w.Absent:
		return s.qualified(w.Name) + "-"
	case w.file != "":
		return w.file
	case w.Version != "":
		return s.qualified(w.Name) + "=" + spelled.forApt(w.Name, w.Version)
	}
	return s.qualified(w.Name)
}

// answer is what apt has said that it would do, on a host with one status file.
type answer struct {
	status string
	moves  []Move
	err    error
}

// simulateWants asks apt how it would fulfil the wants. A preview and a fetch ask the same,
// so an answer stands until a package changes or the lists are refreshed.
func (p *planner) simulateWants(ctx context.Context, wants []Want) ([]Move, error) {
	question := fmt.Sprintf("%#v %t", wants, p.back != nil)
	if known, asked := p.answers[question]; asked && known.status == p.status.text && !p.status.interrupted {
		return slices.Clone(known.moves), known.err
	}
	moves, err := p.askApt(ctx, wants)
	// A file may come into the cache at any moment.
	needsFile := slices.ContainsFunc(wants, func(w Want) bool { return w.file != "" })
	isAnswer := err == nil || (errors.Is(err, errUnresolved) && !needsFile)
	if isAnswer && !p.status.interrupted {
		p.answers[question] = answer{p.status.text, slices.Clone(moves), err}
	}
	return moves, err
}

func (p *planner) askApt(ctx context.Context, wants []Want) ([]Move, error) {
	needsMirror := slices.ContainsFunc(wants, Want.needsMirror)
	switch {
	case !needsMirror && p.back != nil:
		return p.simulateWith(ctx, noSources(), wants)
	case p.lock != nil:
		return p.simulateLocked(ctx, wants)
	}
	return p.simulateWith(ctx, nil, wants)
}

// simulateWith is simulateWants with some flags for apt.
func (p *planner) simulateWith(ctx context.Context, flags []string, wants []Want) ([]Move, error) {
	var args []string
	var exact []string
	for _, w := range wants {
		if w.Version != "" && w.file == "" && p.lock.file(w.Name, w.Version) == nil {
			exact = append(exact, w.Name)
		}
	}
	spelled := spellingsOf(ctx, exact)
	for _, w := range wants {
		args = append(args, p.status.argument(w, spelled))
	}
	moves, err := p.status.simulatePinning(ctx, flags, args)
	if errors.Is(err, errUnresolved) {
		// If it works without the host's holds, then one of them is in the way.
		if unheld, again := p.status.simulate(ctx, append(flags, "--ignore-hold"), args); again == nil {
			return unheld, nil
		}
	}
	return moves, err
}

// resolve returns the moves that fulfil the wants, or says why the release may not have them.
func (p *planner) resolve(ctx context.Context, wants []Want) ([]Move, error) {
	moves, err := p.simulateWants(ctx, wants)
	if err != nil {
		return nil, err
	}
	// apt does not know what else the release wants. Where it went against that, tell it, and let it find another way.
	if crossed := p.crossed(moves, wants); len(crossed) > 0 {
		other, err := p.resolve(ctx, slices.Concat(wants, crossed))
		if err != nil {
			err = fmt.Errorf("the release also declares %s, and %w", crossed[0].Name, err)
		}
		return other, err
	}
	for _, w := range wants {
		i := indexOf(moves, w.Name)
		r := p.status.packages[w.Name]
		if i >= 0 {
			moves[i].file = w.file
		} else if !w.Absent && r.broken() {
			moves = append(moves, Move{Name: w.Name, New: State{Version: r.version, Arch: r.arch}, file: w.file})
		}
	}
	return moves, p.permit(moves, wants)
}

// crossed returns the release's wants that the moves go against, and that apt was not told of.
func (p *planner) crossed(moves []Move, told []Want) (crossed []Want) {
	for _, m := range moves {
		w, declared := p.wanted[m.Name]
		wasTold := slices.ContainsFunc(told, func(t Want) bool { return t.Name == w.Name })
		if declared && !w.allows(m.New.Version) && !wasTold {
			crossed = append(crossed, w)
		}
	}
	return crossed
}

// permit refuses moves that go beyond what the release declares.
func (p *planner) permit(moves []Move, wants []Want) error {
	for _, m := range moves {
		r := p.status.packages[m.Name]
		w, declared := p.wanted[m.Name]
		undoes := indexOf(p.back, m.Name) >= 0
		switch {
		case baseName(m.Name) == own:
			return report.BlameRelease(errors.New("apt would change holdfast's own package, which no release may do"))
		case declared && !w.allows(m.New.Version):
			return report.BlameRelease(fmt.Errorf("apt would not leave %s as the release declares it", m.Name))
		case m.New.Version == "" && !undoes && r.indispensable():
			return report.BlameRelease(fmt.Errorf("apt would remove %s, which the system cannot do without", m.Name))
		case m.New.Version == "" && !declared && !undoes && !slices.Contains(p.ledger.Ours, m.Name):
			err := fmt.Errorf("apt would remove %s, which the release does not name", m.Name)
			const hint = "if that is intended, add %s to the surface's `remove`"
			return report.BlameRelease(report.Hint(p.ifUnlocked(m.Name, err), hint, m.Name))
		case m.New.Version == "" && !undoes && p.spares(m.Name):
			err := fmt.Errorf("apt would remove %s, whose kernel runs or is the one to fall back to", m.Name)
			return report.Hint(err, "first deliver a release that boots another kernel")
		case r.selection == "hold":
			err := fmt.Errorf("%s has to change, and %w", m.Name, errHeld)
			return report.Hint(err, "release it with: apt-mark unhold %s", m.Name)
		}
	}
	for _, w := range wants {
		if indexOf(moves, w.Name) < 0 && (w.Version != "" || w.Absent) && !w.allows(p.status.version(w.Name)) {
			return report.BlameRelease(fmt.Errorf("%w: it has no package %s", errUnresolved, w))
		}
	}
	return nil
}
