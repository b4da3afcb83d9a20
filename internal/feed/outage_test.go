package feed

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

// outageFixture is a host that has rolled back from version 2, which lost the feed at its reboot.
type outageFixture struct{ *fixture }

func newOutageFixture(t *testing.T) outageFixture {
	f := outageFixture{newFixture(t)}
	f.configure("")
	f.publish("1")
	f.takes("1")
	testkit.Check(t, f.store().Pass(t.Context(), "1"))
	f.publish("2")
	f.takes("2")
	f.rollBack()
	return f
}

func (f outageFixture) rollBack() {
	testkit.Check(f.T, f.store().Fail(f.Context(), "2", versions.CutOff, versions.CutOffReason))
	testkit.WriteTree(f, f.client.Host.State(), map[string]string{"failed/2": versions.CutOffReason, "rollback-pinned": "1"})
}

func (f outageFixture) reboot() {
	if text, err := os.ReadFile(f.client.Host.State("lost-feed")); err == nil {
		testkit.WriteTree(f, f.client.Host.State(), map[string]string{"lost-feed": strings.TrimSpace(string(text)) + "-earlier"})
	}
}

// outage has the feed drop every request while the host looks, and answer afterwards.
func (f outageFixture) outage() {
	f.serve("", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	testkit.Check(f.T, JudgeOutage(f.Context(), f.client.Host, 0))
	f.serve("", nil)
}

func (f outageFixture) pollsAndSelects(want string) {
	f.Helper()
	testkit.Check(f.T, JudgeOutage(f.Context(), f.client.Host, time.Hour))
	testkit.Must(f.client.Poll(f.Context(), f.cfg))
	testkit.Must(RetryAfterOutage(f.Context(), f.client.Host, f.cfg))
	if got := f.selected(); got != want {
		f.Fatalf("version %s is selected, want %s", got, want)
	}
}

func TestAReleaseThatMetAnOutageIsTriedOnceMore(t *testing.T) {
	f := newOutageFixture(t)
	f.reboot()
	f.outage()
	testkit.Check(t, f.store().Pause(t.Context(), time.Now().Add(time.Hour)))
	f.pollsAndSelects("1")
	testkit.Check(t, f.store().Resume(t.Context()))
	f.cfg.Window = time.Now().Add(6*time.Hour).Format("15:04") + "-" + time.Now().Add(7*time.Hour).Format("15:04")
	f.pollsAndSelects("1")
	f.cfg.Window = ""
	f.pollsAndSelects("2")

	f.rollBack()
	f.reboot()
	f.outage()
	f.pollsAndSelects("1")
}

func TestAReleaseThatCutTheHostOffIsNotTriedAgain(t *testing.T) {
	f := newOutageFixture(t)
	f.outage() // its firewall is still in force
	f.reboot()
	f.pollsAndSelects("1")
	f.outage() // a later outage says nothing about it
	f.pollsAndSelects("1")
}

func TestAnExcusedReleaseGivesWayToTheFeedsNews(t *testing.T) {
	for want, news := range map[string]func(outageFixture){
		"1": func(f outageFixture) { testkit.Must(f.Revoke(f.Context(), "", "2", false)) },
		"3": func(f outageFixture) { f.publish("3") },
	} {
		t.Run(want, func(t *testing.T) {
			f := newOutageFixture(t)
			f.reboot()
			f.outage()
			news(f)
			f.pollsAndSelects(want)
		})
	}
}
