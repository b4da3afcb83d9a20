package account

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// LongAgo is the day on which a retired user expired. Some programs read 0 as never.
const LongAgo = "1"

// Leftover is an account that only a failed release has had, with what it takes to make it again.
type Leftover struct {
	Name   string `json:"name"`
	Number string `json:"number"`
	// The rest is for a user. GID is the number of its primary group, and System says that it has no subordinate ids.
	GID    string `json:"gid,omitempty"`
	Home   string `json:"home,omitempty"`
	Shell  string `json:"shell,omitempty"`
	System bool   `json:"system,omitempty"`
}

// Aside returns the name under which a leftover keeps its number once its own name is wanted.
func Aside(number string) string { return "holdfast-" + number }

// Holders returns all the names that have a number.
func (t Table) Holders(number string) []string {
	names := slices.Sorted(maps.Keys(t.rows))
	return slices.DeleteFunc(names, func(name string) bool { return t.Number(name) != number })
}

// UsersOf returns the users that a group lists, and those whose primary group it is.
func (h *Host) UsersOf(group string) (users []string) {
	for user := range h.Users.rows {
		if h.Groups.lists(group, user) || h.Has(user, Group, group) {
			users = append(users, user)
		}
	}
	return users
}

// LeftoverUser describes a user as it is now.
func (h *Host) LeftoverUser(name string) (Leftover, error) {
	subordinate, err := readOptional("/etc/subuid")
	return Leftover{
		Name:   name,
		Number: h.Users.Number(name),
		GID:    h.Users.column(name, gidColumn),
		Home:   h.Field(name, Home),
		Shell:  h.Field(name, Shell),
		System: subordinate.rows[name] == nil,
	}, err
}

// SetUserAside moves a user's number to the name that Aside gives.
func SetUserAside(ctx context.Context, name string) error {
	h, err := Read()
	if err != nil {
		return err
	}
	aside, err := h.LeftoverUser(name)
	if err != nil {
		return err
	}
	aside.Name = Aside(aside.Number)
	aside.System = true
	return PlaceUser(ctx, aside)
}

// PlaceUser makes a leftover, expired, the only user with its number. No other number may have its name.
// It adds one name and then deletes the other, since usermod renames no user that has a process.
func PlaceUser(ctx context.Context, l Leftover) error {
	h, err := Read()
	if err != nil {
		return err
	}
	if h.Users.rows[l.Name] == nil {
		fields := Fields{ID: l.Number, Home: l.Home, Shell: l.Shell, Group: h.Groups.Name(l.GID)}
		maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
		if err := h.addUser(ctx, l.Name, State{Fields: fields, System: l.System}, "--non-unique"); err != nil {
			return err
		}
	}
	if err := SetUser(ctx, l.Name, State{Exists: true, Fields: Fields{Expires: LongAgo}}); err != nil {
		return err
	}
	if h.Groups.Name(l.GID) == parkedName(l.GID) && h.Groups.Number(l.Name) == "" { // DeleteUserAlone was killed
		if err := PlaceGroup(ctx, l.Name, l.GID); err != nil {
			return err
		}
	}
	for _, other := range h.Users.Holders(l.Number) {
		if other == l.Name {
			continue
		}
		if err := DeleteUserAlone(ctx, other); err != nil {
			return err
		}
	}
	return nil
}

// DeleteUserAlone deletes a user. The group of that name has another meanwhile, or userdel would free its number.
func DeleteUserAlone(ctx context.Context, name string) error {
	groups, err := ReadTable(GroupFile)
	if err != nil {
		return err
	}
	gid := groups.Number(name)
	if gid == "" {
		return run(ctx, "userdel", "--force", "--", name)
	}
	parked := parkedName(gid)
	if err := renameGroup(ctx, name, parked); err != nil {
		return err
	}
	deleteErr := run(ctx, "userdel", "--force", "--", name)
	return errors.Join(deleteErr, renameGroup(ctx, parked, name))
}

func parkedName(gid string) string { return Aside(gid) + "-kept" }

// PlaceGroup gives a name to the group that has a number. No other number may have that name.
func PlaceGroup(ctx context.Context, name, number string) error {
	groups, err := ReadTable(GroupFile)
	if err != nil || groups.Number(name) == number {
		return err
	}
	if holder := groups.Name(number); holder != "" {
		return renameGroup(ctx, holder, name)
	}
	return SetGroup(ctx, name, State{Exists: true, Fields: Fields{ID: number}})
}

func renameGroup(ctx context.Context, from, to string) error {
	return run(ctx, "groupmod", "--new-name", to, "--", from)
}
