package state

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/release"
	"holdfast/internal/release/debname"
)

// recordLimit bounds a file of accounts, or one of dpkg's.
const recordLimit = 256 << 20

// expired ends the Value of a user that cannot log in any more.
const expired = ", expired"

// textOf returns a file's text. A host that lacks the file has none of what it lists.
func textOf(path string) string {
	text, _ := durable.ReadFile(path, recordLimit)
	return string(text)
}

// rows returns the lines of a file of accounts that have at least so many fields.
func rows(path string, fields int) (all [][]string) {
	for line := range strings.SplitSeq(textOf(path), "\n") {
		if row := strings.Split(line, ":"); len(row) >= fields {
			all = append(all, row)
		}
	}
	return all
}

// accountNames holds the names of users and groups, by their numbers.
type accountNames struct{ users, groups map[string]string }

func (n accountNames) spell(uid, gid uint32) string {
	user := strconv.FormatUint(uint64(uid), 10)
	group := strconv.FormatUint(uint64(gid), 10)
	return cmp.Or(n.users[user], user) + ":" + cmp.Or(n.groups[group], group)
}

func readAccounts(root string, items map[Key]Item) accountNames {
	names := accountNames{map[string]string{}, map[string]string{}}
	for _, row := range rows(root+"/etc/group", 4) {
		names.groups[row[2]] = cmp.Or(names.groups[row[2]], row[0])
		items[Key{Group, row[0]}] = Item{Exists: true}
		for member := range strings.FieldsFuncSeq(row[3], func(r rune) bool { return r == ',' }) {
			items[Key{Membership, member + ":" + row[0]}] = Item{Exists: true}
		}
	}
	ending := map[string]string{}
	for _, row := range rows(root+"/etc/shadow", 8) {
		if row[7] == "1" {
			ending[row[0]] = expired
		}
		// These two signs alone are how a user has no password.
		if row[1] == "" || strings.Trim(row[1], "!*") != "" {
			items[Key{Password, row[0]}] = Item{Exists: true, Value: release.Hash([]byte(row[1]))}
		}
	}
	for _, row := range rows(root+"/etc/passwd", 7) {
		names.users[row[2]] = cmp.Or(names.users[row[2]], row[0])
		fields := fmt.Sprintf("group %s, home %s, shell %s", cmp.Or(names.groups[row[3]], row[3]), row[5], row[6])
		items[Key{User, row[0]}] = Item{Exists: true, Value: fields + ending[row[0]]}
	}
	return names
}

func field(paragraph, name string) string { return debname.Stanza(paragraph).Field(name) }

// readPackages adds the installed packages. One of several architectures has a value for each.
func readPackages(root string, items map[Key]Item) {
	for paragraph := range strings.SplitSeq(textOf(root+"/var/lib/dpkg/status"), "\n\n") {
		status := strings.Fields(field(paragraph, "Status"))
		if len(status) < 3 || status[2] == "not-installed" || status[2] == "config-files" {
			continue
		}
		value := field(paragraph, "Version")
		if status[2] != "installed" {
			value += ", " + status[2]
		}
		if status[0] == "hold" {
			value += ", on hold"
		}
		key := Key{Package, field(paragraph, "Package")}
		items[key] = Item{Exists: true, Value: strings.TrimPrefix(items[key].Value+" and "+value, " and ")}
	}
}

func readAutomatic(root string) map[string]bool {
	automatic := map[string]bool{}
	for paragraph := range strings.SplitSeq(textOf(root+"/var/lib/apt/extended_states"), "\n\n") {
		automatic[field(paragraph, "Package")] = field(paragraph, "Auto-Installed") == "1"
	}
	return automatic
}

// readShipments returns the package of each path, for the packages that the base lacks or has in another form.
func readShipments(root, base string) map[string]string {
	const dir = "/var/lib/dpkg/info/"
	shippedBy := map[string]string{}
	inBase, _ := os.ReadDir(base + dir) // a host without dpkg has no packages
	for _, entry := range inBase {
		if filepath.Ext(entry.Name()) == ".list" && !durable.Present(root+dir+entry.Name()) {
			addShipments(shippedBy, base+dir+entry.Name())
		}
	}
	entries, _ := os.ReadDir(root + dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".list" {
			continue
		}
		now, err := entry.Info()
		was, baseErr := os.Lstat(base + dir + entry.Name())
		if err == nil && (baseErr != nil || stampOf(was) != stampOf(now)) {
			addShipments(shippedBy, root+dir+entry.Name())
		}
	}
	return shippedBy
}

func addShipments(shippedBy map[string]string, list string) {
	name, _, _ := strings.Cut(strings.TrimSuffix(filepath.Base(list), ".list"), ":")
	for path := range strings.SplitSeq(textOf(list), "\n") {
		shippedBy[path] = name
		// A package may list its files under /lib or /bin, which lead into /usr.
		if top, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/"); top == "lib" || top == "bin" || top == "sbin" {
			shippedBy["/usr"+path] = name
		}
	}
}
