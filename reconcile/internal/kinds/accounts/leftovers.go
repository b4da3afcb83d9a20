package accounts

import (
	"context"
	"fmt"
	"slices"

	"holdfast/internal/host/account"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/txn"
)

// A leftover is an account that only a failed release has had. It stays for its number, but must not block the fix.
// So it gives way to a declared account: it yields its name and keeps its number, or yields a number that is declared.

func (a *accounts) notes() account.Notes { return account.Notes{Host: a.Sys.Host} }

// noteName returns the name of an account's note.
func noteName(kind, name string) string {
	if kind == manifest.User {
		return name
	}
	return kind + ":" + name
}

// abandons reports whether this is a rollback to a release from before the account was made.
func (a *accounts) abandons(m memory) bool {
	return m.MadeBy != "" && a.RollingBack() && a.IsNewer(m.MadeBy)
}

// neverStood reports whether the converge that made an account was undone, or its release rolled back.
func (a *accounts) neverStood(kind, name, number string) (bool, error) {
	known := a.Known(kind + ":" + name)
	m := recall(known)
	if known != nil && !m.Abandoned {
		return false, nil
	}
	if m.ID == number {
		return true, nil
	}
	namesake := recall(a.Known(manifest.User + ":" + name))
	if kind == manifest.Group && namesake.Abandoned && namesake.OwnGID == number {
		return true, nil
	}
	note, err := a.notes().Read(noteName(kind, name))
	return note == number, err
}

// isLeftoverUser also makes sure that nobody has taken the user into use since.
func (a *accounts) isLeftoverUser(name string) (bool, error) {
	number := a.host.Users.Number(name)
	failed, err := a.neverStood(manifest.User, name, number)
	if err != nil || !failed {
		return false, err
	}
	inUse, err := a.host.Differing(name, a.retired(name))
	return len(inUse) == 0 && len(a.host.Users.Holders(number)) == 1, err
}

// isLeftoverGroup also makes sure that only leftovers are in the group.
func (a *accounts) isLeftoverGroup(name string) (bool, error) {
	number := a.host.Groups.Number(name)
	failed, err := a.neverStood(manifest.Group, name, number)
	if err != nil || !failed {
		return false, err
	}
	for _, user := range a.host.UsersOf(name) {
		if left, err := a.isLeftoverUser(user); err != nil || !left {
			return false, err
		}
	}
	return len(a.host.Groups.Holders(number)) == 1, nil
}

// leftover describes an account, and reports whether it is a leftover.
func (a *accounts) leftover(name string) (account.Leftover, bool, error) {
	if a.kind == manifest.Group {
		left, err := a.isLeftoverGroup(name)
		return account.Leftover{Name: name, Number: a.host.Groups.Number(name)}, left, err
	}
	left, err := a.isLeftoverUser(name)
	if err != nil {
		return account.Leftover{}, false, err
	}
	l, err := a.host.LeftoverUser(name)
	return l, left, err
}

// inTheWay returns the leftovers that have an account's name with the wrong number, or its declared number.
func (a *accounts) inTheWay(numbers account.Table, name, declared string) (found []account.Leftover, _ error) {
	present := numbers.Number(name)
	if present == declared {
		return nil, nil
	}
	var names []string
	if present != "" && (declared != "" || a.declaredForAnother(name, present)) {
		names = append(names, name)
	}
	if declared != "" && numbers.Name(declared) != "" {
		names = append(names, numbers.Name(declared))
	}
	for _, candidate := range names {
		l, left, err := a.leftover(candidate)
		if err != nil {
			return nil, err
		}
		if left {
			found = append(found, l)
		}
	}
	return found, nil
}

func (a *accounts) declaredForAnother(name, number string) bool {
	declaredFor := a.Release().Manifest.Account(a.kind, number)
	return declaredFor != "" && declaredFor != name
}

// among reports whether one of the leftovers has this number.
func among(leftovers []account.Leftover, number string) bool {
	return slices.ContainsFunc(leftovers, func(l account.Leftover) bool { return l.Number == number })
}

// displacements says, for a diff, what becomes of the leftovers in the way of a new account.
func (a *accounts) displacements(from, to account.State) (text string) {
	for _, l := range from.Displaced {
		fate := "becomes " + account.Aside(l.Number)
		if l.Number == to.Fields[account.ID] {
			fate = "gives up its number"
		}
		text += fmt.Sprintf("-the %s %s (%s) of a failed release %s\n", a.kind, l.Name, l.Number, fate)
	}
	return text
}

// displace frees the name and the number of a new account. It goes by
// the numbers, since an earlier step may have moved the same leftovers.
func (a *accounts) displace(ctx context.Context, c *txn.Change) error {
	name := a.name(c.Target)
	leftovers := accountState(c.Old).Displaced
	wanted := accountState(c.New).Fields[account.ID]
	numbers, err := a.reread()
	if err != nil {
		return err
	}
	if present := numbers.Number(name); among(leftovers, present) {
		if err := a.setAside(ctx, name, present); err != nil {
			return err
		}
	}
	holder := numbers.Name(wanted)
	if holder == "" || !among(leftovers, wanted) {
		return nil
	}
	if a.kind == manifest.Group {
		return a.place(ctx, account.Leftover{Name: name, Number: wanted})
	}
	if err := account.DeleteUserAlone(ctx, holder); err != nil {
		return err
	}
	return a.notes().Forget(holder)
}

// setAside frees an account's name, and keeps its number taken.
func (a *accounts) setAside(ctx context.Context, name, number string) error {
	aside := account.Aside(number)
	if err := a.notes().Write(noteName(a.kind, aside), number); err != nil {
		return err
	}
	if a.kind == manifest.Group {
		return account.PlaceGroup(ctx, aside, number)
	}
	return account.SetUserAside(ctx, name)
}

// reinstate undoes displace. A new account that has a leftover's name is set aside in its turn.
func (a *accounts) reinstate(ctx context.Context, c *txn.Change) error {
	for _, l := range accountState(c.Old).Displaced {
		numbers, err := a.reread()
		if err != nil {
			return err
		}
		if present := numbers.Number(l.Name); present != "" && present != l.Number {
			if err := a.setAside(ctx, l.Name, present); err != nil {
				return err
			}
		}
		if err := a.place(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

// place gives a leftover its name and number, and moves the note along.
func (a *accounts) place(ctx context.Context, l account.Leftover) error {
	numbers, err := a.reread()
	if err != nil {
		return err
	}
	for _, holder := range numbers.Holders(l.Number) {
		if err := a.notes().Forget(noteName(a.kind, holder)); err != nil {
			return err
		}
	}
	if err := a.notes().Write(noteName(a.kind, l.Name), l.Number); err != nil {
		return err
	}
	if a.kind == manifest.Group {
		return account.PlaceGroup(ctx, l.Name, l.Number)
	}
	return account.PlaceUser(ctx, l)
}

// noteGroup notes a group that an undo leaves, if it is there.
func (a *accounts) noteGroup(name string) error {
	if _, err := a.reread(); err != nil {
		return err
	}
	number := a.host.Groups.Number(name)
	if number == "" {
		return nil
	}
	return a.notes().Write(noteName(manifest.Group, name), number)
}
