package store

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

// notices has two servers look for trouble, and returns what the webhook then gets.
func (f *fixture) notices(second *Store) (list []Notice) {
	f.Helper()
	f.must(f.Alert(f.Context()))
	f.must(second.Alert(f.Context()))
	for more := true; more; {
		more = false
		f.must(f.Notify(f.Context(), time.Second, func(n Notice) error {
			list = append(list, n)
			more = true
			return nil
		}))
	}
	return list
}

var alertTests = map[string]func(*fixture){
	"an outage is one notice, and a host is told of again only for new trouble": func(f *fixture) {
		second := f.another()
		hosts := f.hosts("<h>", 12, nil)
		told := func(minutes int, reporting ...*host) string {
			var texts []string
			for range 4 * minutes {
				f.clock.Add(15_000)
				for _, h := range reporting {
					h.tell()
				}
				f.must(f.Tick(f.Context(), f.listening))
				for _, n := range f.notices(second) {
					texts = append(texts, fmt.Sprintf("%s, %s; %s", n.Text, n.Attention.Groups[0].Names[0], n.Attention.Groups[0].Reason))
				}
			}
			return strings.Join(texts, "\n")
		}
		// The last reports before the outage are spread over an interval.
		for _, h := range hosts {
			f.bakes(5*time.Second, h)
		}
		equal(f, "told", told(7, hosts[:2]...), "10 hosts need attention: 10 silent, <h>10; silent")
		hosts[0].fallsIll()
		equal(f, "told of a short illness", told(1, hosts...), "")
		hosts[0].passes("1")
		hosts[1].fails("2", "its check failed")
		equal(f, "told", told(4, hosts...), "1 host needs attention: 1 in other trouble, <h>1; 2 failed: its check failed")
		equal(f, "told", told(6, hosts[3:]...), "3 hosts need attention: 3 silent, <h>0; silent")
	},

	"an index is told of once near its end, and once when it has expired": func(f *fixture) {
		second := f.another()
		const day = 24 * time.Hour
		sign := func(life time.Duration) {
			f.index.Serial = f.now().Unix()
			f.index.Expires = f.now().Add(life)
			f.republish()
		}
		events := func(wait time.Duration) (text string) {
			f.clock.Add(wait.Milliseconds())
			for _, n := range f.notices(second) {
				text += n.Event + " " + n.Index.Channel
			}
			return text
		}
		sign(90 * day)
		equal(f, "told", events(82*day), "")
		equal(f, "told", events(2*day), "expiring stable")
		equal(f, "told", events(5*day), "")
		equal(f, "told", events(2*day), "expired stable")
		equal(f, "told", events(day), "")
		sign(day)
		equal(f, "told", events(17*time.Hour), "")
		equal(f, "told", events(2*time.Hour), "expiring stable")
	},

	"a host may download until it is forgotten, and an invitation until it ends": func(f *fixture) {
		open, err := f.FeedLeftOpen(f.Context())
		f.must(err)
		equal(f, "a new feed is open", open, false)
		h := f.hosts("h", 1, nil)[0]
		used, expired := f.invite(1, nil), f.invite(1, nil)
		for _, secret := range []string{h.credential, used, expired} {
			f.must(f.MayDownload(f.Context(), secret))
		}
		_, err = f.Enrol(f.Context(), enrolment(used, "box"))
		f.must(err)
		f.refused(f.MayDownload(f.Context(), used), http.StatusUnauthorized, "neither")
		f.must(f.Forget(f.Context(), "ann", "h0"))
		f.after(time.Hour)
		for _, secret := range []string{h.credential, expired, ""} {
			f.refused(f.MayDownload(f.Context(), secret), http.StatusUnauthorized, "neither")
		}
	},
}
