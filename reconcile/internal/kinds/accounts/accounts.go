// Package accounts holds the drivers of local users and groups.
package accounts

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/account"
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

// accountMemory is what the record knows of an account. It is the entry's Seed,
// as JSON, since that is a field which the first released program keeps.
type accountMemory struct {
	// MadeBy is the release that made the account, and is empty if it was there before.
	MadeBy string `json:"made_by,omitempty"`
	// ID is its number, and OwnGID that of the group that was made along with a user.
	// Files may carry them, so an account that someone deletes gets them again.
	ID     string `json:"id,omitempty"`
	OwnGID string `json:"own_gid,omitempty"`
	// Set holds the fields that holdfast enforces, and Was what they were before it did.
	Set account.Fields `json:"set,omitempty"`
	Was account.Fields `json:"was,omitempty"`
	// Retired is set once a user that holdfast made is dropped, and holds what brings it back.
	Retired account.Fields `json:"retired,omitempty"`
}

// recall reads a damaged memory as that of an account which was there before, so that nothing is deleted.
func recall(e *record.Entry) (m accountMemory) {
	if e == nil || json.Unmarshal([]byte(e.Seed), &m) != nil {
		return accountMemory{}
	}
	return m
}

func (a *accounts) entry(target string, m accountMemory) record.Entry {
	seed, _ := json.Marshal(m) // it holds only strings
	return record.Entry{Driver: a.kind, Target: target, Seed: string(seed)}
}

func (a *accounts) name(target string) string { return strings.TrimPrefix(target, a.kind+":") }

// numbers returns the host's users or groups. The files are read once for each plan.
func (a *accounts) numbers() (_ account.Table, err error) {
	if a.host == nil {
		if a.host, err = account.Read(); err != nil {
			a.host = nil
			return account.Table{}, err
		}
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
func (a *accounts) identify(name string, declared *int, m *accountMemory) (exists bool, err error) {
	if a.Sys.Host.Rooted() {
		return false, driver.Skipped("the " + a.kind + " " + name)
	}
	numbers, err := a.numbers()
	if err != nil {
		return false, err
	}
	present, field := numbers.Number(name), a.kind[:1]+"id"
	if declared != nil {
		m.ID = strconv.Itoa(*declared)
	}
	switch holder := numbers.Name(m.ID); {
	case present != "" && declared != nil && present != m.ID:
		err = fmt.Errorf("the %s %s has the %s %s on this host, and not %s", a.kind, name, field, present, m.ID)
	case present != "":
		m.ID = present
		return true, nil
	case holder != "" && declared != nil:
		err = fmt.Errorf("the %s %s is wanted for %s, but on this host the %s %s has it", field, m.ID, name, a.kind, holder)
	case holder != "":
		m.ID = ""
	}
	if err != nil {
		return false, driver.Firm{Err: report.Hint(err, "holdfast never renumbers an account, since files carry its number: do that by hand, or leave out %s", field)}
	}
	m.MadeBy = cmp.Or(m.MadeBy, a.Release().Dir)
	return false, nil
}

func (a *accounts) step(stage order.Stage, target string, from, to account.State) *driver.Step {
	state := func(s account.State) txn.State {
		text, _ := json.Marshal(s) // it holds only strings
		return txn.State{Exists: s.Exists, Text: string(text)}
	}
	st := driver.NewStep(a.kind, target, state(from), state(to))
	st.Stage, st.Diff = stage, func() string { return a.lines("-", from.Fields) + a.lines("+", to.Fields) }
	provided := order.Thing{Sort: order.Group, Name: a.name(target)}
	if a.kind == manifest.User {
		provided.Sort = order.User
	}
	st.Provides, st.Numbered = []order.Thing{provided}, to.Fields[account.ID] != ""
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
		label, value := key, fields[key]
		if key == account.ID {
			label = a.kind[:1] + "id"
		} else if key == account.Expires && value == longAgo {
			value = "1970-01-02"
		} else if key == account.Expires {
			value = cmp.Or(value, "never")
		}
		text += sign + label + ": " + report.Printable(value) + "\n"
	}
	return text
}

func accountState(s txn.State) (state account.State) {
	_ = json.Unmarshal([]byte(s.Text), &state) // step wrote it
	state.Exists = s.Exists
	return state
}

// Keep makes sure that the account has not come or gone since the plan, so that an undo never expires someone else's.
func (a *accounts) Keep(_ context.Context, c *txn.Change) error {
	numbers, err := a.reread()
	if err == nil && (numbers.Number(a.name(c.Target)) != "") != c.Old.Exists {
		err = driver.Moved(c.Target)
	}
	return err
}
