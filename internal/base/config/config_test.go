package config

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
)

func TestLoadFillsInDefaults(t *testing.T) {
	host := layout.Layout{Root: t.TempDir()}
	want := Config{Interval: time.Minute, MetricsFile: "/run/holdfast/holdfast.prom"}
	if got, findings := Load(host); findings != nil || got != want {
		t.Errorf("with no file: %+v, %v", got, findings)
	}
	testkit.WriteTree(t, host.Etc(), map[string]string{FileName: "\ufeffsettle: 0\r\ncheckout: /srv/app/\r\nfeed: {url: 'file:///mnt/stick'}\r\n"})
	want.Settle, want.Checkout = new(time.Duration), "/srv/app"
	want.Feed = &Feed{URL: "file:///mnt/stick", Channel: "stable", Interval: 5 * time.Minute}
	if got, findings := Load(host); findings != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, findings)
	}
}

func TestALaterProgramsFieldIsOnlyAWarning(t *testing.T) {
	c, findings := Parse("c", []byte("interval: 5s\nsetle: 1s\n"))
	if c.Interval != 5*time.Second || len(findings) != 1 || findings[0].Severity != report.Warning || !strings.Contains(findings[0].Next, `"settle"`) {
		t.Errorf("got %+v, %v", c, findings)
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"interval: 60":                          "c:1: interval must be a duration",
		"interval: 0s":                          "longer than zero",
		"rebot: false":                          "no effect here",
		"window: Sat\nfeed: {url: 'http://h'}":  "no effect here",
		"feed: {url: 'http://h', Windows: Sat}": "no effect here",
		"feed: {url: 'http://h', chanel: beta}": "no effect here",
		"checkout: app":                         "absolute path",
		"release: latest":                       `only "local"`,
		"release: local":                        "needs checkout",
		"feed: {channel: beta}":                 "needs a url",
		"feed: {url: 'ftp://u:hunter2@h/'}":     "needs a url",
		"feed: {url: 'file://mnt/stick'}":       "file:///",
		"feed: {url: 'http://h', channel: a/b}": "plain name",
		"feed:\n url: http://h\n window: Mo":    `c:3: window "Mo"`,
	} {
		c, findings := Parse("c", []byte(text))
		if err := report.Err(findings); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || c.Interval <= 0 {
			t.Errorf("%q: got %v and interval %s, want %q", text, err, c.Interval, want)
		}
	}
}

// minuteOfWeek counts from a Monday's midnight.
func minuteOfWeek(n int) time.Time {
	return time.Date(2024, 1, 1, 0, n, 0, 0, time.FixedZone("", 3600))
}

// spans lists the times of a week at which the window opens and closes.
func spans(w Window) string {
	var edges []string
	for n := range 7 * minutesPerDay {
		if w.Open(minuteOfWeek(n)) != w.Open(minuteOfWeek(n-1)) {
			edges = append(edges, map[bool]string{true: "+", false: "-"}[w.Open(minuteOfWeek(n))]+minuteOfWeek(n).Format("Mon15:04"))
		}
	}
	return strings.Join(edges, " ")
}

func TestWindows(t *testing.T) {
	for text, want := range map[string]string{
		"Mon-Tue 02:00-05:00":           "+Mon02:00 -Mon05:00 +Tue02:00 -Tue05:00",
		" monday – TUES  2:00 - 05:00 ": "+Mon02:00 -Mon05:00 +Tue02:00 -Tue05:00",
		"Sun 22:30-04:00":               "-Mon04:00 +Sun22:30",
		"Sat, Sun":                      "-Mon00:00 +Sat00:00",
		"Fri-Mon":                       "-Tue00:00 +Fri00:00",
		"Wed 00:00-24:00":               "+Wed00:00 -Thu00:00",
		"Wed,Fri 23:00-24:00":           "+Wed23:00 -Thu00:00 +Fri23:00 -Sat00:00",
	} {
		if w, err := ParseWindow(text); err != nil || spans(w) != want {
			t.Errorf("%q: got %s, %v; want %s", text, spans(w), err, want)
		}
	}
	if w, err := ParseWindow(""); err != nil || spans(w) != "" || !w.Open(minuteOfWeek(0)) {
		t.Errorf("no window is not always open: %v", err)
	}
	if w, err := ParseWindow("02:00-05:00"); err != nil || strings.Count(spans(w), "02:00") != 7 {
		t.Errorf("hours alone are not daily: %s, %v", spans(w), err)
	}
	for _, text := range []string{"Mo", "Mon-", "2-5", "02:00", "02:00-02:00", "25:00-01:00", "24:00-01:00", "02:00-05:00 UTC", "2:00pm-5:00pm"} {
		if _, err := ParseWindow(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

// A window that is accepted opens at some time.
func FuzzWindow(f *testing.F) {
	for _, text := range []string{"", "Mon-Fri 02:00-05:00", "sat,sun", "23:59-00:00", "Sun 00:00-24:00"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if w, err := ParseWindow(text); err == nil && spans(w) == "" && !w.Open(minuteOfWeek(0)) {
			t.Fatalf("%q never opens", text)
		}
	})
}
