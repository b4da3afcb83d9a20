package accounts

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/host/account"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

func (u *users) Set(ctx context.Context, c *txn.Change) error {
	name := u.name(c.Target)
	if c.Old.Exists {
		return u.set(ctx, name, accountState(c.New))
	}
	if err := u.displace(ctx, c); err != nil {
		return err
	}
	if err := u.notes().Write(name, account.Adding); err != nil {
		return err
	}
	if err := account.SetUser(ctx, name, accountState(c.New)); err != nil {
		return err
	}
	numbers, err := u.reread()
	if err != nil {
		return err
	}
	return u.notes().Write(name, numbers.Number(name))
}

func (u *users) Restore(ctx context.Context, c *txn.Change) error {
	var stopped []string
	if err := json.Unmarshal(c.Detail, &stopped); err == nil {
		defer system.StartAgain(ctx, u.Sys, stopped)
	}
	name := u.name(c.Target)
	to := accountState(c.Old)
	numbers, err := u.reread()
	switch {
	case err != nil:
		return err
	case !c.Old.Exists:
		if err := u.takeBack(ctx, name, to); err != nil {
			return err
		}
		return u.reinstate(ctx, c)
	case c.New.Exists && numbers.Number(name) == "":
		return nil
	case c.New.Exists:
		to.Fields = u.possible(to.Fields)
	}
	if u.homeIsHeld(name, to.Fields) { // Look names it
		delete(to.Fields, account.Home)
	}
	return u.set(ctx, name, to)
}

// takeBack undoes the adding of a user. It deletes only one for which useradd did not end.
func (u *users) takeBack(ctx context.Context, name string, absent account.State) error {
	note, err := u.notes().Read(name)
	if err != nil {
		return err
	}
	number := u.host.Users.Number(name)
	if number == "" && note != account.Adding {
		return nil
	}
	if note == account.Adding {
		return u.deleteHalfMade(ctx, name, absent)
	}
	if err := u.notes().Write(name, number); err != nil {
		return err
	}
	if absent.Namesake == "" {
		if err := u.noteGroup(name); err != nil {
			return err
		}
	}
	u.Sys.Note(report.Infof("account-expired", "the user %s stays, expired, since files may carry its number", name))
	expired := account.State{Exists: true, Fields: account.Fields{account.Expires: account.LongAgo}}
	if err := account.SetUser(ctx, name, expired); err != nil {
		return err
	}
	return account.LeaveAllGroups(ctx, name)
}

// deleteHalfMade deletes a user, and its own group if that came with it.
// Since the plan, a leftover group may have taken that name or given it up.
func (u *users) deleteHalfMade(ctx context.Context, name string, absent account.State) error {
	groupNote, err := u.notes().Read(noteName(manifest.Group, name))
	if err != nil {
		return err
	}
	gid := u.host.Groups.Number(name)
	namesakeStays := u.host.Groups.Name(absent.Namesake) != ""
	if namesakeStays || (gid != "" && groupNote == gid) {
		absent.Namesake = gid
	}
	if absent.Namesake != "" && u.host.Users.Number(name) != "" {
		if err := account.DeleteUserAlone(ctx, name); err != nil {
			return err
		}
	}
	if err := account.SetUser(ctx, name, absent); err != nil {
		return err
	}
	return u.notes().Forget(name)
}

func (u *users) Look(_ context.Context, c *txn.Change) string {
	name := u.name(c.Target)
	wanted := accountState(c.Old).Fields
	numbers, err := u.reread()
	if err != nil {
		return fmt.Sprintf("the user %s cannot be read: %v", name, err)
	}
	if numbers.Number(name) == "" {
		if c.Old.Exists {
			return "the user " + name + " is missing"
		}
		return ""
	}
	if !c.Old.Exists {
		wanted = u.retired(name)
	}
	present, err := u.host.Differing(name, wanted)
	if err != nil {
		return fmt.Sprintf("the user %s cannot be read: %v", name, err)
	}
	if len(present) == 0 {
		return ""
	}
	return fmt.Sprintf("the user %s differs in: %s", name, strings.Join(slices.Sorted(maps.Keys(present)), ", "))
}

// set stops the user's services for a change of home, which usermod refuses while the user runs anything.
func (u *users) set(ctx context.Context, name string, to account.State) error {
	var services []string
	uid := u.host.Users.Number(name)
	home := to.Fields[account.Home]
	if uid != "" && home != "" && !u.host.Has(name, account.Home, home) {
		services = u.servicesOf(uid)
	}
	defer system.StartAgain(ctx, u.Sys, services)
	for _, unit := range services {
		if err := u.Sys.Units.Stop(ctx, unit, 0); err != nil {
			return err
		}
	}
	return account.SetUser(ctx, name, to)
}
