// Package account reads the host's local users and groups from their files, and
// changes them with the system's own tools: useradd and its kin.
package account

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
)

// The files that hold accounts.
const (
	UserFile        = "/etc/passwd"
	GroupFile       = "/etc/group"
	userShadowFile  = "/etc/shadow"
	groupShadowFile = "/etc/gshadow"
	fileLimit       = 64 << 20
)

// Fields holds some of an account's settings, under the keys below. These keys are stored.
type Fields map[string]string

const (
	// ID is a user's or a group's number.
	ID = "id"
	// Group names a user's primary group.
	Group = "group"
	Home  = "home"
	Shell = "shell"
	// Expires counts days from 1970, and is empty for never.
	Expires = "expires"
	// MemberOf and a group's name make a key whose value is Yes or No.
	MemberOf = "member of "
	Yes, No  = "yes", "no"
)

// State is how an account stands, as far as one change is concerned.
type State struct {
	Exists bool   `json:"-"`
	Fields Fields `json:"fields,omitempty"`
	// System has a new account take its number from the system's range.
	System bool `json:"system,omitempty"`
	// Namesake is the number of the group that has the user's name, if there is one.
	// It matters when a user comes or goes, since useradd and userdel take that group along.
	Namesake string `json:"namesake,omitempty"`
	// Displaced lists the leftovers that have the name or the number of an account which is not there yet.
	Displaced []Leftover `json:"displaced,omitempty"`
}

// Table is one of the files: each line's columns, by name and by number.
type Table struct {
	rows  map[string][]string
	names map[string]string
}

// columns is how many a line of the shadow file has, which is the most.
const columns = 9

// The columns that are read, counted from 0.
const (
	numberColumn = 2
	// These are of the users' file.
	gidColumn   = 3
	homeColumn  = 5
	shellColumn = 6
	// membersColumn is of both files of groups, and expiresColumn of the users' shadow file.
	membersColumn = 3
	expiresColumn = 7
)

// ReadTable reads a file that has the form of /etc/passwd.
func ReadTable(path string) (Table, error) {
	t := Table{rows: map[string][]string{}, names: map[string]string{}}
	data, err := durable.ReadFile(path, fileLimit)
	for line := range strings.Lines(string(data)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) <= numberColumn {
			continue
		}
		// The C library goes by the first line that matches.
		name := fields[0]
		if t.rows[name] != nil {
			continue
		}
		row := make([]string, columns)
		copy(row, fields)
		t.rows[name] = row
		if number := row[numberColumn]; t.names[number] == "" {
			t.names[number] = name
		}
	}
	return t, err
}

// Name returns "" for a number that is not there.
func (t Table) Name(number string) string { return t.names[number] }

// Number returns "" for a name that is not there.
func (t Table) Number(name string) string { return t.column(name, numberColumn) }

func (t Table) column(name string, i int) string {
	if row := t.rows[name]; row != nil {
		return row[i]
	}
	return ""
}

// lists reports whether a group's line has the user among its members.
func (t Table) lists(group, user string) bool {
	members := strings.Split(t.column(group, membersColumn), ",")
	return slices.ContainsFunc(members, func(member string) bool { return strings.TrimSpace(member) == user })
}

// Host holds the accounts as they were at one moment.
type Host struct{ Users, Groups Table }

// Read reads the files that anyone may read. It starts no program.
func Read() (*Host, error) {
	users, userErr := ReadTable(UserFile)
	groups, groupErr := ReadTable(GroupFile)
	return &Host{Users: users, Groups: groups}, errors.Join(userErr, groupErr)
}

// GroupName returns the name of a group that is given by its name or its number.
func (h *Host) GroupName(group string) string {
	if name := h.Groups.Name(group); name != "" {
		return name
	}
	return group
}

// Field returns one of a user's settings, other than Expires.
func (h *Host) Field(user, key string) string {
	if group, ok := strings.CutPrefix(key, MemberOf); ok {
		if h.Groups.lists(group, user) {
			return Yes
		}
		return No
	}
	switch key {
	case Group:
		return h.GroupName(h.Users.column(user, gidColumn))
	case Home:
		return h.Users.column(user, homeColumn)
	case Shell:
		return h.Users.column(user, shellColumn)
	}
	return h.Users.Number(user)
}

// Has reports whether one of a user's settings, other than Expires, has a value, however the host spells it.
func (h *Host) Has(user, key, value string) bool {
	now := h.Field(user, key)
	switch key {
	case Home, Shell:
		return path.Clean(now) == path.Clean(value)
	case Group: // two groups may share a number
		return now == value || h.Groups.Number(value) == h.Users.column(user, gidColumn)
	}
	return now == value
}

// Differing returns the user's present settings, where they are not as wanted.
func (h *Host) Differing(user string, wanted Fields) (present Fields, err error) {
	present = Fields{}
	for key, value := range wanted {
		if key != Expires && !h.Has(user, key, value) {
			present[key] = h.Field(user, key)
		}
	}
	if value, asked := wanted[Expires]; asked {
		shadow, err := readOptional(userShadowFile)
		if err != nil {
			return nil, err
		}
		if now := shadow.column(user, expiresColumn); now != value {
			present[Expires] = now
		}
	}
	return present, nil
}

// Memberships returns a key for each group that lists the user, with the given value.
func (h *Host) Memberships(user, value string) Fields {
	fields := Fields{}
	for group := range h.Groups.rows {
		if h.Field(user, MemberOf+group) == Yes {
			fields[MemberOf+group] = value
		}
	}
	return fields
}

// Groups returns the groups that the fields put a user in.
func (f Fields) Groups() (groups []string) {
	for key, value := range f {
		if group := NeededGroup(key, value); group != "" && key != Group {
			groups = append(groups, group)
		}
	}
	slices.Sort(groups)
	return groups
}

// WithKeysOf returns those of the fields whose keys other has too.
func (f Fields) WithKeysOf(other Fields) Fields {
	shared := Fields{}
	for key, value := range f {
		if _, ok := other[key]; ok {
			shared[key] = value
		}
	}
	return shared
}

// Need reports whether the fields need a group, as the primary one or as another.
func (f Fields) Need(group string) bool { return f[Group] == group || f[MemberOf+group] == Yes }

// NeededGroup returns the group that must exist for a field to be set, if there is one.
func NeededGroup(key, value string) string {
	if group, ok := strings.CutPrefix(key, MemberOf); ok && value == Yes {
		return group
	}
	if key == Group {
		return value
	}
	return ""
}

// readOptional reads a file that a host need not have.
func readOptional(path string) (Table, error) {
	t, err := ReadTable(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return t, err
}
