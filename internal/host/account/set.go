package account

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
)

// Each function here looks at the host first, and does only what is still to do.
// So it can be repeated, and it also finishes what a killed tool left half done:
// the tools replace their files one after the other.

// ErrInUse says that a group stays, because it is a user's primary group.
var ErrInUse = errors.New("it is a user's primary group")

// run runs one of the tools. The manifest's names are checked, so a failure is the host's.
func run(ctx context.Context, args ...string) error {
	if err := (proc.Command{Args: args, Dir: "/"}).Run(ctx); err != nil {
		return fmt.Errorf("%s failed for %s: %w", args[0], args[len(args)-1], err)
	}
	return nil
}

// SetGroup makes or deletes a group.
func SetGroup(ctx context.Context, name string, to State) error {
	h, err := Read()
	if err != nil {
		return err
	}
	if !to.Exists {
		return h.deleteGroup(ctx, name)
	}
	if h.Groups.Number(name) != "" {
		return nil
	}
	args := []string{"groupadd"}
	if to.System {
		args = append(args, "--system")
	}
	if to.Fields[ID] != "" {
		args = append(args, "--gid", to.Fields[ID])
	}
	return run(ctx, append(args, "--", name)...)
}

func (h *Host) deleteGroup(ctx context.Context, name string) error {
	number := h.Groups.Number(name)
	if number == "" {
		shadow, err := readOptional(groupShadowFile)
		if err != nil || shadow.rows[name] == nil {
			return err
		}
		// groupdel takes only a group that is whole.
		if err := run(ctx, "groupadd", "--", name); err != nil {
			return err
		}
	}
	for _, user := range h.Users.rows {
		if user[gidColumn] == number {
			return ErrInUse
		}
	}
	return run(ctx, "groupdel", "--", name)
}

// DropHalfMadeGroup deletes a group for which groupadd was killed between its two files.
// Any other group stays, since files may carry its number.
func DropHalfMadeGroup(ctx context.Context, name string) error {
	groups, err := ReadTable(GroupFile)
	if err != nil || !durable.Exists(groupShadowFile) {
		return err
	}
	shadow, err := ReadTable(groupShadowFile)
	if err != nil {
		return err
	}
	inGroups := groups.rows[name] != nil
	inShadow := shadow.rows[name] != nil
	if inGroups == inShadow {
		return nil
	}
	return SetGroup(ctx, name, State{})
}

// SetUser makes, changes or deletes a user. It never makes or deletes a home directory.
func SetUser(ctx context.Context, name string, to State) error {
	h, err := Read()
	switch {
	case err != nil:
		return err
	case !to.Exists:
		return h.deleteUser(ctx, name, to)
	case h.Users.rows[name] == nil:
		return h.addUser(ctx, name, to)
	}
	return h.changeUser(ctx, name, to)
}

func (h *Host) changeUser(ctx context.Context, name string, to State) error {
	present, err := h.Differing(name, to.Fields)
	if err != nil {
		return err
	}
	changes := to.Fields.WithKeysOf(present)
	delete(changes, ID)
	if args := flags(changes); len(args) > 0 {
		if len(changes.Groups()) > 0 {
			args = append(args, "--append")
		}
		if err := run(ctx, slices.Concat([]string{"usermod"}, args, []string{"--", name})...); err != nil {
			return err
		}
	}
	return h.leaveGroups(ctx, name, to.Fields)
}

// LeaveAllGroups takes a user out of every group that either file lists it in.
func LeaveAllGroups(ctx context.Context, name string) error {
	h, err := Read()
	if err != nil {
		return err
	}
	none := Fields{}
	for group := range h.Groups.rows {
		none[MemberOf+group] = No
	}
	return h.leaveGroups(ctx, name, none)
}

// leaveGroups takes a user out of the groups that it is not to be in, if either file lists it there.
func (h *Host) leaveGroups(ctx context.Context, name string, fields Fields) error {
	shadow, err := readOptional(groupShadowFile)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		group, isMembership := strings.CutPrefix(key, MemberOf)
		if !isMembership || fields[key] != No {
			continue
		}
		if !h.Groups.lists(group, name) && !shadow.lists(group, name) {
			continue
		}
		if err := run(ctx, "gpasswd", "--delete", name, "--", group); err != nil {
			return err
		}
	}
	return nil
}

// flags spells fields as both useradd and usermod take them.
func flags(fields Fields) (args []string) {
	options := []struct{ key, flag string }{{ID, "-u"}, {Group, "-g"}, {Home, "-d"}, {Shell, "-s"}, {Expires, "-e"}}
	for _, option := range options {
		if value, ok := fields[option.key]; ok {
			args = append(args, option.flag, value)
		}
	}
	if groups := fields.Groups(); len(groups) > 0 {
		args = append(args, "-G", strings.Join(groups, ","))
	}
	return args
}

func (h *Host) addUser(ctx context.Context, name string, to State, options ...string) error {
	if to.Namesake != "" {
		if err := SetGroup(ctx, name, State{Exists: true, Fields: Fields{ID: to.Namesake}}); err != nil {
			return err
		}
	}
	hasOwnGroup := to.Namesake != "" || h.Groups.Number(name) != ""
	// useradd cannot put a user in the very group that it makes for it, so usermod follows.
	twoSteps := !hasOwnGroup && to.Fields.Need(name)
	first := maps.Clone(to.Fields)
	if twoSteps {
		delete(first, Group)
		delete(first, MemberOf+name)
	}
	args := slices.Concat([]string{"useradd", "--no-create-home", "--no-log-init"}, options, flags(first))
	if to.System {
		args = append(args, "--system")
	}
	if first[Group] == "" {
		if hasOwnGroup {
			args = append(args, "-g", name)
		} else {
			args = append(args, "--user-group")
		}
	}
	if err := run(ctx, append(args, "--", name)...); err != nil {
		return err
	}
	if !twoSteps {
		return nil
	}
	added, err := Read()
	if err != nil {
		return err
	}
	return added.changeUser(ctx, name, to)
}

func (h *Host) deleteUser(ctx context.Context, name string, to State) error {
	exists := h.Users.rows[name] != nil
	if !exists {
		var err error
		exists, err = completeHalfUser(ctx, name)
		if err != nil {
			return err
		}
	}
	if exists {
		// A service may still run as the user: it is restarted only once its old files are back.
		if err := run(ctx, "userdel", "--force", "--", name); err != nil {
			return err
		}
	}
	err := SetGroup(ctx, name, State{Exists: to.Namesake != "", Fields: Fields{ID: to.Namesake}})
	if errors.Is(err, ErrInUse) {
		return nil
	}
	return err
}

// completeHalfUser adds a user again if only some of the files have it, since
// userdel takes only a user that is whole. It reports whether the user is now there.
func completeHalfUser(ctx context.Context, name string) (bool, error) {
	found, err := hasTraces(name)
	if err != nil || !found {
		return false, err
	}
	err = run(ctx, "useradd", "--no-create-home", "--no-log-init", "--no-user-group", "--system", "--", name)
	return err == nil, err
}

// hasTraces reports whether any file but the first that userdel writes still has a user.
func hasTraces(name string) (bool, error) {
	for _, path := range []string{userShadowFile, GroupFile, groupShadowFile, "/etc/subuid", "/etc/subgid"} {
		t, err := readOptional(path)
		if err != nil {
			return false, err
		}
		ofGroups := path == GroupFile || path == groupShadowFile
		for row := range t.rows {
			hasUser := row == name
			if ofGroups {
				hasUser = t.lists(row, name)
			}
			if hasUser {
				return true, nil
			}
		}
	}
	return false, nil
}
