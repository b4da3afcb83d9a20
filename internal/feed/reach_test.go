package feed

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestTheProbeFollowsRedirectsAsAPollDoes(t *testing.T) {
	f, cdn := newFixture(t), &fixture{T: t}
	cdn.Dir, cdn.server = f.Dir, httptest.NewServer(cdn)
	defer cdn.server.Close()
	f.publish("1")
	f.configure("")
	f.serve("", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, cdn.server.URL+r.URL.Path, http.StatusFound)
	})
	reachable := Reachable(f.client.Host)
	check(t, reachable(t.Context()))
	if got := cdn.asked(indexSuffix); len(got) != 1 || got[0].Method != http.MethodGet {
		t.Errorf("the redirect's target got %v", got)
	}
	cdn.serve("", http.NotFound)
	wantError(t, reachable(t.Context()), "404")
	cdn.server.Close()
	wantError(t, reachable(t.Context()), "cannot reach the feed")
}
