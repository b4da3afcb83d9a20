package feed

import (
	"context"
	"fmt"

	"holdfast/internal/versions"
)

// dropOvertaken removes the earlier versions that are still pending, before this one changes the host.
// Afterwards a change to one of them would count as a rollback, which asks nobody.
func (g Gate) dropOvertaken(ctx context.Context) error {
	st := versions.On(g.Host).Read()
	if back, _ := st.WayBack(g.Version); back.Release() == "" {
		return nil // the host has no release to protect
	}
	for _, v := range st.Before(g.Version) {
		if !Pending(g.Host, v.Name) {
			continue
		}
		if err := g.drop(ctx, v.Name); err != nil {
			return fmt.Errorf("remove version %s, which was never applied: %w", v.Name, err)
		}
	}
	return nil
}

// drop removes a version. The feed may offer it again, unless an operator has delivered the one that overtook it.
func (g Gate) drop(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, convergeWait)
	defer cancel()
	unlock, err := lockTaken(ctx, g.Host)
	if err != nil {
		return err
	}
	defer unlock()
	if _, fromFeed := readOrigin(g.Host, g.Version); fromFeed {
		if err := forgetTaken(g.Host, name); err != nil {
			return err
		}
	}
	return versions.On(g.Host).Discard(ctx, name)
}
