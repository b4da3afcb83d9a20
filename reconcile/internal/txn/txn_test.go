package txn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/reconcile/internal/system"
)

var errBroken = errors.New("broken")

// board is a driver whose targets are named texts in memory.
type board struct {
	mu    sync.Mutex
	texts map[string]string
	// calls lists each Set and Restore.
	calls []string
	// failing and ignored hold the calls that fail, and those that claim to work and do nothing.
	failing, ignored []string
}

func (b *board) put(call string, c *Change, text string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	call += " " + c.Target
	b.calls = append(b.calls, call)
	if slices.Contains(b.failing, call) {
		return errBroken
	}
	if !slices.Contains(b.ignored, call) {
		b.texts[c.Target] = text
	}
	return nil
}

func (b *board) Stage(_ context.Context, c *Change) error {
	if slices.Contains(b.failing, "stage "+c.Target) {
		return errBroken
	}
	return nil
}

func (b *board) Keep(context.Context, *Change) error        { return nil }
func (b *board) Set(_ context.Context, c *Change) error     { return b.put("set", c, c.New.Text) }
func (b *board) Restore(_ context.Context, c *Change) error { return b.put("restore", c, c.Old.Text) }
func (b *board) Clean(*Change, bool) error                  { return nil }

func (b *board) Look(_ context.Context, c *Change) string {
	if b.texts[c.Target] == c.Old.Text {
		return ""
	}
	return c.Target + " differs"
}

// changed returns the targets that have their new text.
func (b *board) changed() (names string) {
	for _, name := range slices.Sorted(maps.Keys(b.texts)) {
		if b.texts[name] == "new" {
			names += name
		}
	}
	return names
}

// round returns a change for each letter. A capital letter stands for one that is only undone with all the rest.
func (b *board) round(letters string) (j Journal) {
	for letter := range strings.SplitSeq(letters, "") {
		name := strings.ToLower(letter)
		c := &Change{Driver: "board", Target: name, By: b, OnlyWhole: name != letter}
		c.Old.Text = "old"
		c.New.Text = "new"
		j.Changes = append(j.Changes, c)
	}
	return j
}

func newHost(t *testing.T) *system.System {
	t.Helper()
	host, err := layout.New(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return system.New(host, false)
}

func noCommands(*Journal) Setting {
	return Setting{OldEnv: func(context.Context) system.Env { return system.Env{} }}
}

// commitAll stages and commits each round, and stops at the first failure.
func commitAll(ctx context.Context, tx *Txn, b *board, rounds []string) error {
	for i, letters := range rounds {
		if _, err := tx.Stage(ctx, b.round(letters), noCommands(nil)); err != nil {
			return err
		}
		if err := tx.Commit(ctx, i == len(rounds)-1); err != nil {
			return err
		}
	}
	return nil
}

func wantNoJournal(t *testing.T, sys *system.System) {
	t.Helper()
	if left, _ := os.ReadDir(journalPath(sys, "")); len(left) > 0 {
		t.Errorf("the journal %s is left", left[0].Name())
	}
}

// Each case is undone twice: by the run that failed, and by a later one that has only the journal.
func TestUndo(t *testing.T) {
	for name, c := range map[string]struct {
		rounds, failing, ignored []string
		// calls are those of the undo, and changed the targets that are new after it.
		calls, changed, differences string
		unfinished                  bool
	}{
		"goes backwards through all rounds": {
			rounds: []string{"ab", "c"}, calls: "restore c, restore b, restore a",
		},
		"restores what a commit may not have reached": {
			rounds: []string{"abc"}, failing: []string{"set b"}, calls: "restore c, restore b, restore a",
		},
		"does nothing before the first commit": {
			rounds: []string{"ab"}, failing: []string{"stage b"},
		},
		"leaves out a later round that is only staged": {
			rounds: []string{"a", "bc"}, failing: []string{"stage c"}, calls: "restore a",
		},
		"follows a change that did not stay": {
			rounds: []string{"a", "ba"}, calls: "restore a",
		},
		"goes on after one target fails": {
			rounds: []string{"abc"}, failing: []string{"restore b"},
			calls: "restore c, restore b, restore a", changed: "b", unfinished: true,
		},
		"keeps a guard while the rest is not back": {
			rounds: []string{"Ab"}, failing: []string{"restore b"},
			calls: "restore b", changed: "ab", unfinished: true,
		},
		"tries again what is not back, and then names it": {
			rounds: []string{"ab"}, ignored: []string{"restore b"},
			calls: "restore b, restore a, restore b", changed: "b", differences: "b differs",
		},
	} {
		for _, killed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/killed=%t", name, killed), func(t *testing.T) {
				sys := newHost(t)
				b := &board{texts: map[string]string{}, failing: c.failing, ignored: c.ignored}
				tx := New(sys)
				_ = commitAll(t.Context(), tx, b, c.rounds) // the calls below show how far it came
				b.calls = nil
				var found []Difference
				var err error
				if killed {
					found, err = Recover(t.Context(), sys, func(string) Driver { return b }, noCommands)
				} else {
					err = tx.Undo(t.Context())
					found = tx.Differences
				}
				var differences string
				for _, d := range found {
					differences += d.Message
				}
				calls := strings.Join(b.calls, ", ")
				if calls != c.calls || b.changed() != c.changed || differences != c.differences {
					t.Errorf("the calls were %q, %q is new, and the differences are %q", calls, b.changed(), differences)
				}
				if (err != nil) != c.unfinished || Pending(sys) != c.unfinished {
					t.Errorf("the error is %v, and pending is %t", err, Pending(sys))
				}
				if !c.unfinished {
					wantNoJournal(t, sys)
				}
			})
		}
	}
}

// The packages of an early round take their own files back, so a later round's old state holds only until then.
func TestAFurtherTryLeavesTheRoundsThatAreBack(t *testing.T) {
	for name, c := range map[string]struct {
		rounds, failing, ignored []string
		// copied has the journal replaced by another file with the same bytes.
		copied bool
		calls  string
	}{
		"goes on where it was": {rounds: []string{"a", "b", "c"}, failing: []string{"restore a"}, calls: "restore a"},
		"repeats the change that failed": {
			rounds: []string{"a", "bc", "d"}, failing: []string{"restore b"}, calls: "restore b, restore a",
		},
		"repeats what was not back": {
			rounds: []string{"a", "b"}, failing: []string{"restore a"}, ignored: []string{"restore b"},
			calls: "restore b, restore a",
		},
		"repeats what keeps services from starting": {
			rounds: []string{"a", "Bc"}, failing: []string{"restore a"}, calls: "restore b, restore a",
		},
		"ignores the mark of another journal": {
			rounds: []string{"a", "b"}, failing: []string{"restore a"}, copied: true, calls: "restore b, restore a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			sys := newHost(t)
			b := &board{texts: map[string]string{}, failing: c.failing, ignored: c.ignored}
			tx := New(sys)
			if err := commitAll(t.Context(), tx, b, c.rounds); err != nil {
				t.Fatal(err)
			}
			if err := tx.Undo(t.Context()); !errors.Is(err, errBroken) {
				t.Fatalf("the first try ended with %v", err)
			}
			if c.copied {
				if err := tx.write(sys, committing); err != nil {
					t.Fatal(err)
				}
			}
			*b = board{texts: b.texts}
			found, err := Recover(t.Context(), sys, func(string) Driver { return b }, noCommands)
			if calls := strings.Join(b.calls, ", "); calls != c.calls || b.changed() != "" {
				t.Errorf("the calls were %q, and %q is new", calls, b.changed())
			}
			if err != nil || len(found) > 0 {
				t.Errorf("the error is %v, and the differences are %v", err, found)
			}
			wantNoJournal(t, sys)
		})
	}
}

func TestAFinishedTransactionStands(t *testing.T) {
	for name, end := range map[string]func(*Txn) error{
		"whole":                 (*Txn).Finish,
		"killed before tidying": func(tx *Txn) error { return tx.enter(done) },
	} {
		t.Run(name, func(t *testing.T) {
			sys := newHost(t)
			b := &board{texts: map[string]string{}}
			tx := New(sys)
			if err := commitAll(t.Context(), tx, b, []string{"ab", "c"}); err != nil {
				t.Fatal(err)
			}
			if err := end(tx); err != nil {
				t.Fatal(err)
			}
			if _, err := Recover(t.Context(), sys, func(string) Driver { return b }, noCommands); err != nil {
				t.Fatal(err)
			}
			if calls := strings.Join(b.calls, ", "); calls != "set a, set b, set c" {
				t.Errorf("the calls were %q", calls)
			}
			wantNoJournal(t, sys)
		})
	}
}

func TestActionsGetTheEnvironmentOfTheirFiles(t *testing.T) {
	for name, c := range map[string]struct {
		lenient bool
		want    string
	}{
		"a failure undoes the actions that may have run": {want: "one new\ntwo new\none old\ntwo old\n"},
		"a rollback goes on":                             {lenient: true, want: "one new\ntwo new\nthree new\n"},
	} {
		t.Run(name, func(t *testing.T) {
			sys := newHost(t)
			dir := sys.Host.Root
			envOf := func(age string) system.Env { return system.NewEnv(dir, []string{"AGE=" + age}, nil) }
			j := Journal{}
			for _, word := range []string{"one", "two", "three"} {
				command := fmt.Sprintf(`echo %s "$AGE" >>log; test %[1]s != two`, word)
				j.Actions = append(j.Actions, system.Action{Op: system.OpRun, Name: word, Command: command})
			}
			tx := New(sys)
			tx.Lenient = c.lenient
			setting := Setting{NewEnv: envOf("new"), OldEnv: func(context.Context) system.Env { return envOf("old") }}
			if _, err := tx.Stage(t.Context(), j, setting); err != nil {
				t.Fatal(err)
			}
			err := tx.Commit(t.Context(), true)
			if err != nil {
				err = tx.Undo(t.Context())
			}
			if log, _ := os.ReadFile(dir + "/log"); string(log) != c.want || err != nil {
				t.Errorf("the commands logged %q, and the error is %v", log, err)
			}
		})
	}
}

func TestPathOf(t *testing.T) {
	for target, want := range map[string]string{
		"/etc/hosts":            "/etc/hosts",
		"/etc/odd:/name":        "/etc/odd:/name",
		"block:mine:/etc/hosts": "/etc/hosts",
		"package:nginx":         "",
	} {
		if got := PathOf(target); got != want {
			t.Errorf("%s: got %q, want %q", target, got, want)
		}
	}
}
