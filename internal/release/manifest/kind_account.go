package manifest

import (
	"math"
	"strconv"
	"strings"
	"unicode"
)

// The kinds for accounts. Each is also the name of its driver, and the namespace of its targets.
const (
	User  = "user"
	Group = "group"
)

// UserSpec holds the fields of a user. Its primary group is the surface's Group.
type UserSpec struct {
	Name   string   `yaml:"name"`
	UID    *int     `yaml:"uid"`
	Groups []string `yaml:"groups"`
	Home   string   `yaml:"home"`
	Shell  string   `yaml:"shell"`
	System bool     `yaml:"system"`
}

// GroupSpec holds the fields of a group.
type GroupSpec struct {
	Name   string `yaml:"name"`
	GID    *int   `yaml:"gid"`
	System bool   `yaml:"system"`
}

var userKind = Kind{
	Name:   User,
	Fields: "group",
	Spec:   func() any { return &UserSpec{} },
	check:  (*checker).user,
	Wants: func(s *Surface) []Want {
		return []Want{{Driver: User, Target: User + ":" + s.Spec.(*UserSpec).Name}}
	},
}

var groupKind = Kind{
	Name:  Group,
	Spec:  func() any { return &GroupSpec{} },
	check: (*checker).group,
	Wants: func(s *Surface) []Want {
		return []Want{{Driver: Group, Target: Group + ":" + s.Spec.(*GroupSpec).Name}}
	},
}

// Home returns the home directory that a user's surface gives, and "" for any other surface.
func (s *Surface) Home() string {
	if spec, isUser := s.Spec.(*UserSpec); isUser {
		return spec.Home
	}
	return ""
}

// Account returns the name of the user or group that a surface declares under this name or number, or "".
func (m *Manifest) Account(kind, account string) string {
	for _, s := range m.Surfaces {
		if s.Kind != kind {
			continue
		}

		var name string
		var number *int
		switch spec := s.Spec.(type) {
		case *UserSpec:
			name, number = spec.Name, spec.UID
		case *GroupSpec:
			name, number = spec.Name, spec.GID
		}
		hasNumber := number != nil && strconv.Itoa(*number) == account
		if name == account || hasNumber {
			return name
		}
	}
	return ""
}

func (c *checker) user(at place, s *Surface) {
	spec := s.Spec.(*UserSpec)
	c.account(at, s, spec.Name, "uid", spec.UID)
	if s.Group != "" && !isNumber(s.Group) {
		checkAccountName(at.Key("group"), s.Group)
	}
	for i, group := range spec.Groups {
		if !isNumber(group) {
			checkAccountName(at.Key("groups").Index(i), group)
		}
	}
	spec.Home = accountPath(at, "home", spec.Home)
	spec.Shell = accountPath(at, "shell", spec.Shell)
}

func (c *checker) group(at place, s *Surface) {
	spec := s.Spec.(*GroupSpec)
	c.account(at, s, spec.Name, "gid", spec.GID)
}

// account checks the name and the number of a user or a group.
func (c *checker) account(at place, s *Surface, name, numberField string, number *int) {
	if need(at, s, "name", name) && checkAccountName(at.Key("name"), name) {
		c.claim(at, "name", s.Kind, name, s.When)
	}
	if number == nil {
		return
	}
	switch {
	case *number < 0 || *number > math.MaxInt32 || *number == math.MaxUint16: // 65535 is -1 to old programs
		at.Key(numberField).Errorf("%s must be from 0 to %d, and not 65535", numberField, math.MaxInt32)
	case (*number == 0) != (name == "root"):
		at.Key(numberField).Errorf("only root has the %s 0", numberField)
	default:
		c.claim(at, numberField, numberField, strconv.Itoa(*number), s.When)
	}
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// checkAccountName takes only names that no tool can mistake for an option, a number or a list.
func checkAccountName(at place, name string) bool {
	const longest = 32
	isWord := madeOf(strings.TrimSuffix(name, "$"), "_.-") && name[0] != '-' && name[0] != '.'
	if isWord && !isNumber(name) && len(name) <= longest {
		return true
	}
	at.Errorf("%q is not a valid name for an account\n"+
		"use up to %d letters, digits, _, . and -, with no - or . first and not only digits", name, longest)
	return false
}

// accountPath checks a path that becomes a column of /etc/passwd.
func accountPath(at place, field, text string) string {
	if text == "" {
		return ""
	}
	if strings.Contains(text, ":") || strings.ContainsFunc(text, unicode.IsControl) {
		at.Key(field).Errorf("%s may hold no colon or control character, and %q does", field, text)
		return text
	}
	text = hostPath(at, field, text)
	if text != "/" {
		text = strings.TrimSuffix(text, "/")
	}
	return text
}
