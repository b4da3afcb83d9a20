package config

import (
	"testing"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
)

func TestAnEnrolmentSetsTheFeedWhateverTheFileSays(t *testing.T) {
	const enrolment = `{"server": "https://fleet.invalid", "feed": "https://fleet.invalid/feed", "channel": "beta", "ca_file": "/ca"}`
	plain := Feed{URL: "https://fleet.invalid/feed", Channel: "beta", Interval: DefaultFeedInterval, CAFile: "/ca"}
	tuned := plain
	tuned.Interval, tuned.Window = time.Minute, "Sat"
	for text, want := range map[string]Feed{
		"": plain, "feed: {interval: 1m, window: Sat}": tuned,
		"feed: {url: 'https://old.invalid', token_file: /old-token, ca_file: /old-ca}": plain,
	} {
		host := layout.Layout{Root: t.TempDir()}
		testkit.WriteTree(t, host.Etc(), map[string]string{FileName: text, EnrolmentName: enrolment})
		if c, findings := Load(host); c.Feed == nil || *c.Feed != want || len(findings) > 0 && findings[0].Severity != "info" {
			t.Errorf("%q gives %+v, %v", text, c.Feed, findings)
		}
	}
}
