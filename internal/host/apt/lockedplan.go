package apt

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// simulateLocked asks apt with the lock as its only source, so that a host needs no mirror. Where that is not
// enough, it adds the host's mirrors, with each package of the lock pinned to its locked version.
func (p *planner) simulateLocked(ctx context.Context, wants []Want) ([]Move, error) {
	if err := CheckLock(p.lock.Lock); err != nil && !p.RollingBack {
		return nil, err
	}
	dir, remove, err := durable.Scratch()
	if err != nil {
		return nil, err
	}
	defer remove()
	list, pins := p.lockForApt()
	hostsPins, err := readText("/etc/apt/preferences")
	if err != nil {
		return nil, err
	}
	for name, text := range map[string]string{"Packages": list, "preferences": pins + hostsPins} {
		if err := durable.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	withLock := []string{"--with-source", filepath.Join(dir, "Packages")}
	moves, err := p.simulateWith(ctx, slices.Concat(noSources(), withLock), wants)
	if err == nil && !slices.ContainsFunc(moves, p.removesUnlocked) {
		return moves, nil
	}
	if err != nil && !errors.Is(err, errUnresolved) {
		return nil, err
	}
	pinned := options("Dir::Etc::Preferences=" + filepath.Join(dir, "preferences"))
	return p.simulateWith(ctx, slices.Concat(pinned, withLock), wants)
}

// lockForApt returns the lock as a list of packages and as pins, without the versions that this host cannot take.
func (p *planner) lockForApt() (list, pins string) {
	var listed, pinned strings.Builder
	staying := p.staying()
	for _, one := range p.lock.Packages {
		if _, stays := staying[one.Name]; stays {
			continue
		}
		listed.WriteString(one.Entry(one.InFeed()))
		// From 1000 on, apt would downgrade.
		fmt.Fprintf(&pinned, "Package: %s\nPin: version %s\nPin-Priority: 999\n\n", one.Name, one.Version)
	}
	for _, one := range p.lock.Older {
		listed.WriteString(one.Entry(one.InFeed()))
	}
	return listed.String(), pinned.String()
}

// removesUnlocked reports whether a move removes a package that a mirror may have a fitting version of.
func (p *planner) removesUnlocked(m Move) bool {
	return m.New.Version == "" && !p.wanted[m.Name].Absent && p.lock.byName[m.Name] == nil
}

// ifUnlocked explains why apt would remove a package, if the lock may be the cause. Newer lists may then mend it.
func (p *planner) ifUnlocked(name string, err error) error {
	if p.lock == nil || p.lock.byName[name] != nil {
		return err
	}
	err = report.Reword(errors.Join(err, errUnresolved), err.Error()+" and holdfast lock --installed was not given")
	return report.Hint(err, "to lock it too, add %s to the file for: holdfast lock --installed", name)
}

// beforeRaises returns the wants without the raises, if the manifest has an exact version that the lock does not
// describe. Once that is installed, the next plan knows which packages are tied to it. Otherwise it returns nil.
func (p *planner) beforeRaises(wants []Want) []Want {
	others := slices.DeleteFunc(slices.Clone(wants), func(w Want) bool { return w.raises })
	isUnknown := func(w Want) bool { return w.Version != "" && p.lock.file(w.Name, w.Version) == nil }
	if len(others) == len(wants) || !slices.ContainsFunc(others, isUnknown) {
		return nil
	}
	return others
}

// hostAgainstLock returns the host's fault if a package cannot be installed for what was done on the host.
func (p *planner) hostAgainstLock(wants []Want) error {
	if p.lock == nil {
		return nil
	}
	for _, w := range wants {
		s, stays := p.staying()[w.Name]
		if !stays || s.why != isTied || s.causeWhy == isPinned {
			continue
		}
		state := "newer than the lock"
		next := "publish a renewed lock, or give this host a mirror"
		if s.causeWhy == isHeld {
			state = "on hold"
			next = "release it with: apt-mark unhold " + s.cause
		}
		const format = "%w: the locked version of %s does not go with %s, which is %s on this host"
		return report.Hint(fmt.Errorf(format, errUnresolved, w.Name, s.cause, state), "%s", next)
	}
	return nil
}
