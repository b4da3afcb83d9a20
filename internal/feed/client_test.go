package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

// stamps changes with any write below dir.
func stamps(dir string) map[string]string {
	found := map[string]string{}
	_ = filepath.Walk(dir, func(path string, info fs.FileInfo, _ error) error {
		st := info.Sys().(*syscall.Stat_t)
		found[path] = fmt.Sprint(st.Ino, st.Ctim, st.Size)
		return nil
	})
	return found
}

func TestNothingNewIsOneConditionalRequestAndNoWrite(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	past := time.Now().Add(-time.Hour)
	testkit.Check(t, os.Chtimes(f.path("stable"), past, past))
	if res := f.takes("1"); res.Read.IsZero() || time.Until(res.Expires) < 50*time.Minute {
		t.Errorf("got %+v", res)
	}
	before, requests := stamps(f.client.Host.Root), len(f.asked(""))
	f.takes("")
	if all := f.asked(""); len(all) != requests+1 || all[requests].Header.Get("If-Modified-Since") == "" {
		t.Errorf("made %d requests, the first with %v", len(all)-requests, all[requests].Header)
	}
	f.restart()
	if f.takes(""); !maps.Equal(before, stamps(f.client.Host.Root)) {
		t.Error("something was written")
	}
	f.publish("2")
	f.takes("2")
	if left := testkit.ReadTree(t, f.client.Host.State("feed", "download")); len(left) > 0 {
		t.Errorf("%d downloads are left", len(left))
	}
}

func TestTwoIndexesInOneSecondAreBothSeen(t *testing.T) {
	f := newFixture(t)
	f.serve(indexSuffix, func(w http.ResponseWriter, r *http.Request) {
		second := time.Unix(1e9, 0)
		w.Header().Set("Date", second.UTC().Format(http.TimeFormat))
		w.Header().Set("ETag", `"second-size"`)
		http.ServeContent(w, r, "", second, bytes.NewReader(testkit.Must(os.ReadFile(f.path("stable")))))
	})
	for _, version := range []string{"1", "2"} {
		f.publish(version)
		f.takes(version)
	}
}

func TestBadIndexesAreRefusedByName(t *testing.T) {
	f := newFixture(t)
	read := func(channel string) []byte { return testkit.Must(os.ReadFile(f.path(channel))) }
	f.publish("1")
	old := read("stable")
	testkit.Must(f.Refresh(t.Context(), ""))
	f.takes("1")
	f.publish("2")
	good := read("stable")
	testkit.Must(f.Publish(t.Context(), f.build("3", "3", script), to("beta", 100)))
	f.Lifetime = -time.Second
	testkit.Must(f.Refresh(t.Context(), "stable"))
	expired := read("stable")
	content := testkit.Must(f.Trusted.OpenIndex(good))
	f.useKey("stranger")
	testkit.Check(t, os.Remove(f.client.Host.Etc("keys", "stranger.pub")))
	for want, file := range map[string][]byte{
		"older serial":                 old,
		"wrong channel":                read("beta"),
		"expired index":                expired,
		"which is not trusted":         f.Key.SealIndex(content),
		"bad signature: the file was":  bytes.Replace(good, []byte(`"2"`), []byte(`"4"`), 1),
		"changed or cut short":         good[:len(good)-9],
		"not a signed index":           []byte("<html>Please log in</html>"),
		"larger than the limit of 1 M": make([]byte, indexLimit+1),
	} {
		f.serve(indexSuffix, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(file) })
		f.restart()
		before := stamps(f.client.Host.Root)
		if res, err := f.refuses(want); report.ReleaseAtFault(err) || !res.Read.IsZero() || res.Expires.IsZero() {
			t.Errorf("%s: got %+v", want, res)
		}
		if !maps.Equal(before, stamps(f.client.Host.Root)) {
			t.Errorf("%s: something was written", want)
		}
	}
	f.serve(indexSuffix, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(good) })
	f.takes("2")
}

func TestAnIndexExpiresThoughTheServerSaysNotModified(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	f.Lifetime = 3 * time.Second
	testkit.Must(f.Refresh(t.Context(), ""))
	past := time.Now().Add(-time.Hour)
	testkit.Check(t, os.Chtimes(f.path("stable"), past, past))
	testkit.Eventually(t, "the expiry", func() bool {
		_, err := f.client.Poll(t.Context(), f.cfg)
		return err != nil
	})
	_, _ = f.refuses("expired index")
	f.Lifetime = time.Hour
	testkit.Must(f.Refresh(t.Context(), ""))
	testkit.Check(t, errorOf(f.client.Poll(t.Context(), f.cfg)))
}

func errorOf[T any](_ T, err error) error { return err }

func TestEachFeedAndChannelHasItsOwnSerial(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	old := testkit.Must(os.ReadFile(f.path("stable")))
	f.empty(1 << 50)
	f.takes("")
	testkit.Check(t, os.WriteFile(f.path("stable"), old, 0o644))

	f.cfg.Channel = "beta"
	f.publish("2")
	f.takes("2")
	f.cfg.URL, f.cfg.Channel = "file://"+f.Dir, "stable"
	f.takes("1")

	f.cfg.URL = f.server.URL + "/?signature=renewed"
	f.restart()
	_, _ = f.refuses("older serial")
}

func TestARotatedKeyLeavesNothingBehind(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	f.takes("1")
	// The old key's last word is a serial that nothing could follow.
	f.empty(1 << 62)
	past := time.Now().Add(-time.Hour)
	testkit.Check(t, os.Chtimes(f.path("stable"), past, past))
	f.takes("")
	signedByOld := f.build("old", "old", script)

	f.useKey("second")
	testkit.Check(t, os.Remove(f.client.Host.Etc("keys", "first.pub")))
	_, _ = f.refuses("which is not trusted")
	testkit.Check(t, os.Remove(f.path("stable")))
	f.publish("2")
	f.takes("2")

	testkit.Must(f.Publish(t.Context(), signedByOld, to("stable", 100)))
	_, _ = f.refuses("deliver old: its bundle: bad signature")
}

func TestAFailedVersionIsDownloadedOnce(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	f.takes("1")
	f.publish("2")
	f.takes("2")
	testkit.WriteTree(t, f.client.Host.State(), map[string]string{"failed/2": "it crashed\n"})
	f.takes("")
	testkit.Check(t, os.RemoveAll(f.client.Host.Versions("2")))
	f.takes("")

	f.publish("3")
	f.client.Deliver = func(context.Context, *bundle.Bundle) error {
		return report.BlameRelease(errors.New("it does not lint"))
	}
	if _, err := f.refuses("deliver 3: it does not lint"); report.ReleaseAtFault(err) {
		t.Error("the running release would be blamed")
	}
	f.restart()
	if f.takes(""); !strings.Contains(f.store().Read().Failed["3"], "it does not lint") {
		t.Errorf("failures: %q", f.store().Read().Failed)
	}

	f.publish("4")
	f.client.Deliver = func(context.Context, *bundle.Bundle) error { return syscall.ENOSPC }
	_, _ = f.refuses("no space left")
	f.client.Deliver = f.deliver
	if f.takes("4"); len(f.asked(".tar.gz")) != 4 {
		t.Errorf("%d downloads of 4 versions", len(f.asked(".tar.gz")))
	}
}

func TestRevokingMovesTheSelection(t *testing.T) {
	f := newFixture(t)
	for _, version := range []string{"1", "2"} {
		f.publish(version)
		f.takes(version)
	}
	testkit.Check(t, os.CopyFS(f.client.Host.Versions("deb"), os.DirFS(f.client.Host.Versions("2"))))
	testkit.Check(t, f.store().Restamp(t.Context(), "deb"))
	testkit.Must(f.Revoke(t.Context(), "", "2", false))
	f.cfg.Window = closedWindow()

	testkit.WriteTree(t, f.client.Host.State(), map[string]string{"rollback-pinned": "2\n", "hold": "\n", "paused-until": inAnHour()})
	for _, delay := range [][2]string{{"paused-until", string(Paused)}, {"hold", string(Held)}} {
		if res := f.takes(""); string(res.Why) != delay[1] || f.selected() != "2" {
			t.Fatalf("with %s: got %+v, and %s is selected", delay[0], res, f.selected())
		}
		testkit.Check(t, os.Remove(f.client.Host.State(delay[0])))
	}
	if res := f.takes(""); !slices.Equal(res.Revoked, []string{"deb", "2"}) || f.selected() != "1" {
		t.Fatalf("got %+v, and %s is selected", res, f.selected())
	}
	before := stamps(f.client.Host.Root)
	if res := f.takes(""); len(res.Revoked) > 0 || !maps.Equal(before, stamps(f.client.Host.Root)) {
		t.Errorf("it was revoked again: %+v", res)
	}

	f.publish("3")
	if res := f.takes(""); res.Waiting != "3" || res.Why != OutsideWindow {
		t.Errorf("got %+v", res)
	}
	testkit.Must(f.Revoke(t.Context(), "", "1", false))
	if f.takes("3"); f.selected() != "3" {
		t.Errorf("%s is selected", f.selected())
	}
}

func inAnHour() string { return fmt.Sprintln(time.Now().Add(time.Hour).Unix()) }

func closedWindow() string {
	return time.Now().Add(6*time.Hour).Format("15:04") + "-" + time.Now().Add(7*time.Hour).Format("15:04")
}

func TestAPauseDuringADownloadHoldsItBack(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	f.client.Progress = func(_, _ int64) {
		testkit.WriteTree(t, f.client.Host.State(), map[string]string{"paused-until": inAnHour()})
	}
	if res := f.takes(""); res.Why != Paused {
		t.Errorf("got %+v", res)
	}
	testkit.Check(t, os.Remove(f.client.Host.State("paused-until")))
	if f.takes("1"); len(f.asked(".tar.gz")) != 1 {
		t.Error("it was downloaded again")
	}
}

func TestTheRolloutGoesByMachineID(t *testing.T) {
	f := newFixture(t)
	const id = "0123456789abcdef0123456789abcdef"
	testkit.WriteTree(t, f.client.Host.Root, map[string]string{"etc/machine-id": id + "\n"})
	b := f.build("1.0", "1.0", script)
	testkit.Must(f.Publish(t.Context(), b, to("stable", Place(id, "1.0"))))
	f.takes("")
	testkit.Must(f.Publish(t.Context(), b, to("stable", Place(id, "1.0")+1)))
	f.takes("1.0")
}

func TestAFeedInTroubleIsAskedLessOften(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	within := func(res Result, low, high time.Duration) {
		t.Helper()
		if res.Next < low || res.Next > high {
			t.Errorf("next poll in %s, want %s to %s", res.Next, low, high)
		}
	}
	answer := func(code int, header ...string) Result {
		f.serve("", func(w http.ResponseWriter, _ *http.Request) {
			for pair := range slices.Chunk(header, 2) {
				w.Header().Set(pair[0], pair[1])
			}
			w.WriteHeader(code)
		})
		res, _ := f.refuses(fmt.Sprint("the server answered ", code))
		return res
	}
	for _, minutes := range []time.Duration{2, 4, 8, 8} {
		within(answer(503), minutes*48*time.Second, minutes*72*time.Second)
	}
	within(answer(429, "Retry-After", "7200"), 2*time.Hour, 3*time.Hour)
	within(answer(429, "Retry-After", "Sun, 09 Sep 2001 04:00:00 GMT", "Date", "Sun, 09 Sep 2001 02:00:00 GMT"), 2*time.Hour, 3*time.Hour)
	within(answer(429, "Retry-After", "99999999999999999999"), 24*time.Hour, 36*time.Hour)
	within(answer(429, "Retry-After", "soon"), 6*time.Minute, 10*time.Minute)

	f.serve("", nil)
	waits := map[time.Duration]bool{f.takes("1").Next: true}
	for range 5 {
		res := f.takes("")
		within(res, 48*time.Second, 72*time.Second)
		waits[res.Next] = true
	}
	if len(waits) < 5 {
		t.Errorf("no jitter in %v", waits)
	}
	f.server.Close()
	_, _ = f.refuses("connection refused")
}

func TestAReleaseThatCameByHandIsNoNewsOnceRetired(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	f.takes("1")
	testkit.Check(t, os.Remove(f.client.Host.State("feed", "taken")))
	f.takes("")
	testkit.Check(t, os.Rename(f.client.Host.Versions("1"), f.client.Host.Versions("fix")))
	testkit.WriteTree(t, f.client.Host.Versions("fix"), map[string]string{"release/manifest.yaml": "manifest_version: 1\n"})
	f.takes("")
}

func TestRetryDoesNotBringBackARevokedRelease(t *testing.T) {
	f := newFixture(t)
	for _, version := range []string{"1", "2"} {
		f.publish(version)
		f.takes(version)
	}
	testkit.Must(f.store().Revoke(t.Context(), []string{"2"}, versions.Revoked, versions.RevokedReason))
	testkit.WantError(t, errorOf(f.store().Retry(t.Context(), "2")), "revoked")
	if forgot := testkit.Must(f.store().Retry(t.Context(), "")); forgot != "" || f.selected() != "1" {
		t.Errorf("forgot %q, and selected %s", forgot, f.selected())
	}
}

func TestAReleaseWithWavesIsTakenOnlyOnceAdmitted(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	plan := to("stable", 100)
	plan.Waves = &Waves{Sizes: []Amount{"1", "100%"}, Tolerate: "0", DeadlineSeconds: 60}
	if x := testkit.Must(f.Publish(t.Context(), f.build("2", "2", script), plan)).Channels[0]; x.Releases[1].Rollout != 0 {
		t.Errorf("a program that knows no waves would take %+v", x.Releases[1])
	}
	f.takes("1")
	if res := f.takes(""); res.Waiting != "2" || res.Why != NotAdmitted {
		t.Errorf("with no server: %+v", res)
	}
	// The rollout halts during the download, and is resumed later.
	var asked []bool
	f.client.Admit = func(_ context.Context, _ Release, downloaded bool) bool {
		asked = append(asked, downloaded)
		return len(asked) != 2
	}
	f.takes("")
	if f.takes("2"); fmt.Sprint(asked) != "[false true false true]" || len(f.asked(".tar.gz")) != 2 {
		t.Errorf("asked %v, with %d downloads", asked, len(f.asked(".tar.gz")))
	}
}
