package feed

import (
	"context"
	"crypto/rand"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/release"
	"holdfast/internal/testkit"
)

func random() string {
	data := make([]byte, 100_000)
	_, _ = rand.Read(data)
	return string(data)
}

// ship publishes a release with a large file, and with deltas. The program may be "".
func (f *fixture) ship(version, program, large string) Release {
	dir := f.TempDir()
	var files []release.File
	for name, text := range map[string]string{"manifest.yaml": "manifest_version: 1\nrelease_tag: '" + version + "'\n", "files/large": large} {
		files = append(files, release.File{Path: name, Size: int64(len(text)), Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }})
	}
	if program != "" {
		testkit.WriteTree(f, dir, map[string]string{"program": program})
		program = dir + "/program"
	}
	testkit.Check(f, bundle.Build(f.Context(), dir+"/b", version, program, files, f.Key))
	b := testkit.Must(bundle.Open(f.Context(), dir+"/b", f.Key.Public()))
	defer b.Close()
	how := to(f.cfg.Channel, 100)
	how.Deltas = 3
	return testkit.Must(f.Publish(f.Context(), b, how)).Channels[0].entries(version)[0]
}

func (f *fixture) holds(version, large string) {
	f.Helper()
	if got := testkit.ReadTree(f, f.client.Host.Versions(version, "release")); len(got) != 2 || got["files/large"] != large {
		f.Fatalf("version %s is not what was published", version)
	}
}

func TestAHostOnAnyOfTheLastReleasesFetchesOnlyADelta(t *testing.T) {
	f, large := newFixture(t), random()
	f.ship("1", script, large)
	f.takes("1")
	f.ship("2", script, large+"2")
	f.ship("3", script, large+"3")
	f.ship("4", script+"# more\n", "4"+large)
	if f.takes("4"); len(f.asked(bundleSuffix)) != 1 || len(f.asked(deltaSuffix)) != 1 {
		t.Errorf("downloaded %d bundles and %d deltas", len(f.asked(bundleSuffix)), len(f.asked(deltaSuffix)))
	}
	if f.holds("4", "4"+large); string(testkit.Must(os.ReadFile(f.client.Host.Versions("4", "holdfast")))) != script+"# more\n" {
		t.Error("the program is not the new one")
	}

	// A package upgrade has carried the release into a version of another name.
	testkit.Check(t, os.Rename(f.client.Host.Versions("4"), f.client.Host.Versions("deb")))
	f.ship("5", "", large)
	if f.takes("5"); len(f.asked(bundleSuffix)) != 1 || durable.Exists(f.client.Host.Versions("5", "holdfast")) {
		t.Error("it took the bundle, or a program that the bundle does not have")
	}
	f.holds("5", large)
}

func TestAProgramsDeltaStartsFromTheOneThatHostsKept(t *testing.T) {
	f, program := newFixture(t), amd64Program+random()
	f.ship("1", program, "")
	f.ship("2", "", "only the release changes")
	f.ship("arm", arm64Program, "")
	r := f.ship("3", program+"more", "")
	if len(r.Deltas) != 2 || r.Deltas[0].From != "2" || r.Deltas[0].Size > 1000 || r.Deltas[1].From != "1" {
		t.Errorf("the deltas are %+v", r.Deltas)
	}
}

func TestABadDeltaIsNamedAndTheBundleTaken(t *testing.T) {
	for want, spoil := range map[string]func(f *fixture, delta []byte){
		"cut short on the server": func(f *fixture, delta []byte) { f.serve(deltaSuffix, cutAfter(delta[:50], 1<<20, true)) },
		"not the file that the ind": func(f *fixture, delta []byte) {
			f.serve(deltaSuffix, cutAfter(append([]byte("x"), delta[1:]...), 1<<20, true))
		},
		"longer than the index": func(f *fixture, _ []byte) { f.serve(deltaSuffix, endless) },
		"404":                   func(f *fixture, _ []byte) { f.serve(deltaSuffix, http.NotFound) },
		"may have changed on disk": func(f *fixture, _ []byte) {
			testkit.WriteTree(f, f.client.Host.Versions("1", "release"), map[string]string{"files/large": random()})
		},
		"files/large is missing": func(f *fixture, _ []byte) {
			testkit.Check(f, os.RemoveAll(f.client.Host.Versions("1", "release", "files")))
		},
	} {
		t.Run(want, func(t *testing.T) {
			f, large := newFixture(t), random()
			f.ship("1", script, large)
			f.takes("1")
			spoil(f, testkit.Must(os.ReadFile(filepath.Join(f.Dir, f.ship("2", script, large+"2").Deltas[0].file()))))
			if res := f.takes("2"); !strings.Contains(res.Fallback, want) {
				t.Errorf("it said: %s", res.Fallback)
			}
			f.holds("2", large+"2")
		})
	}
}

func TestABadLinkIsNoReasonToFetchTheBundle(t *testing.T) {
	f, large := newFixture(t), random()
	f.ship("1", script, large)
	f.takes("1")
	delta := testkit.Must(os.ReadFile(filepath.Join(f.Dir, f.ship("2", script, large+"2").Deltas[0].file())))
	f.serve(deltaSuffix, cutAfter(delta, 70, false))
	_, _ = f.refuses("cut short")
	f.serve("", nil)
	f.restart()
	f.takes("2")
	if tries := f.asked(deltaSuffix); tries[len(tries)-1].Header.Get("Range") != "bytes=70-" || len(f.asked(bundleSuffix)) != 1 {
		t.Errorf("asked with %v, and for %d bundles", tries[len(tries)-1].Header, len(f.asked(bundleSuffix)))
	}

	// A delta that never comes does not hold the host back for ever.
	f.ship("3", script, large+"3")
	f.serve(deltaSuffix, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	for range deltaTries - 1 {
		f.restart()
		_, _ = f.refuses("418")
	}
	f.takes("3")
}

func TestAMissingBaseCostsOnlyItsDelta(t *testing.T) {
	f, large := newFixture(t), random()
	testkit.Check(t, os.Truncate(filepath.Join(f.Dir, f.ship("1", script, large).file()), 100))
	f.ship("2", script, large)
	if r := f.ship("3", script, large); len(r.Deltas) != 1 || r.Deltas[0].From != "2" {
		t.Errorf("the deltas are %+v", r.Deltas)
	}
}

func TestADamagedBundleIsNotDownloadedAgainAndAgain(t *testing.T) {
	f := newFixture(t)
	path := f.publish("1")
	sound := testkit.Must(os.ReadFile(path))
	testkit.Check(t, os.WriteFile(path, append([]byte("x"), sound[1:]...), 0o644))
	faults := func() *downloadFaults {
		x := f.index("stable")
		return loadFaults(f.client.Host.State("feed", "download"), x.Serial, x.Releases[0])
	}
	for i, wait := 1, 2*f.cfg.Interval; i < 14; i, wait = i+1, min(2*wait, 24*time.Hour) {
		_, _ = f.refuses("wrong hash")
		before := stamps(f.client.Host.Root)
		f.restart()
		_, _ = f.refuses("wrong hash")
		s := faults()
		if left := time.Until(s.Until); len(f.asked(bundleSuffix)) != i || left > wait || left < wait/2 || !maps.Equal(before, stamps(f.client.Host.Root)) {
			t.Fatalf("after %d downloads in %d rounds it waits %s, want %s, or it wrote something", len(f.asked(bundleSuffix)), i, left, wait)
		} else if i < 13 {
			s.Until = time.Now()
			testkit.Check(t, s.save())
		}
	}
	testkit.Check(t, os.WriteFile(path, sound, 0o644))
	testkit.Must(f.Refresh(t.Context(), ""))
	f.takes("1")
}

func TestASlowDownloadHoldsBackNeitherAFixNorARevocation(t *testing.T) {
	f := newFixture(t)
	for _, version := range []string{"1", "2"} {
		f.publish(version)
		f.takes(version)
	}
	f.cfg.Interval = 20 * time.Millisecond
	f.serve(filepath.Base(f.publish("3")), func(_ http.ResponseWriter, r *http.Request) {
		if len(f.index("stable").Revoked) == 0 {
			testkit.Must(f.Revoke(context.WithoutCancel(r.Context()), "", "2", false))
		} else if f.selected() == "1" {
			f.publish("4")
		}
		<-r.Context().Done()
	})
	if res := f.takes("4"); len(res.Revoked) != 1 {
		t.Errorf("got %+v", res)
	}
}
