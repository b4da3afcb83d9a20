package feed

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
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
	testkit.Check(t, reachable(t.Context()))
	if got := cdn.asked(indexSuffix); len(got) != 1 || got[0].Method != http.MethodGet {
		t.Errorf("the redirect's target got %v", got)
	}
	cdn.serve("", http.NotFound)
	testkit.WantError(t, reachable(t.Context()), "404")
	cdn.server.Close()
	testkit.WantError(t, reachable(t.Context()), "cannot reach the feed")
}

func TestAServerThatRestartsDuringACommitIsNoCutOff(t *testing.T) {
	var asked atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if n := asked.Add(1); n == 2 || n == 3 {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	host := layout.Layout{Root: t.TempDir()}
	testkit.WriteTree(t, host.Etc(), map[string]string{"config.yaml": "feed: {url: '" + server.URL + "'}"})
	reachable := Reachable(host)
	if before, after := reachable(t.Context()), reachable(t.Context()); before != nil || after != nil || asked.Load() != 4 {
		t.Errorf("after %d requests: %v, then %v", asked.Load(), before, after)
	}
}

// stalling returns a host whose feed accepts each request, and answers it with the status that is sent on the channel.
func stalling(t *testing.T) (host layout.Layout, server *httptest.Server, statuses chan<- int, abandoned *atomic.Int64) {
	answers, abandoned := make(chan int, 1), new(atomic.Int64)
	server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "wrong") {
			http.NotFound(w, r)
			return
		}
		select {
		case status := <-answers:
			w.WriteHeader(status)
		case <-r.Context().Done():
			abandoned.Add(1)
		}
	}))
	t.Cleanup(server.Close)
	host = layout.Layout{Root: t.TempDir()}
	testkit.WriteTree(t, host.Etc(), map[string]string{"config.yaml": "feed: {url: '" + server.URL + "'}"})
	return host, server, answers, abandoned
}

func TestAHungServerHoldsUpNoCommitButACutOffIsStillSeen(t *testing.T) {
	t.Parallel()
	host, server, _, abandoned := stalling(t)
	reachable := Reachable(host)
	if before, after := reachable(t.Context()), reachable(t.Context()); before != nil || after != nil || abandoned.Load() != 0 {
		t.Errorf("%v, then %v, after waiting out %d requests", before, after, abandoned.Load())
	}
	testkit.Check(t, server.Listener.Close())
	testkit.WantError(t, reachable(t.Context()), "cannot reach the feed")
}

func TestASlowServerStillShowsAWrongChannel(t *testing.T) {
	t.Parallel()
	host, server, statuses, _ := stalling(t)
	reachable := Reachable(host)
	testkit.Check(t, reachable(t.Context()))
	testkit.WriteTree(t, host.Etc(), map[string]string{"config.yaml": "feed: {channel: wrong, url: '" + server.URL + "'}"})
	statuses <- http.StatusOK
	testkit.WantError(t, reachable(t.Context()), "404")
}
