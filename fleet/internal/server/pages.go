package server

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"holdfast/fleet/internal/store"
	"holdfast/fleet/internal/waves"
	"holdfast/internal/feed/fleet"
)

const (
	rowsPerPage   = 50
	versionsShown = 30
	troubleShown  = 8
)

func (s *Server) addPages() {
	s.mux.Handle("GET /login", handler(loginPage))
	s.mux.Handle("POST /login", handler(s.logIn))
	s.mux.Handle("POST /logout", handler(s.logOut))
	page := func(pattern, name string, load func(*http.Request) (title string, data any, err error)) {
		serve := func(w http.ResponseWriter, r *http.Request, who store.Token) error {
			title, data, err := load(r)
			if err != nil {
				return err
			}
			status := http.StatusOK
			if list, ok := data.(hostList); ok && list.Fault != "" {
				status = http.StatusBadRequest
			}
			return show(w, r, status, who, name, title, data)
		}
		s.mux.Handle("GET "+pattern, s.withSession(store.Viewer, serve))
	}
	page("/{$}", "fleet", s.fleetPage)
	page("/hosts", "hosts", s.hostsPage)
	page("/hosts/{name}", "host", func(r *http.Request) (string, any, error) {
		h, err := s.Store.Host(r.Context(), r.PathValue("name"))
		return h.Name, h, err
	})
	page("/hosts/{name}/packages", "packages", s.packagesPage)
	s.mux.Handle("GET /hosts/{name}/sbom", s.withSession(store.Viewer, s.downloadSBOM))
	s.mux.Handle("POST /hosts/{name}/rename", s.withSession(store.Operator, s.renameFromPage))
	s.mux.Handle("POST /hosts/{name}/labels", s.withSession(store.Operator, s.relabelFromPage))
	page("/rollouts", "rollouts", func(r *http.Request) (string, any, error) {
		list, err := s.Store.Rollouts(r.Context())
		return "Rollouts", list, err
	})
	page(rolloutPath, "rollout", s.rolloutPage)
	page(rolloutPath+"/hosts", "members", s.membersPage)
	page("/log", "log", s.logPage)
	page("/orders", "orders", s.ordersPage)
	s.addOrderPages()
	s.mux.Handle("POST "+rolloutPath+"/halt", s.withSession(store.Operator, s.halt))
	s.mux.Handle("GET "+rolloutPath+"/resume", s.withSession(store.Operator, s.askToResume))
	s.mux.Handle("POST "+rolloutPath+"/resume", s.withSession(store.Operator, s.resume))
	// Even that a page is missing is told only to someone who has logged in.
	s.mux.Handle("/", s.withSession(store.Viewer, func(http.ResponseWriter, *http.Request, store.Token) error {
		return store.Refuse(http.StatusNotFound, "there is no such page")
	}))
}

// overview is the whole fleet at a glance.
type overview struct {
	Hosts, OnTrial, Attention, Silent int
	Versions                          []*versionRow
	// Current are the rollouts that are running, and each channel's newest.
	Current   []store.Rollout
	Troubled  []store.Host
	FeedFault string
	// LeftOpen is set while an upgrade has left the feed open. Closing it would cut off OldHosts.
	LeftOpen bool
	OldHosts int

	counts []store.Count
	paced  []store.Rollout
}

type versionRow struct {
	Channel, Version string
	Hosts            int
	States           []share
}

// add counts hosts into the totals, and into their version's row if there is room for it.
func (o *overview) add(c store.Count) {
	o.Hosts += c.Hosts
	o.Attention += c.Attention
	switch c.State {
	case fleet.StateTrial:
		o.OnTrial += c.Hosts
	case store.StateSilent:
		o.Silent += c.Hosts
	}
	row := o.row(c.Channel, c.Version)
	if row == nil {
		return
	}
	row.Hosts += c.Hosts
	if len(row.States) < versionsShown {
		row.States = append(row.States, share{c.State, c.Hosts})
	}
}

// row finds or adds a version's row. It returns nil if no more are shown.
func (o *overview) row(channel, version string) *versionRow {
	for _, row := range o.Versions {
		if row.Channel == channel && row.Version == version {
			return row
		}
	}
	if len(o.Versions) >= versionsShown {
		return nil
	}
	row := &versionRow{Channel: channel, Version: version}
	o.Versions = append(o.Versions, row)
	return row
}

func (s *Server) overview(ctx context.Context) (o overview, err error) {
	if o.counts, err = s.Store.Counts(ctx); err != nil {
		return o, err
	}
	for _, c := range o.counts {
		o.add(c)
	}
	rollouts, err := s.Store.Rollouts(ctx)
	seen := map[string]bool{}
	for _, r := range rollouts {
		if !r.Ended {
			o.paced = append(o.paced, r)
		}
		if r.State == waves.Running || !seen[r.Channel] {
			o.Current = append(o.Current, r)
		}
		seen[r.Channel] = true
	}
	o.FeedFault = *s.feedFault.Load()
	return o, err
}

func (s *Server) fleetPage(r *http.Request) (string, any, error) {
	o, err := s.overview(r.Context())
	if err == nil && o.Attention > 0 {
		o.Troubled, err = s.Store.Hosts(r.Context(), store.Filter{Attention: true, Limit: troubleShown})
	}
	o.LeftOpen = s.leftOpen.Load() && !s.PublicFeed
	if err == nil && o.LeftOpen {
		o.OldHosts, err = s.Store.HostsWithoutFacts(r.Context())
	}
	return "Fleet", o, err
}

// paging holds the links to the first page and the next, each "" if there is none.
type paging struct{ First, Next string }

// paginate cuts a list that was asked for with one row more than a page holds.
// cursor names the parameter that says where a page starts.
func paginate[T any](r *http.Request, list []T, cursor string, value func(T) string) ([]T, paging) {
	var p paging
	query := r.URL.Query()
	address := func() string { return (&url.URL{Path: r.URL.Path, RawQuery: query.Encode()}).String() }
	if query.Has(cursor) {
		query.Del(cursor)
		p.First = address()
	}
	if len(list) > rowsPerPage {
		list = list[:rowsPerPage]
		query.Set(cursor, value(list[rowsPerPage-1]))
		p.Next = address()
	}
	return list, p
}

// filterStates are the choices of the hosts page's filter.
var filterStates = []string{
	fleet.StateGood, fleet.StateTrial, fleet.StateUnhealthy, fleet.StateUnproven,
	fleet.StateBlocked, fleet.StateFailed, fleet.StatePaused, fleet.StateStarting,
	fleet.StateRebooting, fleet.StateStopped, store.StateSilent, store.StateEnrolled,
}

type hostList struct {
	store.Filter
	Hosts  []store.Host
	States []string
	Paging paging
	// Fault is why the search was refused.
	Fault string
	// Unsearched leads to the hosts that a search for a package has had to leave out, if there are any.
	Unsearched string
}

func (s *Server) hostsPage(r *http.Request) (string, any, error) {
	f, err := filterOf(r.URL.Query())
	if err != nil {
		return "", nil, err
	}
	f.Limit = rowsPerPage + 1
	f.State = strings.ToLower(strings.TrimSpace(f.State))
	page := hostList{Filter: f, States: filterStates}
	// A host may report any state, and the form must show the one that the list has.
	if f.State != "" && !slices.Contains(filterStates, f.State) {
		page.States = append(slices.Clip(filterStates), f.State)
	}
	hosts, err := s.Store.Hosts(r.Context(), f)
	if refusal, ok := errors.AsType[*fleet.Refusal](err); ok {
		page.Fault = refusal.Message // the form stays, so that the mistake can be mended
		return "Hosts", page, nil
	}
	page.Hosts, page.Paging = paginate(r, hosts, "after", func(h store.Host) string { return h.Name })
	if err == nil && f.Package != "" {
		page.Unsearched, err = s.unsearched(r, f)
	}
	return "Hosts", page, err
}

func (s *Server) unsearched(r *http.Request, f store.Filter) (address string, _ error) {
	f.Package = ""
	f.PackagesUnknown = true
	f.After = ""
	f.Limit = 1
	hosts, err := s.Store.Hosts(r.Context(), f)
	if len(hosts) == 0 {
		return "", err
	}
	query := r.URL.Query()
	query.Del("package")
	query.Del("after")
	query.Set("packages_unknown", "true")
	return "/hosts?" + query.Encode(), err
}

type entryList struct {
	Entries []store.Entry
	Paging  paging
}

func (s *Server) logPage(r *http.Request) (string, any, error) {
	before, err := number(r.URL.Query(), "before")
	if err != nil {
		return "", nil, err
	}
	var page entryList
	entries, err := s.Store.Log(r.Context(), int64(before), rowsPerPage+1)
	id := func(e store.Entry) string { return strconv.FormatInt(e.ID, 10) }
	page.Entries, page.Paging = paginate(r, entries, "before", id)
	return "Log", page, err
}
