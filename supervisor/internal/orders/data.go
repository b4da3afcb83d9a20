package orders

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/versions"
	"holdfast/reconcile"
)

// removeLimit allows for the command's wait for a converge, and for a large copy.
const removeLimit = 2 * time.Hour

// chooseCopy gives the snapshot its number. No number is used twice, so a second try cannot meet another copy.
func (j *job) chooseCopy() error {
	d, err := j.FindData(j.order.Data)
	if err != nil {
		return err
	}
	c, err := d.Choose(j.order.Copy, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", d.ID, err)
	}
	j.target = target{Out: d.Out, Copy: c.Number}
	for _, other := range d.Copies {
		j.target.Newest = max(j.target.Newest, other.Number)
	}
	return refusePause(versions.On(j.Host).Read())
}

// copyUsedUp reports whether the copy has gone since an earlier try.
func (j *job) copyUsedUp() bool {
	if !j.resumed {
		return false
	}
	d, err := j.FindData(j.target.Out)
	if err != nil || d.Unfinished {
		return false
	}
	_, err = d.Choose(j.target.Copy, 0)
	return err != nil
}

func (j *job) restoreData(ctx context.Context) (string, error) {
	done := fmt.Sprintf("restored copy %d of %s, and set the newer data aside", j.target.Copy, j.target.Out)
	if j.copyUsedUp() {
		return done, j.checkRestored()
	}
	_, err := j.converge(ctx, func(o *reconcile.Options) {
		o.RestoreData = map[string]int{j.target.Out: j.target.Copy}
	})
	return done, err
}

// checkRestored fails unless a restore has set data aside since the order began. A migration takes a snapshot away too.
func (j *job) checkRestored() error {
	d, err := j.FindData(j.target.Out)
	if err != nil {
		return err
	}
	isSetAside := func(c snapshot.Copy) bool { return c.Why == snapshot.ByHand && c.Number > j.target.Newest }
	if !slices.ContainsFunc(d.Copies, isSetAside) {
		return fmt.Errorf("copy %d of %s has gone before it could be restored", j.target.Copy, j.target.Out)
	}
	return nil
}

func (j *job) removeData(ctx context.Context) (string, error) {
	done := fmt.Sprintf("removed copy %d of %s", j.target.Copy, j.target.Out)
	if j.copyUsedUp() {
		return done, nil
	}
	args := []string{ownProgram, "data", "remove", j.target.Out, strconv.Itoa(j.target.Copy)}
	return done, proc.Command{Args: args, Dir: "/", Timeout: removeLimit}.Run(ctx)
}
