package accounts

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/host/account"
	"holdfast/internal/host/units"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
)

// users makes local users, and enforces the fields that a surface gives.
// It never frees a number that a file may carry: a user that is no longer wanted stays, expired.
type users struct{ accounts }

// NewUsers returns the driver of users.
func NewUsers(v driver.View) driver.Driver {
	return &users{accounts: accounts{View: v, kind: manifest.User}}
}

func (u *users) Compare(_ context.Context, w *driver.Want, known *record.Entry) (o driver.Outcome, err error) {
	spec := w.Surface.Spec.(*manifest.UserSpec)
	m := recall(known)
	found, err := u.identify(spec.Name, spec.UID, &m)
	if err != nil {
		return o, err
	}
	exists := found.Exists
	declared, err := u.declared(w.Surface, spec, exists)
	if err != nil {
		return o, err
	}
	if exists {
		if err := u.recallNote(spec.Name, &m); err != nil {
			return o, err
		}
	}
	drift := known != nil && m.Retired == nil && maps.Equal(m.Set, declared)
	homeWaits := false
	if exists {
		wanted := u.givenBack(spec.Name, m, declared)
		maps.Copy(wanted, u.possible(m.Retired))
		if u.ownGroupIsAside(spec.Name) {
			wanted[account.Group] = spec.Name
		}
		maps.Copy(wanted, declared)
		homeWaits = u.putOffHome(spec.Name, wanted)
		o.Steps, err = u.update(order.System, w.Target, wanted)
	} else {
		o.Steps = []*driver.Step{u.create(found, spec, declared, &m)}
	}
	for _, st := range o.Steps {
		st.Drift = drift
	}
	if m.OwnGID != "" && exists {
		m.OwnGID = cmp.Or(u.host.Groups.Number(spec.Name), m.OwnGID)
	}
	if homeWaits && declared[account.Home] == "" { // it is remembered until it can be given back
		declared[account.Home] = m.Set[account.Home]
	}
	m.Was = u.originals(spec.Name, exists, m, declared)
	m.Set = declared
	m.Retired = nil
	o.Entry = u.entry(w.Target, m)
	return o, err
}

// recallNote adds to m what a note says: that holdfast made the user, in a converge whose undo may have expired it.
func (u *users) recallNote(name string, m *memory) error {
	note, err := u.notes().Read(name)
	if err != nil || note == "" {
		return err
	}
	u.noted = append(u.noted, name, noteName(manifest.Group, name))
	if note != m.ID { // the note is about an earlier user of that name
		return nil
	}
	m.MadeBy = cmp.Or(m.MadeBy, u.Release().Dir)
	m.Retired = account.Fields{account.Expires: ""}
	if u.host.Has(name, account.Group, name) && u.Release().Manifest.Account(manifest.Group, name) == "" {
		m.OwnGID = u.host.Groups.Number(name)
	}
	return nil
}

// ownGroupIsAside reports whether a user's primary group is a leftover, and a group has the user's name.
func (u *users) ownGroupIsAside(name string) bool {
	primary := u.host.Field(name, account.Group)
	return primary == account.Aside(u.host.Groups.Number(primary)) && u.host.Groups.Number(name) != ""
}

// declared returns the fields that a surface gives.
func (u *users) declared(s *manifest.Surface, spec *manifest.UserSpec, exists bool) (account.Fields, error) {
	fields := account.Fields{account.Home: spec.Home, account.Shell: spec.Shell}
	if s.Group != "" {
		group, err := u.groupName(s.Group, spec.Name, exists)
		// A user's primary group may be a number that no group has.
		if err != nil && !u.host.Has(spec.Name, account.Group, s.Group) {
			return nil, err
		}
		fields[account.Group] = group
	}
	maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
	for _, listed := range spec.Groups {
		group, err := u.groupName(listed, spec.Name, exists)
		if err != nil && !exists && u.waitsForAGroup(group) {
			// Two new users may be in each other's groups. The plan that follows their round adds that.
			continue
		}
		if err != nil {
			return nil, err
		}
		fields[account.MemberOf+group] = account.Yes
	}
	return fields, nil
}

// groupName returns the name of a group that a user's surface gives. It must be on the host, be made in this
// round, or be the new user's own. One that comes with a package or another user is there in a later round.
func (u *users) groupName(given, user string, userExists bool) (string, error) {
	group := u.host.GroupName(given)
	if u.host.Groups.Number(group) != "" {
		return group, nil
	}
	if coming := u.Release().Manifest.Account(manifest.Group, group); coming != "" {
		return coming, nil
	}
	if u.Provisional() || (group == user && !userExists) {
		return group, nil
	}
	err := fmt.Errorf("this host has no group %s", group)
	return group, driver.Unavailable{Err: report.Hint(err, "declare it with a surface of the kind group")}
}

// waitsForAGroup reports whether the release declares a new user of this name,
// which itself needs another's group first.
func (u *users) waitsForAGroup(name string) bool {
	missing := func(group string) bool { return group != name && u.host.Groups.Number(u.host.GroupName(group)) == "" }
	if u.host.Users.Number(name) != "" {
		return false
	}
	return slices.ContainsFunc(u.Release().Manifest.Surfaces, func(s *manifest.Surface) bool {
		spec, isUser := s.Spec.(*manifest.UserSpec)
		return isUser && spec.Name == name && slices.ContainsFunc(spec.Groups, missing)
	})
}

// makesOwnGroup reports whether a new user's fields name its own group, and no surface makes that.
func (u *users) makesOwnGroup(name string, declared account.Fields) bool {
	return declared.Need(name) && u.Release().Manifest.Account(manifest.Group, name) == ""
}

// originals returns what each declared field was when holdfast began to enforce it.
// A user that holdfast makes was in no group, and its other fields had no earlier value.
func (u *users) originals(name string, exists bool, m memory, declared account.Fields) account.Fields {
	was := account.Fields{}
	for key := range declared {
		if value, ok := m.Was[key]; ok {
			was[key] = value
		} else if m.Set[key] == "" && (exists || strings.HasPrefix(key, account.MemberOf)) {
			was[key] = u.host.Field(name, key)
		}
	}
	return was
}

// givenBack returns the first values of the fields that are no longer declared, unless someone has changed them since.
func (u *users) givenBack(name string, m memory, declared account.Fields) account.Fields {
	back := account.Fields{}
	for key, value := range m.Was {
		if declared[key] == "" && u.host.Has(name, key, m.Set[key]) {
			back[key] = value
		}
	}
	return u.possible(back)
}

// possible leaves out the fields that need a group which has gone.
func (u *users) possible(fields account.Fields) account.Fields {
	fields = maps.Clone(fields)
	maps.DeleteFunc(fields, func(key, value string) bool {
		group := account.NeededGroup(key, value)
		return group != "" && u.host.Groups.Number(group) == ""
	})
	return fields
}

// pendingGID stands for the number of a user's own group until the user is made.
const pendingGID = "new"

func (u *users) create(from account.State, spec *manifest.UserSpec, declared account.Fields, m *memory) *driver.Step {
	groups := u.host.Groups
	from.Namesake = groups.Number(spec.Name)
	to := account.State{Exists: true, Fields: maps.Clone(declared), System: spec.System}
	if m.ID != "" {
		to.Fields[account.ID] = m.ID
	}
	needsOwnGroup := declared[account.Group] == "" || u.makesOwnGroup(spec.Name, declared)
	if from.Namesake == "" && needsOwnGroup {
		if m.OwnGID != pendingGID && groups.Name(m.OwnGID) == "" {
			to.Namesake = m.OwnGID
		}
		m.OwnGID = pendingGID
	}
	return u.step(order.System, u.kind+":"+spec.Name, from, to)
}

// update returns the step that gives a user these fields, if it needs one.
func (u *users) update(stage order.Stage, target string, wanted account.Fields) ([]*driver.Step, error) {
	present, err := u.host.Differing(u.name(target), wanted)
	if len(present) == 0 {
		return nil, err
	}
	from := account.State{Exists: true, Fields: present}
	to := account.State{Exists: true, Fields: wanted.WithKeysOf(present)}
	st := u.step(stage, target, from, to)
	if to.Fields[account.Home] != "" {
		// The journal lists the services that a new home stops, so that a recovery starts them again.
		st.Detail, _ = json.Marshal(u.servicesOf(u.host.Users.Number(u.name(target)))) // it holds only strings
	}
	return []*driver.Step{st}, nil
}

func (u *users) Drop(_ context.Context, e record.Entry) (o driver.Outcome, err error) {
	name := u.name(e.Target)
	m := recall(&e)
	if m.Retired != nil {
		return driver.Outcome{Entry: e}, nil
	}
	numbers, err := u.numbers()
	if err != nil {
		return o, err
	}
	if numbers.Number(name) != m.ID { // it has gone, or is another user of that name
		return o, nil
	}
	if m.MadeBy == "" {
		back := u.givenBack(name, m, nil)
		if u.putOffHome(name, back) {
			o.Entry = e
		}
		o.Steps, err = u.update(order.Drops, e.Target, back)
		if len(o.Steps) > 0 {
			o.Steps[0].Op = "restore"
		}
		return o, err
	}
	retired := u.retired(name)
	if m.Retired, err = u.host.Differing(name, retired); err != nil {
		return o, err
	}
	// The groups that holdfast added come back only if they are declared again.
	maps.DeleteFunc(m.Retired, func(key, _ string) bool { return m.Was[key] == account.No })
	if _, ok := m.Retired[account.Expires]; !ok {
		m.Retired[account.Expires] = account.LongAgo
	}
	m.Abandoned = u.abandons(m)
	o.Entry = u.entry(e.Target, m)
	o.Entry.Surface = e.Surface
	o.Steps, err = u.update(order.Drops, e.Target, retired)
	return o, err
}

// Complete has a change to the account files start a converge, if this plan has read them.
func (u *users) Complete(context.Context, driver.Draft) (driver.Addition, error) {
	if u.host == nil {
		return driver.Addition{}, nil
	}
	return driver.Addition{Watch: []string{account.UserFile, account.GroupFile}}, nil
}

func (u *users) servicesOf(uid string) []string {
	if !u.Sys.Live() {
		return nil
	}
	return units.ServicesOf(uid)
}
