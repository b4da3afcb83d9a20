package store

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/base/layout"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/feed/selector"
)

const labelLimit = 16

// LabelList spells labels as K=V, in order.
func LabelList(labels map[string]string) (list []string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		list = append(list, key+"="+labels[key])
	}
	return list
}

func checkLabels(labels map[string]string) error {
	for key, value := range labels {
		if !layout.ValidName(key) || value != text(value) {
			const message = "label %.200q needs a name of letters, digits and . _ + ~ -, " +
				"and a value of at most %d bytes"
			return invalid(message, key, fleet.NameLimit)
		}
	}
	if len(labels) > labelLimit {
		return invalid("a host may have at most %d labels", labelLimit)
	}
	return nil
}

// setLabels replaces a host's labels, with all that follows from them. The caller has locked the host.
func (q *queries) setLabels(host int64, labels map[string]string) {
	isCanary := func(label string) bool { return strings.EqualFold(label, "canary=true") }
	canary := slices.ContainsFunc(LabelList(labels), isCanary)
	q.exec("UPDATE hosts SET labels = $1, canary = $2 WHERE id = $3", encode(labels), canary, host)
	q.exec("DELETE FROM labels WHERE host = $1", host)
	for name, value := range labels {
		q.exec("INSERT INTO labels VALUES ($1, $2, $3)", host, name, value)
	}
	q.updateSearch(host)
}

// updateSearch follows a change of a host's name or labels.
func (q *queries) updateSearch(host int64) {
	var h Host
	const query = "SELECT name, labels, version, state, note, serial_number FROM hosts WHERE id = $1"
	q.one(into{&h.Name, doc(&h.Labels), &h.Version, &h.State, &h.Note, &h.SerialNumber}, query, host)
	q.exec("UPDATE hosts SET search = $1 WHERE id = $2", h.searchText(), host)
}

// searchText returns all that a search finds any part of.
func (h Host) searchText() string {
	words := slices.Concat([]string{h.Name}, LabelList(h.Labels), []string{h.Version, h.State, h.Note, h.SerialNumber})
	return strings.ToLower(strings.Join(words, " "))
}

// Relabelling is a change to a host's labels. Those that it does not name stay.
type Relabelling struct {
	Set    map[string]string `json:"set,omitempty"`
	Remove []string          `json:"remove,omitempty"`
}

// ParseRelabelling reads words such as site=cork, which sets a label, and site-, which removes it.
func ParseRelabelling(words []string) (Relabelling, error) {
	r := Relabelling{Set: map[string]string{}}
	for _, word := range words {
		key, value, sets := strings.Cut(word, "=")
		key = strings.TrimSpace(key)
		removed, removes := strings.CutSuffix(key, "-")
		_, twice := r.Set[key]
		switch {
		case sets && !twice:
			r.Set[key] = strings.TrimSpace(value)
		case !sets && removes:
			r.Remove = append(r.Remove, removed)
		default:
			return r, fmt.Errorf("%.300q: give K=V to set a label, or K- to remove it, and each K once", word)
		}
	}
	return r, nil
}

func (r Relabelling) check() error {
	if len(r.Set)+len(r.Remove) == 0 {
		return invalid("name a label to set or to remove")
	}
	for _, key := range r.Remove {
		if _, alsoSet := r.Set[key]; alsoSet || !layout.ValidName(key) {
			return invalid("cannot remove %.200q: it must be a label's name, and not one that is also set", key)
		}
	}
	return checkLabels(r.Set)
}

// Relabel changes a host's labels, and returns all that it has then.
func (s *Store) Relabel(ctx context.Context, who, name string, r Relabelling) (labels map[string]string, err error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	err = s.write(ctx, func(q *queries) error {
		var id int64
		if !q.one(into{&id, doc(&labels)}, "SELECT id, labels FROM hosts WHERE name = $1 {for update}", text(name)) {
			return q.noHost(name)
		}
		maps.Copy(labels, r.Set)
		changes := LabelList(r.Set)
		for _, key := range r.Remove {
			delete(labels, key)
			changes = append(changes, key+"-")
		}
		if err := checkLabels(labels); err != nil {
			return err
		}
		q.lockRollouts() // they admit hosts by their labels
		q.setLabels(id, labels)
		q.audit(who, "label", "%s: %s", name, strings.Join(changes, " "))
		return nil
	})
	return labels, err
}

// Rename gives a host another name on the server. The host need not hear of it.
func (s *Store) Rename(ctx context.Context, who, name, wanted string) error {
	wanted = strings.TrimSpace(wanted)
	if !usableName(wanted) || wanted != text(wanted) || strings.ContainsFunc(wanted, unicode.IsControl) {
		const message = "%.300q cannot be a host's name, which is plain text of at most %d bytes"
		return invalid(message, wanted, fleet.NameLimit)
	}
	return s.write(ctx, func(q *queries) error {
		var id int64
		if !q.one(into{&id}, "SELECT id FROM hosts WHERE name = $1 {for update}", text(name)) {
			return q.noHost(name)
		}
		if wanted == name {
			return nil
		}
		if q.one(into{new(int64)}, "SELECT id FROM hosts WHERE name = $1", wanted) {
			return nameTaken(wanted)
		}
		q.setName(id, wanted)
		q.updateSearch(id)
		q.audit(who, "rename", "%s%q", renamedFrom(name), wanted)
		return nil
	})
}

// setName is for a name that was free a moment ago. On PostgreSQL, another transaction may have taken it since.
func (q *queries) setName(host int64, name string) {
	q.exec("UPDATE hosts SET name = $1 WHERE id = $2", name, host)
	if isDuplicate(q.err) {
		q.err = nameTaken(name)
	}
}

// renamedFrom is how the log's entry for an operator's rename begins.
func renamedFrom(name string) string { return fmt.Sprintf("%q to ", name) }

func nameTaken(name string) error {
	const message = "another host is named %s: choose another name, or have the server forget that host"
	return Refuse(http.StatusConflict, message, name)
}

// parseSelector reads the selector of a request. A label that some host has stands
// for itself, even if its value is empty or holds a comma.
func (q *queries) parseSelector(given string) (selector.Selector, error) {
	key, value, found := strings.Cut(given, "=")
	whole := selector.Term{Key: strings.TrimSpace(key), Value: strings.TrimSpace(value)}
	const query = "SELECT host FROM labels WHERE name = $1 AND value = $2 LIMIT 1"
	if found && q.one(into{new(int64)}, query, text(whole.Key), text(whole.Value)) {
		return selector.Selector{whole}, nil
	}
	s, err := selector.Parse(given)
	if err != nil {
		return nil, invalid("%v", err)
	}
	return s, nil
}

// matching returns a selector as conditions on the table of hosts, each after an AND.
// It adds its values to the parameters that the query has so far.
func matching(s selector.Selector, values []any) (where string, _ []any) {
	for _, t := range s {
		values = append(values, encode(t.Key)+":"+encode(t.Value), t.Not)
		where += fmt.Sprintf(" AND ({find}(labels, $%d) = 0) = $%d", len(values)-1, len(values))
	}
	return where, values
}

// selected returns the ids of the hosts that a request's selector picks, in order, and refuses
// one that picks none. An empty selector picks every host.
func (q *queries) selected(given string) ([]int64, error) {
	var s selector.Selector
	if given != "" {
		var err error
		if s, err = q.parseSelector(given); err != nil {
			return nil, err
		}
	}
	where, args := matching(s, nil)
	ids := q.ids("SELECT id FROM hosts WHERE TRUE"+where+" ORDER BY id", args...)
	switch {
	case len(ids) > 0:
		return ids, nil
	case given == "":
		return nil, notFound("no host has enrolled")
	}
	return nil, notFound("no host matches the selector %s", s)
}
