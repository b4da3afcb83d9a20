// Package state takes the state of a throw-away host, and says how two states differ.
//
// A state is read from the host itself, and from none of holdfast's records. It holds every path that
// is not as in the base root, and the packages, accounts, units, containers and firewall. No
// content is ever shown, since it may be a secret.
package state

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// Sort says what kind of thing a Key names.
type Sort string

// The sorts. Differences are listed in this order.
const (
	Package    Sort = "package"
	User       Sort = "user"
	Group      Sort = "group"
	Membership Sort = "membership"
	Password   Sort = "password"
	Unit       Sort = "unit"
	Oneshot    Sort = "oneshot unit"
	Container  Sort = "container"
	Daemon     Sort = "process"
	Firewall   Sort = "firewall"
	Path       Sort = "path"
)

func sorts() []Sort {
	return []Sort{Package, User, Group, Membership, Password, Unit, Oneshot, Container, Daemon, Firewall, Path}
}

// Key names one thing on a host.
type Key struct {
	Sort Sort
	Name string
}

// Item is the state of one thing. The zero value is that of a thing which is not there.
type Item struct {
	Exists bool
	// Value is a package's version, an account's fields, a link's target, or a hash of content.
	Value string

	// ComposeFile is the first file of a container's Compose project.
	ComposeFile string

	// The rest is for paths.
	Mode     fs.FileMode
	UID, GID uint32
	// Owner spells the two numbers by name, since two hosts may number their accounts differently.
	Owner string
	// Text is the content of a small file of text.
	Text string
	// Unread marks a path that is never compared, such as a log. Nothing below it is known.
	Unread bool
}

func (i Item) equal(other Item) bool {
	return i.Exists == other.Exists && i.Value == other.Value && i.Mode == other.Mode && i.Owner == other.Owner
}

// Role is the part that someone plays in changing a host.
type Role string

// The roles. What holdfast itself or a service has changed has none.
const (
	ByCommand   Role = "command"
	ByMigration Role = "migration"
	ByPackages  Role = "packages"
	BySeed      Role = "seed"
)

// Maker is who has given a thing its present state.
type Maker struct {
	Role Role
	// Name is a phrase such as: the action "sync".
	Name string
}

// State is a host at one moment.
type State struct {
	// items lacks the paths that are as in the base.
	items  map[Key]Item
	base   *Base
	names  accountNames
	makers map[Key]Maker
	// seeded holds all that the seed script has changed, whatever became of it since.
	seeded map[Key]bool
	// shippedBy gives the package of each path, for the packages that are not as in the base.
	shippedBy map[string]string
	// automatic holds the packages that were installed only because others need them.
	automatic map[string]bool
}

func (s *State) get(key Key) Item {
	item, changed := s.items[key]
	if key.Sort != Path {
		return item
	}
	if !changed && s.reachesBase(key.Name) {
		item = s.base.item(key.Name)
	}
	if item.Exists {
		item.Owner = s.names.spell(item.UID, item.GID)
	}
	return item
}

// reachesBase reports whether all that is above a path is still a directory, so that the base's path shows.
func (s *State) reachesBase(path string) bool {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if item, changed := s.items[Key{Path, dir}]; changed && !item.Mode.IsDir() {
			return false
		}
	}
	return true
}

// differing returns the keys of all that is not the same in two states.
func differing(a, b *State) (keys []Key) {
	all := maps.Clone(a.items)
	maps.Copy(all, b.items)
	for key := range all {
		if !a.get(key).equal(b.get(key)) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, compareKeys)
	return keys
}

func compareKeys(a, b Key) int {
	if a.Sort != b.Sort {
		return slices.Index(sorts(), a.Sort) - slices.Index(sorts(), b.Sort)
	}
	return strings.Compare(a.Name, b.Name)
}
