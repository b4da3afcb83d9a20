// Package accounts holds the drivers of local users and groups.
package accounts

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/host/account"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// accounts is what the drivers of users and of groups share. A change's two
// states hold an account.State as JSON, with only the fields that it changes.
type accounts struct {
	driver.Idle
	driver.View
	// kind is manifest.User or manifest.Group.
	kind string
	host *account.Host
	// noted lists the notes of declared accounts, which the record takes over if this plan stands.
	noted []string
}

// Describe names a user or a group.
func Describe(w *driver.Want) string {
	kind, name, _ := strings.Cut(w.Target, ":")
	return "the " + kind + " " + name
}

func (a *accounts) entry(target string, m memory) record.Entry {
	e := record.Entry{Driver: a.kind, Target: target}
	m.store(&e)
	return e
}

func (a *accounts) name(target string) string { return strings.TrimPrefix(target, a.kind+":") }

// numbers returns the host's users or groups. The files are read once for each plan.
func (a *accounts) numbers() (account.Table, error) {
	if a.host == nil {
		host, err := account.Read()
		if err != nil {
			return account.Table{}, err
		}
		a.host = host
	}
	if a.kind == manifest.User {
		return a.host.Users, nil
	}
	return a.host.Groups, nil
}

// reread is numbers for after a tool may have changed the files.
func (a *accounts) reread() (account.Table, error) {
	a.host = nil
	return a.numbers()
}

// identify checks an account's declared number against the host, and notes in m what is there. It returns whether
// the account exists, and what it displaces. For one that is missing, m.ID is the number to make it with, if any.
func (a *accounts) identify(name string, declared *int, m *memory) (found account.State, err error) {
	numbers, err := a.numbers()
	if err != nil {
		return found, err
	}
	wanted := ""
	if declared != nil {
		wanted = strconv.Itoa(*declared)
	}
	if found.Displaced, err = a.inTheWay(numbers, name, wanted); err != nil {
		return found, err
	}
	present := numbers.Number(name)
	if among(found.Displaced, present) {
		present = ""
		*m = memory{}
	}
	if m.Abandoned { // the account is now this release's
		m.Abandoned = false
		m.MadeBy = a.Release().Dir
	}
	m.ID = cmp.Or(wanted, m.ID)
	holder := numbers.Name(m.ID)
	if among(found.Displaced, m.ID) {
		holder = ""
	}
	if err := a.checkNumber(name, wanted, present, holder); err != nil {
		const next = "holdfast never renumbers an account, since files carry its number: " +
			"do that by hand, or leave out %s"
		return found, driver.Final{Err: driver.Unavailable{Err: report.Hint(err, next, a.idField())}}
	}
	if present != "" {
		m.ID = present
		found.Exists = true
		return found, nil
	}
	if holder != "" { // another account has taken the number that it had
		m.ID = ""
	}
	m.MadeBy = cmp.Or(m.MadeBy, a.Release().Dir)
	return found, nil
}

// checkNumber fails if an account has another number than the declared one, or another account holds that.
func (a *accounts) checkNumber(name, declared, present, holder string) error {
	if declared == "" || present == declared {
		return nil
	}
	if present != "" {
		const format = "the %s %s has the %s %s on this host, and not %s"
		return fmt.Errorf(format, a.kind, name, a.idField(), present, declared)
	}
	if holder != "" {
		const format = "the %s %s is wanted for %s, but on this host the %s %s has it"
		return fmt.Errorf(format, a.idField(), declared, name, a.kind, holder)
	}
	return nil
}

// retired returns the fields of a user that stays only for its number.
func (a *accounts) retired(name string) account.Fields {
	fields := a.host.Memberships(name, account.No)
	fields[account.Expires] = account.LongAgo
	return fields
}

// Finish forgets the notes of the accounts that the record now has.
func (a *accounts) Finish(context.Context) {
	for _, name := range a.noted {
		_ = a.notes().Forget(name) // the next converge tries again
	}
}

// idField returns the manifest's name for the account's number.
func (a *accounts) idField() string {
	if a.kind == manifest.User {
		return "uid"
	}
	return "gid"
}

func (a *accounts) step(stage order.Stage, target string, from, to account.State) *driver.Step {
	st := driver.NewStep(a.kind, target, journalState(from), journalState(to))
	st.Stage = stage
	st.Diff = func() string { return a.displacements(from, to) + a.lines("-", from.Fields) + a.lines("+", to.Fields) }
	provided := order.Thing{Sort: order.Group, Name: a.name(target)}
	if a.kind == manifest.User {
		provided.Sort = order.User
	}
	st.Provides = []order.Thing{provided}
	st.Numbered = to.Fields[account.ID] != ""
	for key, value := range to.Fields {
		if group := account.NeededGroup(key, value); group != "" {
			st.Needs = append(st.Needs, order.Thing{Sort: order.Group, Name: group})
		}
	}
	return st
}

func (a *accounts) lines(sign string, fields account.Fields) (text string) {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		label := key
		value := fields[key]
		switch {
		case key == account.ID:
			label = a.idField()
		case key == account.Expires && value == account.LongAgo:
			value = "1970-01-02"
		case key == account.Expires && value == "":
			value = "never"
		}
		text += sign + label + ": " + report.Printable(value) + "\n"
	}
	return text
}

// Keep makes sure that the account has not come or gone since the plan, so that an undo never expires someone else's.
func (a *accounts) Keep(_ context.Context, c *txn.Change) error {
	numbers, err := a.reread()
	if err != nil {
		return err
	}
	number := numbers.Number(a.name(c.Target))
	exists := number != "" && !among(accountState(c.Old).Displaced, number)
	if exists != c.Old.Exists {
		return driver.Moved(c.Target)
	}
	return nil
}
