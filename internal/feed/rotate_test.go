package feed

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"holdfast/internal/base/durable"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
	"holdfast/internal/testkit"
)

// rotate hands the feed to a new key that the host has never seen, and returns the publisher as it was.
func (f *fixture) rotate() Publisher {
	old, key := f.Publisher, newKey(f)
	testkit.Must(f.Rotate(f.Context(), key))
	f.Key, f.Trusted = key, key.Public()
	return old
}

// forge serves an index that p's key signed, with a serial that no other could follow.
func (f *fixture) forge(p Publisher, rotatedTo string) {
	file := p.Key.SealIndex([]byte(`{"format":1,"channel":"stable","serial":99999999999,"expires":"2099-01-01T00:00:00Z","rotated_to":"` + rotatedTo + `"}`))
	f.serve(indexSuffix, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(file) })
}

func TestAHostThatSleptThroughTwoRotationsFollowsTheFeed(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	f.takes("1")
	f.forge(f.Publisher, "")
	f.takes("")
	// A cache still has the signature that the first key gave this bundle.
	signature := testkit.Must(os.ReadFile(f.publish("2") + bundle.SignatureSuffix))
	byFirst := f.build("by-hand", "by-hand", script)
	first, second := f.rotate(), f.rotate()
	f.serve(bundle.SignatureSuffix, cutAfter(signature, 1<<20, true))
	f.takes("2")

	before, requests := stamps(f.client.Host.Root), len(f.asked(""))
	if f.takes(""); len(f.asked("")) != requests+1 || !maps.Equal(before, stamps(f.client.Host.Root)) {
		t.Error("a quiet poll wrote something, or asked for more than the index")
	}
	// A rollback to a release that manages the first key's file brings that back.
	testkit.Check(t, os.Rename(f.client.Host.Etc("keys", "first.pub.retired"), f.client.Host.Etc("keys", "first.pub")))
	for _, retired := range []Publisher{first, second} {
		f.forge(retired, "")
		f.restart()
		_, _ = f.refuses("is retired")
		testkit.WantError(t, errorOf(retired.Refresh(t.Context(), "")), "is retired")
		testkit.WantError(t, errorOf(f.Rotate(t.Context(), retired.Key)), "is retired")
	}
	testkit.WantError(t, f.deliverFile(t.Context(), byFirst.Path()), "is retired")
	f.serve("", nil)
	f.publish("3")
	f.takes("3")
}

func TestAHostThatHasTheNewKeyAlreadyStillRetiresTheOld(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	old := f.Publisher
	f.useKey("second")
	testkit.Must(old.Rotate(t.Context(), f.Key))
	f.takes("1")
	f.forge(old, "")
	_, _ = f.refuses("is retired")
}

func TestABrokenChainIsNamed(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	f.rotate()
	path := filepath.Join(f.Dir, bundle.ChainName)
	short := testkit.Must(os.ReadFile(path))
	f.rotate()
	sound := testkit.Must(os.ReadFile(path))
	for _, c := range []struct {
		want string
		file []byte
	}{
		{"broken key chain: unexpected end", sound[:len(sound)/2]},
		{"broken key chain: link 1 is not signed", bytes.Replace(sound, []byte("to_signature"), []byte("other"), 1)},
		{"broken key chain: link 1 is not signed", bytes.Replace(sound, []byte("from_signature"), []byte("other"), 1)},
		{"broken key chain: link 2 is not signed", bytes.Replace(sound, []byte(f.Trusted.Current()[0]), []byte(newKey(t).Public().Current()[0]), 1)},
		{"broken key chain: it does not lead", short},
		{"key chain is missing", nil},
	} {
		if testkit.Check(t, os.WriteFile(path, c.file, 0o644)); c.file == nil {
			testkit.Check(t, os.Remove(path))
		}
		_, _ = f.refuses(c.want)
		testkit.WantError(t, errorOf(f.Refresh(t.Context(), "")), "broken key chain")
	}
	testkit.Check(t, os.WriteFile(path, append([]byte("\ufeff"), bytes.ReplaceAll(sound, []byte("\n"), []byte("\r\n"))...), 0o644))
	f.takes("1")
}

func TestAForkedChainIsNamed(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	thief, stolen, other := f.Publisher, t.TempDir(), newKey(t)
	testkit.Check(t, os.CopyFS(stolen, os.DirFS(f.Dir)))
	thief.Store = feedstore.Dir(stolen)
	testkit.Must(thief.Rotate(t.Context(), other))
	testkit.WantError(t, errorOf(f.rotate().Rotate(t.Context(), other)), "is retired")
	f.takes("1")
	before := testkit.ReadTree(t, f.client.Host.Root)
	f.serve("", http.FileServer(http.Dir(stolen)).ServeHTTP)
	f.restart()
	if _, _ = f.refuses("forked key chain"); !maps.Equal(before, testkit.ReadTree(t, f.client.Host.Root)) {
		t.Error("the host was changed")
	}
}

// failing is a store that takes so many writes, and no more.
type failing struct {
	feedstore.Store
	left *int
}

var errPowerCut = errors.New("the power is cut")

func (s failing) step(write func() error) error {
	if *s.left--; *s.left < 0 {
		return errPowerCut
	}
	return write()
}

func (s failing) Put(ctx context.Context, name string, c feedstore.Content) error {
	return s.step(func() error { return s.Store.Put(ctx, name, c) })
}

func (s failing) Swap(ctx context.Context, name string, data []byte, version string) error {
	return s.step(func() error { return s.Store.Swap(ctx, name, data, version) })
}

func (s failing) Delete(ctx context.Context, name string) error {
	return s.step(func() error { return s.Store.Delete(ctx, name) })
}

func TestACommandThatIsCutOffAtAnyWriteCanBeRunAgain(t *testing.T) {
	f, key := newFixture(t), newKey(t)
	f.publish("1")
	testkit.Must(f.Promote(t.Context(), "1", "stable", to("beta", 100)))
	b, start, how := f.build("2", "2", script), f.Dir, to("beta", 100)
	how.Deltas = 1
	commands := func(p Publisher) error {
		ctx := t.Context()
		if _, err := os.Stat(filepath.Join(p.Store.String(), bundle.ChainName)); errors.Is(err, fs.ErrNotExist) {
			if err := errors.Join(errorOf(p.Publish(ctx, b, how)), errorOf(p.Promote(ctx, "2", "beta", to("stable", 100))), errorOf(p.Prune(ctx, "", 1))); err != nil {
				return err
			}
		}
		return errorOf(p.Rotate(ctx, key))
	}
	for writes, err := 0, errPowerCut; err != nil; writes++ {
		p, dir := f.Publisher, t.TempDir()
		testkit.Check(t, os.CopyFS(dir, os.DirFS(start)))
		p.Store = failing{feedstore.Dir(dir), new(writes)}
		if err = commands(p); err != nil && !errors.Is(err, errPowerCut) {
			t.Fatal(err)
		}
		for _, again := range []bool{false, true} {
			r := testkit.Must(NewReader(dir, f.Trusted))
			if p.Store = feedstore.Dir(dir); again {
				testkit.Check(t, commands(p))
			}
			for _, channel := range []string{"stable", "beta"} {
				read := map[bool]func(context.Context, string) (Index, error){false: r.Unverified, true: r.Index}[again]
				x := testkit.Must(read(t.Context(), channel))
				if last := x.Releases[len(x.Releases)-1]; again && (last.Version != "2" || x.RotatedTo != key.ID()) ||
					slices.ContainsFunc(append(last.files(), x.Releases[0].files()...), func(name string) bool { return !durable.Exists(filepath.Join(dir, name)) }) {
					t.Fatalf("after %d writes, %s is %+v", writes, channel, x)
				}
			}
		}
	}
}

func TestLosingTheFeedsKeyIsNoticedThoughTheFeedIsDown(t *testing.T) {
	f := newFixture(t)
	f.configure("")
	f.publish("1")
	key := f.client.Host.Etc("keys", "first.pub")
	testkit.WriteTree(t, f.client.Host.Etc("keys"), map[string]string{"other.pub": newKey(t).Public().Current()[0]})
	acrossLoss := func() {
		t.Helper()
		followable, _ := Followable(f.client.Host)
		testkit.Check(t, errors.Join(followable(t.Context()), followable(t.Context()), os.Rename(key, key+".gone")))
		testkit.WantError(t, followable(t.Context()), "no key for its feed")
		// A host that had no key before has lost none.
		keyless, _ := Followable(f.client.Host)
		testkit.Check(t, errors.Join(keyless(t.Context()), keyless(t.Context()), os.Rename(key+".gone", key), followable(t.Context())))
	}
	acrossLoss()
	f.takes("1")
	f.server.Close()
	acrossLoss()
}

func TestAReaderFollowsRotationsAndRefusesAReplay(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	testkit.Must(f.Promote(t.Context(), "1", "stable", to("beta", 100)))
	first := f.rotate()
	for _, place := range []string{f.Dir, f.server.URL, "file://" + f.Dir} {
		r := testkit.Must(NewReader(place, first.Trusted))
		older := testkit.Must(os.ReadFile(f.path("beta")))
		testkit.Must(f.Refresh(t.Context(), ""))
		if x := testkit.Must(r.Index(t.Context(), "beta")); len(x.Releases) != 1 || len(testkit.Must(r.Channels(t.Context()))) != 2 || !slices.Equal(r.Keys().Current(), f.Trusted.Current()) {
			t.Errorf("%s: read %+v with %q", place, x, r.Keys().Current())
		}
		testkit.Check(t, os.WriteFile(f.path("beta"), older, 0o644))
		testkit.WantError(t, errorOf(r.Index(t.Context(), "beta")), "older serial")
		if _, err := r.Index(t.Context(), "none"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: a missing channel gives %v", place, err)
		}
	}
}
