package store

import (
	"context"
	"database/sql"
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/feed/fleet"
)

// Each version of a package is stored once, and so is each list of them that some host has. A list is
// the sorted ids of its packages, each as a varint of its distance from the one before. That takes little
// more than a byte for each, so a search can read every list even if no two hosts have the same.
//
// Whoever adds or deletes a list or a package, or gives a host a list, holds the lock on the rollouts.

func encodeMembers(ids []int64) (members []byte) {
	last := int64(0)
	for _, id := range slices.Sorted(slices.Values(ids)) {
		members = binary.AppendUvarint(members, uint64(id-last))
		last = id
	}
	return members
}

// membersOf yields a list's ids in rising order.
func membersOf(members []byte) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		id := int64(0)
		for i := 0; i < len(members); {
			// Nearly every step is one byte, and a search takes millions of them.
			step, size := uint64(members[i]), 1
			if step >= 0x80 {
				step, size = binary.Uvarint(members[i:])
			}
			id += int64(step)
			if size <= 0 || !yield(id) {
				return
			}
			i += size
		}
	}
}

// StorePackages takes the list of the packages that a host has.
func (s *Store) StorePackages(ctx context.Context, host int64, list fleet.PackageList) error {
	if err := list.Check(); err != nil {
		return invalid("%v", err)
	}
	hash := list.Hash()
	return s.write(ctx, func(q *queries) error {
		// The packages may have changed since the host's report, so its next one is looked at anew.
		if q.exec("UPDATE hosts SET digest = '' WHERE id = $1", host) == 0 {
			return errUnknownHost
		}
		q.lockRollouts()
		if q.listWith(hash) == 0 {
			members := encodeMembers(q.packageIDs(list.Entries()))
			q.exec("INSERT INTO package_lists (hash, members) VALUES ($1, $2)", hash, members)
		}
		q.giveList(host, hash)
		return nil
	})
}

// listWith returns the id of the list that has a hash, or 0.
func (q *queries) listWith(hash string) (id int64) {
	if hash != "" {
		q.one(into{&id}, "SELECT id FROM package_lists WHERE hash = $1", hash)
	}
	return id
}

// packageIDs returns the ids of some entries, and adds those that are new.
func (q *queries) packageIDs(entries []string) (ids []int64) {
	known := map[string]bool{}
	var id int64
	var entry string
	add := func() {
		known[entry] = true
		ids = append(ids, id)
	}
	const find = "SELECT id, entry FROM packages WHERE entry IN (SELECT value FROM {elements}($1))"
	q.each(into{&id, &entry}, add, find, encode(entries))
	// An insert that is skipped would use up an id, and the gaps would make every later list longer.
	entries = slices.DeleteFunc(entries, func(entry string) bool { return known[entry] })
	if len(entries) > 0 {
		const insert = "INSERT INTO packages (entry) SELECT value FROM {elements}($1) RETURNING id"
		ids = append(ids, q.ids(insert, encode(entries))...)
	}
	return ids
}

// giveList gives a host the list that has a hash. If there is none, the host's packages
// are unknown, since its old list might hide a package that a search must find.
func (q *queries) giveList(host int64, hash string) {
	var old int64
	q.one(into{&old}, "SELECT package_list FROM hosts WHERE id = $1", host)
	id := q.listWith(hash)
	q.exec("UPDATE hosts SET package_list = $1 WHERE id = $2", id, host)
	const dropUnused = `DELETE FROM package_lists WHERE id = $1
		AND NOT EXISTS (SELECT 1 FROM hosts WHERE package_list = $1)`
	q.exec(dropUnused, old)
}

// membersIn returns the ids of all packages in the lists that a query gives.
func (q *queries) membersIn(query string, args ...any) (ids []int64) {
	var has []bool
	var members sql.RawBytes
	add := func() {
		for id := range membersOf(members) {
			if short := int(id) + 1 - len(has); short > 0 {
				has = append(has, make([]bool, short)...)
			}
			has[id] = true
		}
	}
	q.each(into{&members}, add, query, args...)
	ids = []int64{}
	for id, is := range has {
		if is {
			ids = append(ids, int64(id))
		}
	}
	return ids
}

// idsIn reads a JSON array of ids.
const idsIn = "SELECT CAST(value AS BIGINT) FROM {elements}"

// packagesWith returns the packages that have some ids, by name.
func (q *queries) packagesWith(ids []int64) []fleet.Package {
	list := []fleet.Package{}
	var entry string
	add := func() { list = append(list, fleet.ParseEntry(entry)) }
	q.each(into{&entry}, add, "SELECT entry FROM packages WHERE id IN ("+idsIn+"($1)) ORDER BY entry", encode(ids))
	return list
}

// sweepPackages deletes the versions of packages that no host has any longer.
func (q *queries) sweepPackages() error {
	q.lockRollouts()
	used := q.membersIn("SELECT members FROM package_lists")
	q.exec("DELETE FROM packages WHERE id NOT IN ("+idsIn+"($1))", encode(used))
	return nil
}

// Installed is a host with its packages.
type Installed struct {
	Name  string      `json:"-"`
	Facts fleet.Facts `json:"-"`
	fleet.PackageList
}

// Installed returns a host's packages, and refuses if those are not known.
func (s *Store) Installed(ctx context.Context, name string) (i Installed, err error) {
	err = s.read(ctx, func(q *queries) error {
		var status fleet.Status
		var members []byte
		const query = `SELECT name, doc, members FROM hosts LEFT JOIN standings ON host = hosts.id
			LEFT JOIN package_lists ON package_lists.id = package_list WHERE name = $1`
		if !q.one(into{&i.Name, doc(&status), &members}, query, text(name)) {
			return q.noHost(name)
		}
		if len(members) == 0 {
			return notFound("the packages of %q are not known: %s", name, whyNoPackages(status))
		}
		i.Facts = status.Facts
		i.Packages = q.packagesWith(slices.Collect(membersOf(members)))
		return nil
	})
	return i, err
}

// whyNoPackages explains why the server has no list of a host that last said this.
func whyNoPackages(s fleet.Status) string {
	switch {
	case s.State == "":
		return "it has not reported yet"
	case s.Facts.NoPackages != "":
		return s.Facts.NoPackages
	case s.Facts.Packages != "":
		return "it has yet to send its list"
	}
	return "its holdfast is too old to report them"
}

// PackageNames is what some hosts have installed between them.
type PackageNames struct {
	Names []string `json:"names"`
	// Hosts is how many were asked about. The packages of Unknown of those are not known.
	Hosts   int `json:"hosts"`
	Unknown int `json:"unknown"`
}

// PackageNames returns the names of all packages of the hosts that a selector picks. An empty one picks all.
func (s *Store) PackageNames(ctx context.Context, label string) (p PackageNames, err error) {
	err = s.read(ctx, func(q *queries) error {
		hosts, err := q.selected(label)
		if err != nil {
			return err
		}
		p.Hosts = len(hosts)
		const those = " FROM hosts WHERE id IN (" + idsIn + "($1))"
		q.one(into{&p.Unknown}, "SELECT count(*)"+those+" AND package_list = 0", encode(hosts))
		if p.Unknown == p.Hosts {
			return notFound("none of those hosts has reported its packages")
		}
		const theirLists = "SELECT members FROM package_lists WHERE id IN (SELECT package_list" + those + ")"
		ids := q.membersIn(theirLists, encode(hosts))
		names := map[string]bool{}
		for _, found := range q.packagesWith(ids) {
			names[found.Name] = true
		}
		p.Names = slices.Sorted(maps.Keys(names))
		return nil
	})
	return p, err
}

// listsWith returns, by each list's id, the versions in it that a search finds.
func (q *queries) listsWith(search packageSearch) map[int64][]string {
	var ids []int64
	versions := map[int64]string{}
	var id int64
	var entry string
	consider := func() {
		if version := fleet.ParseEntry(entry).Version; search.accepts(version) {
			ids = append(ids, id)
			versions[id] = version
		}
	}
	// The character after a space is !.
	const named = "SELECT id, entry FROM packages WHERE entry > $1 AND entry < $2 ORDER BY id"
	q.each(into{&id, &entry}, consider, named, search.name+" ", search.name+"!")
	found := map[int64][]string{}
	if len(ids) == 0 {
		return found
	}
	var members sql.RawBytes
	intersect := func() {
		next := 0
		for member := range membersOf(members) {
			if member < ids[0] {
				continue
			}
			for next < len(ids) && ids[next] < member {
				next++
			}
			if next == len(ids) {
				return
			}
			// A package may be installed for two architectures.
			if ids[next] == member && !slices.Contains(found[id], versions[member]) {
				found[id] = append(found[id], versions[member])
			}
		}
	}
	q.each(into{&id, &members}, intersect, "SELECT id, members FROM package_lists")
	return found
}

// factsText returns the facts that a search matches as a whole. Parts of them would match nearly every host.
func factsText(f fleet.Facts) string {
	whole := append([]string{f.MachineID, f.Model, f.OS, f.Kernel}, f.Addresses...)
	if strings.Join(whole, "") == "" {
		return ""
	}
	return strings.ToLower("\n" + strings.Join(whole, "\n") + "\n")
}
