package server

import (
	"net/http"
	"net/url"
	"strconv"

	"holdfast/fleet/internal/store"
	"holdfast/fleet/internal/waves"
)

const rolloutPath = "/rollouts/{channel}/{version}"

func (s *Server) rolloutOf(r *http.Request) (store.RolloutDetail, error) {
	return s.Store.Rollout(r.Context(), r.PathValue("channel"), r.PathValue("version"))
}

func backToRollout(w http.ResponseWriter, r *http.Request) {
	http.Redirect(w, r, link("rollouts", r.PathValue("channel"), r.PathValue("version")), http.StatusSeeOther)
}

func (s *Server) rolloutPage(r *http.Request) (string, any, error) {
	d, err := s.rolloutOf(r)
	return "Rollout of " + d.Version + " (" + d.Status() + ")", d, err
}

func (s *Server) halt(w http.ResponseWriter, r *http.Request, who store.Token) error {
	if err := s.Store.Halt(r.Context(), who.Name, r.PathValue("channel"), r.PathValue("version")); err != nil {
		return err
	}
	backToRollout(w, r)
	return nil
}

// question asks whether to resume a rollout. Again is set if the answer was to an earlier state of it.
type question struct {
	store.RolloutDetail
	Again bool
}

func (s *Server) askToResume(w http.ResponseWriter, r *http.Request, who store.Token) error {
	d, err := s.rolloutOf(r)
	if err != nil {
		return err
	}
	if d.State != waves.Halted || d.Ended {
		backToRollout(w, r)
		return nil
	}
	q := question{d, r.PostFormValue("halt") != ""}
	return show(w, r, http.StatusOK, who, "resume", "Resume the rollout of "+d.Version+"?", q)
}

// resume lifts only the halt that the operator was asked about, and asks again if there is another by now.
func (s *Server) resume(w http.ResponseWriter, r *http.Request, who store.Token) error {
	halt := r.PostFormValue("halt")
	resumed, err := s.Store.ResumeFrom(r.Context(), who.Name, r.PathValue("channel"), r.PathValue("version"), halt)
	if err != nil {
		return err
	}
	if !resumed {
		return s.askToResume(w, r, who)
	}
	backToRollout(w, r)
	return nil
}

// memberList is a page of the hosts behind one of a rollout's counts.
type memberList struct {
	store.MemberFilter
	Rollout store.Rollout
	Members []store.Member
	Paging  paging
}

func (s *Server) membersPage(r *http.Request) (string, any, error) {
	query := r.URL.Query()
	wave, err := number(query, "wave")
	if err != nil {
		return "", nil, err
	}
	after, err := number(query, "after")
	if err != nil {
		return "", nil, err
	}
	d, err := s.rolloutOf(r)
	if err != nil {
		return "", nil, err
	}
	if wave > len(d.Waves) {
		return "", nil, store.Refuse(http.StatusNotFound, "the rollout has no wave %d", wave)
	}
	page := memberList{Rollout: d.Rollout, MemberFilter: store.MemberFilter{
		Stage: waves.Stage(query.Get("stage")),
		Wave:  wave,
		Group: query.Get("group"),
		After: int64(after),
		Limit: rowsPerPage + 1,
	}}
	members, err := s.Store.Members(r.Context(), d.Channel, d.Version, page.MemberFilter)
	id := func(m store.Member) string { return strconv.FormatInt(m.ID, 10) }
	page.Members, page.Paging = paginate(r, members, "after", id)
	return "Hosts in the rollout of " + d.Version, page, err
}

// membersLink leads to a rollout's hosts at one stage. Wave 0 stands for all waves.
func membersLink(r store.Rollout, stage waves.Stage, wave int) string {
	query := url.Values{"stage": {string(stage)}}
	if wave > 0 {
		query.Set("wave", strconv.Itoa(wave))
	}
	return link("rollouts", r.Channel, r.Version, "hosts") + "?" + query.Encode()
}

// linkedShare is a count with the address of its hosts.
type linkedShare struct {
	share
	Link string
}

func linkedStages(r store.Rollout, t waves.Tally, wave int) (list []linkedShare) {
	for _, s := range stages(t) {
		if s.N > 0 {
			list = append(list, linkedShare{s, membersLink(r, waves.Stage(s.Name), wave)})
		}
	}
	return list
}

// linkedGroup is a group with the address of all its hosts.
type linkedGroup struct {
	store.Group
	Link string
}

func linkedGroups(r store.Rollout, groups []store.Group) (list []linkedGroup) {
	for _, g := range groups {
		list = append(list, linkedGroup{g, membersLink(r, g.Stage, 0) + "&group=" + g.Key})
	}
	return list
}
