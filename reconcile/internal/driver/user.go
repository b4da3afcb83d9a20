package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/internal/units"
	"holdfast/reconcile/internal/account"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// users makes local users, and enforces the fields that a surface gives.
type users struct{ accounts }

func init() {
	register(manifest.User, func(v *View) Driver { return &users{accounts{View: v, kind: manifest.User}} })
}

func (u *users) Compare(_ context.Context, w *Want, known *record.Entry) (o Outcome, err error) {
	spec, m := w.Surface.Spec.(*manifest.UserSpec), recall(known)
	exists, err := u.identify(spec.Name, spec.UID, &m)
	if err != nil {
		return o, err
	}
	declared, err := u.declared(w.Surface, spec)
	if err != nil {
		return o, err
	}
	drift := known != nil && m.Retired == nil && maps.Equal(m.Set, declared)
	if exists {
		wanted := u.givenBack(spec.Name, m, declared)
		maps.Copy(wanted, u.possible(m.Retired))
		maps.Copy(wanted, declared)
		o.Steps, err = u.update(order.System, w.Target, wanted)
	} else {
		o.Steps = []*Step{u.create(w.Target, spec, declared, &m)}
	}
	for _, st := range o.Steps {
		st.Drift = drift
	}
	if m.OwnGID != "" && exists {
		m.OwnGID = cmp.Or(u.host.Groups.Number(spec.Name), m.OwnGID)
	}
	m.Was, m.Set, m.Retired = u.originals(spec.Name, exists, m, declared), declared, nil
	o.Entry = u.entry(w.Target, m)
	return o, err
}

// declared returns the fields that a surface gives.
func (u *users) declared(s *manifest.Surface, spec *manifest.UserSpec) (_ account.Fields, err error) {
	// A group must be on the host, or be made in this round. One that comes with a package or another user is there in a later round.
	named := func(group string) string {
		if group = u.host.GroupName(group); group == "" || u.host.Groups.Number(group) != "" {
			return group
		} else if coming := u.Release.Manifest.Account(manifest.Group, group); coming != "" || u.Provisional {
			return cmp.Or(coming, group)
		}
		err = report.Hint(fmt.Errorf("this host has no group %s", group), "declare it with a surface of the kind group")
		return ""
	}
	fields := account.Fields{account.Group: named(s.Group), account.Home: spec.Home, account.Shell: spec.Shell}
	maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
	for _, group := range spec.Groups {
		fields[account.MemberOf+named(group)] = account.Yes
	}
	return fields, err
}

// originals returns what each declared field was when holdfast began to enforce it.
// A user that holdfast makes was in no group, and its other fields had no earlier value.
func (u *users) originals(name string, exists bool, m accountMemory, declared account.Fields) account.Fields {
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
func (u *users) givenBack(name string, m accountMemory, declared account.Fields) account.Fields {
	back := account.Fields{}
	for key, value := range m.Was {
		if declared[key] == "" && u.host.Field(name, key) == m.Set[key] {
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

func (u *users) create(target string, spec *manifest.UserSpec, declared account.Fields, m *accountMemory) *Step {
	groups := u.host.Groups
	from := account.State{Namesake: groups.Number(spec.Name)}
	to := account.State{Exists: true, Fields: maps.Clone(declared), System: spec.System}
	if m.ID != "" {
		to.Fields[account.ID] = m.ID
	}
	if from.Namesake == "" && declared[account.Group] == "" {
		if m.OwnGID != pendingGID && groups.Name(m.OwnGID) == "" {
			to.Namesake = m.OwnGID
		}
		m.OwnGID = pendingGID
	}
	return u.step(order.System, target, from, to)
}

// update returns the step that gives a user these fields, if it needs one.
func (u *users) update(stage order.Stage, target string, wanted account.Fields) ([]*Step, error) {
	present, err := u.host.Differing(u.name(target), wanted)
	if len(present) == 0 {
		return nil, err
	}
	maps.DeleteFunc(wanted, func(key, _ string) bool { _, differs := present[key]; return !differs })
	st := u.step(stage, target, account.State{Exists: true, Fields: present}, account.State{Exists: true, Fields: wanted})
	if wanted[account.Home] != "" {
		// The journal lists the services that a new home stops, so that a recovery starts them again.
		st.Detail, _ = json.Marshal(u.servicesOf(u.host.Users.Number(u.name(target)))) // it holds only strings
	}
	return []*Step{st}, nil
}

func (u *users) Drop(_ context.Context, e record.Entry) (o Outcome, err error) {
	name, m := u.name(e.Target), recall(&e)
	if u.Sys.Host.Rooted() || m.Retired != nil {
		return Outcome{Entry: e}, nil
	}
	numbers, err := u.numbers()
	switch {
	case err != nil || numbers.Number(name) != m.ID: // it has gone, or is another user of that name
		return o, err
	case m.MadeBy == "":
		if o.Steps, err = u.update(order.Drops, e.Target, u.givenBack(name, m, nil)); len(o.Steps) > 0 {
			o.Steps[0].Op = "restore"
		}
		return o, err
	case u.madeByFailedTrial(m):
		return Outcome{Steps: []*Step{u.remove(e.Target, m)}}, nil
	}
	retired := u.host.Memberships(name, account.No)
	retired[account.Expires] = longAgo
	if m.Retired, err = u.host.Differing(name, retired); err != nil {
		return o, err
	}
	// The groups that holdfast added come back only if they are declared again.
	maps.DeleteFunc(m.Retired, func(key, _ string) bool { return m.Was[key] == account.No })
	if _, ok := m.Retired[account.Expires]; !ok {
		m.Retired[account.Expires] = longAgo
	}
	o.Entry = u.entry(e.Target, m)
	o.Entry.Surface = e.Surface
	o.Steps, err = u.update(order.Drops, e.Target, retired)
	return o, err
}

// remove returns the step that deletes a user, and the group that was made along with it.
func (u *users) remove(target string, m accountMemory) *Step {
	name := u.name(target)
	from := account.State{Exists: true, Fields: u.host.Memberships(name, account.Yes), Namesake: u.host.Groups.Number(name)}
	for _, key := range []string{account.ID, account.Group, account.Home, account.Shell} {
		from.Fields[key] = u.host.Field(name, key)
	}
	to := account.State{Namesake: from.Namesake}
	if m.OwnGID == from.Namesake {
		to.Namesake = ""
	}
	return u.step(order.Drops, target, from, to)
}

// Complete has a change to the account files start a converge, if this plan has read them.
func (u *users) Complete(context.Context, Draft) (Addition, error) {
	if u.host == nil {
		return Addition{}, nil
	}
	return Addition{Watch: []string{account.UserFile, account.GroupFile}}, nil
}

func (u *users) Set(ctx context.Context, c *txn.Change) error {
	return u.set(ctx, u.name(c.Target), accountState(c.New))
}

func (u *users) Restore(ctx context.Context, c *txn.Change) error {
	var stopped []string
	if json.Unmarshal(c.Detail, &stopped) == nil {
		defer system.StartAgain(ctx, u.Sys, stopped)
	}
	u.host = nil
	numbers, err := u.numbers()
	to := accountState(c.Old)
	if err != nil || c.Old.Exists && c.New.Exists && numbers.Number(u.name(c.Target)) == "" {
		return err
	} else if c.New.Exists {
		to.Fields = u.possible(to.Fields)
	}
	return u.set(ctx, u.name(c.Target), to)
}

// set stops the user's services for a change of home, which usermod refuses while the user runs anything.
func (u *users) set(ctx context.Context, name string, to account.State) error {
	var services []string
	if uid, home := u.host.Users.Number(name), to.Fields[account.Home]; uid != "" && home != "" && home != u.host.Field(name, account.Home) {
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

func (u *users) servicesOf(uid string) []string {
	if !u.Sys.Live() {
		return nil
	}
	return units.ServicesOf(uid)
}
