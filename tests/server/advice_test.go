package server

import (
	"strings"
	"testing"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

func (s *site) wantNone(text string, words ...string) {
	s.t.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			s.t.Fatalf("want no %q in:\n%s", word, text)
		}
	}
}

func TestARecipientThatHostsShareIsToldOf(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, s *site) {
		v := s.serve()
		hosts := v.simulateAll([]string{"first", "copy", "apart"})
		for i, root := range []string{"image", "image", "other"} {
			hosts[i].standing.Recipient = s.must("holdfast", "identity", "--root", root)
			hosts[i].standing.TakesOrders = true
			v.exchange(hosts[i], fleet.Report{})
		}
		s.wantWords(s.fleet("recipients"), "warning: copy shares its recipient with first,")
		list, err := s.command("fleet", "recipients", s.database).Output()
		s.check(err)
		testkit.WriteTree(t, s.dir, map[string]string{"known": string(list)})
		for _, name := range []string{"first", "copy"} {
			s.wantWords(s.fleet(signed("set", name, "A=1", "--recipients", "known")...), name+" shares its recipient")
		}
		s.wantNone(s.fleet(signed("set", "apart", "A=1")...), "shares")
		forgotten := s.fleet("forget", "copy")
		s.wantWords(forgotten, "a recipient that it shares with first", "a rekey would lock out")
		s.wantNone(forgotten, "its own recipient")
		s.wantNone(s.fleet("recipients"), "shares")
	})
}
