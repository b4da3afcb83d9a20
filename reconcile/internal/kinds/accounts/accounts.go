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

// longAgo is the day on which a retired user expired. Some programs read 0 as never.
const longAgo = "1"

// accounts is what the drivers of users and of groups share. A change's two
// states hold an account.State as JSON, with only the fields that it changes.
type accounts struct {
	driver.Idle
	driver.View
	// kind is manifest.User or manifest.Group.
	kind string
	host *account.Host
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

// identify checks an account's declared number against the host, and notes in m what is
// there. For an account that is missing, m.ID is the number to make it with, if any.
func (a *accounts) identify(name string, declared *int, m *memory) (exists bool, err error) {
	numbers, err := a.numbers()
	if err != nil {
		return false, err
	}
	present := numbers.Number(name)
	if declared != nil {
		m.ID = strconv.Itoa(*declared)
		if err := a.checkNumber(numbers, name, m.ID); err != nil {
			const next = "holdfast never renumbers an account, since files carry its number: " +
				"do that by hand, or leave out %s"
			return false, driver.Final{Err: report.Hint(err, next, a.idField())}
		}
	}
	if present != "" {
		m.ID = present
		return true, nil
	}
	if numbers.Name(m.ID) != "" { // another account has taken the number that it had
		m.ID = ""
	}
	m.MadeBy = cmp.Or(m.MadeBy, a.Release().Dir)
	return false, nil
}

// checkNumber fails if an account has another number than the declared one, or another account has that.
func (a *accounts) checkNumber(numbers account.Table, name, declared string) error {
	present := numbers.Number(name)
	if present == declared {
		return nil
	}
	if present != "" {
		const format = "the %s %s has the %s %s on this host, and not %s"
		return fmt.Errorf(format, a.kind, name, a.idField(), present, declared)
	}
	if holder := numbers.Name(declared); holder != "" {
		const format = "the %s %s is wanted for %s, but on this host the %s %s has it"
		return fmt.Errorf(format, a.idField(), declared, name, a.kind, holder)
	}
	return nil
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
	st.Diff = func() string { return a.lines("-", from.Fields) + a.lines("+", to.Fields) }
	provided := order.Thing{Sort: order.Group, Name: a.name(target)}
	if a.kind == manifest.User {
		provided.Sort = order.User
	}
	st.Provides = []order.Thing{provided}
	st.Numbered = to.Fields[account.ID] != ""
	st.Needs = []order.Thing{{Sort: order.StoppedUsers}}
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
		case key == account.Expires && value == longAgo:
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
	exists := numbers.Number(a.name(c.Target)) != ""
	if exists != c.Old.Exists {
		return driver.Moved(c.Target)
	}
	return nil
}
