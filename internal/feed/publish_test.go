package feed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"holdfast/internal/feed/feedstore"
	"holdfast/internal/testkit"
)

const (
	amd64Program = "\x7fELF\x02\x01............\x3e\x00"
	arm64Program = "\x7fELF\x02\x01............\xb7\x00"
)

func listed(x Index) (words []string) {
	for _, r := range x.Releases {
		words = append(words, fmt.Sprintf("%s/%s/%d", r.Version, r.Arch, r.Rollout))
	}
	return words
}

func (f *fixture) index(channel string) Index {
	return testkit.Must(openIndex(f.Trusted, channel, testkit.Must(os.ReadFile(f.path(channel)))))
}

func TestPublishingKeepsOneOrderForAllArchitectures(t *testing.T) {
	f := newFixture(t)
	first := f.build("1", "1", amd64Program)
	serial := testkit.Must(f.Publish(t.Context(), first, to("stable", 10))).Channels[0].Serial
	f.publish("2")
	testkit.Must(f.Publish(t.Context(), f.build("1", "1", arm64Program), to("stable", 20)))
	testkit.Must(f.Publish(t.Context(), first, to("stable", 50)))
	if x := f.index("stable"); !slices.Equal(listed(x), []string{"1/amd64/50", "1/arm64/20", "2/any/100"}) || x.Serial < serial+3 {
		t.Errorf("serial %d after %d, with %q", x.Serial, serial, listed(x))
	}

	testkit.Must(f.Revoke(t.Context(), "", "2", false))
	before := testkit.ReadTree(t, f.Dir)
	for _, program := range []string{amd64Program, script} {
		testkit.WantError(t, errorOf(f.Publish(t.Context(), f.build("1", "1", program), to("stable", 100))), "with other content")
	}
	testkit.WantError(t, errorOf(f.Publish(t.Context(), f.build("3", "2", script), to("stable", 100))), "is revoked")
	testkit.WantError(t, errorOf(f.Publish(t.Context(), first, to("../up", 100))), "not a channel's name")
	testkit.WantError(t, errorOf(f.Revoke(t.Context(), "", "9", false)), "lists no release 9")
	testkit.WantError(t, errorOf(f.Refresh(t.Context(), "beta")), "has no channel beta")
	if !maps.Equal(before, testkit.ReadTree(t, f.Dir)) {
		t.Error("a refusal changed the feed")
	}
}

func TestRevokingReachesEveryChannelAndTag(t *testing.T) {
	f := newFixture(t)
	for _, r := range [][3]string{{"beta", "1", "own"}, {"stable", "2", "shared"}, {"stable", "3", "shared"}} {
		testkit.Must(f.Publish(t.Context(), f.build(r[1], r[2], script), to(r[0], 100)))
	}
	testkit.Must(f.Revoke(t.Context(), "", "1", false))
	testkit.Must(f.Revoke(t.Context(), "stable", "2", false))
	testkit.Must(f.Revoke(t.Context(), "stable", "2", false))
	testkit.Must(f.Revoke(t.Context(), "stable", "by-hand", true))
	if got := fmt.Sprint(f.index("beta").Revoked, f.index("stable").Revoked); got != "[1 own] [1 2 by-hand]" {
		t.Errorf("revoked: %s", got)
	}
}

func TestATamperedIndexIsNotSignedAnew(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	testkit.Must(f.Revoke(t.Context(), "", "1", false))
	tampered := bytes.Replace(testkit.Must(os.ReadFile(f.path("stable"))), []byte(`["1"]`), []byte(`[]`), 1)
	testkit.Check(t, os.WriteFile(f.path("stable"), tampered, 0o644))
	if testkit.WantError(t, errorOf(f.Refresh(t.Context(), "")), "bad signature"); !bytes.Equal(tampered, testkit.Must(os.ReadFile(f.path("stable")))) {
		t.Error("it was written")
	}
}

func TestPublishersAtOnceLoseNothing(t *testing.T) {
	f := newFixture(t)
	var all sync.WaitGroup
	for i := range 6 {
		all.Go(func() { f.publish(strconv.Itoa(i)) })
	}
	if all.Wait(); len(f.index("stable").Releases) != 6 {
		t.Errorf("the index lists %q", listed(f.index("stable")))
	}
}

func TestAnIndexStaysSmallAndKeepsSomethingForEveryHost(t *testing.T) {
	var x Index
	add := func(version, arch string, rollout int) {
		testkit.Check(t, x.add(Release{Version: version, Arch: arch, SHA256: version, Rollout: rollout}))
	}
	add("rare", "arm", 100)
	for i := range 100 {
		add(strconv.Itoa(i), "amd64", 100)
	}
	for i := range 20 {
		add("canary"+strconv.Itoa(i), "amd64", 1)
	}
	if got := listed(x); len(got) != 1+KeptReleases+20 || got[0] != "rare/arm/100" || got[1] != "90/amd64/100" {
		t.Errorf("the index lists %q", got)
	}
}

const soundIndex = `{"format":1,"channel":"stable","serial":7,"expires":"2040-01-01T00:00:00Z","later":true,"releases":[{"version":"1.0","arch":"any",` +
	`"sha256":"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","size":5,"rollout":10}],"revoked":["0.9"]}`

var indexFaults = [][2]string{
	{`"format":1`, `"format":2`}, {`"format":1,`, ``}, {`"serial":7`, `"serial":-7`}, {`"expires"`, `"x"`}, {`"1.0"`, `"../1.0"`},
	{`aaa"`, `/.."`}, {`"size":5`, `"size":5000000000`}, {`"rollout":10`, `"rollout":101`}, {`"0.9"`, `""`}, {`]}`, `]}{`},
}

func TestMalformedIndexes(t *testing.T) {
	testkit.Must(parseIndex([]byte(soundIndex)))
	for _, fault := range indexFaults {
		if _, err := parseIndex([]byte(strings.Replace(soundIndex, fault[0], fault[1], 1))); err == nil {
			t.Errorf("accepted %s for %s", fault[1], fault[0])
		}
	}
}

func FuzzIndex(f *testing.F) {
	f.Add([]byte(soundIndex))
	for _, fault := range indexFaults {
		f.Add([]byte(strings.Replace(soundIndex, fault[0], fault[1], 1)))
	}
	keys := newKey(f).Public()
	f.Fuzz(func(t *testing.T, content []byte) {
		if _, err := openIndex(keys, "stable", content); err == nil {
			t.Fatal("accepted without a signature")
		}
		x, err := parseIndex(content)
		if err != nil {
			return
		}
		if again, err := json.Marshal(x); err == nil {
			testkit.Must(parseIndex(again))
		}
		if r := decide(x, hostState{}).take; r != nil && (x.revokes(r.Version, r.Tag) || filepath.Dir(r.file()) != bundlesDir) {
			t.Errorf("would take %+v", r)
		}
	})
}

// meddling is a store in which a writer without the lock comes before the first write of an index.
type meddling struct {
	feedstore.Store
	first func()
}

func (s meddling) Lock(ctx context.Context, _ bool, work func(context.Context) error) error {
	return work(ctx)
}

func (s meddling) Swap(ctx context.Context, name string, data []byte, version string) error {
	s.first()
	return s.Store.Swap(ctx, name, data, version)
}

func TestAWriterThatComesBetweenLosesNothing(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	p := f.Publisher
	p.Store = meddling{f.Store, sync.OnceFunc(func() {
		testkit.Must(f.Revoke(t.Context(), "", "1", false))
		testkit.Must(f.Prune(t.Context(), "", 1)) // which deletes the bundle that has just been uploaded
	})}
	testkit.Must(p.Publish(t.Context(), f.build("2", "2", script), to("stable", 100)))
	if f.takes("2"); !slices.Equal(f.index("stable").Revoked, []string{"1"}) {
		t.Errorf("the index is %+v", f.index("stable"))
	}
}

func TestFieldsOfALaterProgramSurviveAnEdit(t *testing.T) {
	f := newFixture(t)
	testkit.Check(t, os.WriteFile(f.path("stable"), f.Key.SealIndex([]byte(strings.Replace(soundIndex, `"size"`, `"sites":["a"],"size"`, 1))), 0o644))
	testkit.Must(f.Rollout(t.Context(), "", "1.0", 20))
	for _, field := range []string{`"later":true`, `"sites":["a"]`, `"rollout":20`} {
		if file := testkit.Must(os.ReadFile(f.path("stable"))); !bytes.Contains(file, []byte(field)) {
			t.Errorf("no %s in %s", field, file)
		}
	}
}

func TestPruningKeepsSomethingForEveryHost(t *testing.T) {
	for text, want := range map[string]string{
		"1 2 3 4":                           "3 4",
		"1 2 3:0 4:0 5:waves":               "2 4 5",
		"1 2:waves 3:waves 4:waves 5:waves": "1 2 3 4 5",
		"1:waves 2 3:waves 4:0 5:0":         "2 3 4 5",
		"1:0 2:half 3:0 4:0":                "2 3 4",
		"1 2:half 3:0 4:0":                  "1 3 4",
		"1 2 3 4:revoked 5:revoked":         "2 3 4 5",
		"1:revoked 2:foreign 3 4 5":         "2 4 5",
	} {
		x := indexOf(text)
		x.trim(2)
		var got []string
		for _, r := range x.Releases {
			got = append(got, r.Version)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("of %s it kept %s, want %s", text, got, want)
		}
	}
}

func TestAmounts(t *testing.T) {
	for amount, want := range map[Amount][2]int{"3": {3, 3}, "0": {0, 0}, "100%": {1000, 1000}, "0.7%": {7, 7}, "0.05%": {1, 0}, "NaN%": {0, 0}} {
		if got := [2]int{amount.AtLeast(1000), amount.AtMost(1000)}; got != want {
			t.Errorf("%s of 1000 is %v, want %v", amount, got, want)
		}
	}
}

func TestAFurtherArchitectureOfAHaltedVersionIsHaltedToo(t *testing.T) {
	c := &channel{Index: indexOf("1 2:0")}
	d := &draft{channels: []*channel{c}}
	how := to("stable", 100)
	how.Unnamed = Unnamed{Reach: true}
	testkit.Must(d.list(c, []Release{{Version: "2", Arch: "vax", SHA256: "late"}}, how))
	if late := c.Releases[2]; late.Arch != "vax" || late.Rollout != 0 {
		t.Errorf("the index has %+v", c.Releases)
	}
}
