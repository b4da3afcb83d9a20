package trial

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/report"
)

var (
	errHost    = errors.New("the disk is full")
	errRelease = report.BlameRelease(errors.New("the check fails"))
	epoch      = time.Unix(1e9, 0)
	usual      = Rules{Settle: 30 * time.Second, Timeout: 10 * time.Second, Interval: time.Minute, WayBack: true, Polled: true}
)

// step is one event of a random walk, with the trial before and after it.
type step struct {
	before, after Trial
	rules         Rules
	// cause is the event itself or, for an answer, the one that led to the question.
	event, cause Event
	effect       Effect
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// walk takes many trials through random events, as the loop could give them.
func walk(visit func(step)) {
	r := rand.New(rand.NewPCG(1, 2))
	rarely := func() bool { return r.IntN(6) == 0 }
	fault := func() error { return pick(r, nil, nil, nil, nil, errHost, errRelease) }
	for range 30_000 {
		t, now, rules := New(), epoch, usual
		rules.Settle = pick(r, 0, rules.Settle)
		wentBack := rarely()
		for range 20 {
			now = now.Add(pick(r, time.Second, time.Second, time.Minute))
			rules.WayBack, rules.Polled, rules.MayReboot = !rarely(), !rarely(), !rarely()
			rules.WentBack, rules.HadFeed = wentBack, rarely()
			var e Event
			switch r.IntN(8) {
			case 0, 1:
				outcome := pick(r, "", "", "", "", Good, Unproven)
				e = Looked{Outcome: outcome, Paused: rarely(), Reboots: r.IntN(rebootLimit + 1), ProgramFirst: outcome == "" && t.ProgramFirst != rarely()}
			case 2, 3:
				e = Converged{Err: fault(), HeldBack: rarely(), Changed: rarely(), RebootDue: rarely()}
			case 4:
				e = Obstructed{errHost}
			default:
				e = Checked{Began: now, Failing: fault(), Excused: fault(), Restarted: pick(r, nil, nil, fault()), Unsettled: rarely(), Starting: rarely(), Disturbed: rarely()}
			}
			if round, ok := e.(Checked); ok && rarely() {
				round.Handled, round.Stopped = now, pick(r, nil, errHost)
				e = round
			}
			for cause := e; e != nil; {
				next, effect := t.Next(now, rules, e)
				visit(step{t, next, rules, e, cause, effect})
				t, e = next, nil
				switch effect {
				case Diagnose:
					e = Diagnosed{Err: pick(r, errHost, errRelease), InputsChanged: rarely()}
				case ProbeFeed:
					e = Probed{Err: fault()}
				}
			}
		}
	}
}

func TestTheTableOfMovesIsTheCodes(t *testing.T) {
	made := map[string]bool{}
	walk(func(s step) {
		// The table leaves out the housekeeping, which is no move.
		if s.effect == ClearCount || s.effect == Tidy {
			s.effect = None
		}
		if s.before.State != s.after.State || s.effect != None {
			made[fmt.Sprint(s.before.State, " ", reflect.TypeOf(s.event).Name(), " ", s.after.State, " ", s.effect)] = true
		}
	})
	text, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(text), "| From | Event | When | To | Effect |\n|---|---|---|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	listed, word := map[string]bool{}, regexp.MustCompile(`\w+`)
	for row := range strings.Lines(table) {
		cells := strings.Split(row, "|")
		for _, from := range word.FindAllString(cells[1], -1) {
			for _, to := range word.FindAllString(cells[4], -1) {
				if effect := strings.TrimSpace(cells[5]); from != to || effect != "" {
					listed[fmt.Sprint(from, " ", strings.TrimSpace(cells[2]), " ", to, " ", effect)] = true
				}
			}
		}
	}
	for _, move := range slices.Sorted(maps.Keys(made)) {
		if !listed[move] {
			t.Errorf("README.md lacks the move %q", move)
		}
		delete(listed, move)
	}
	for move := range listed {
		t.Errorf("the code never makes the move %q", move)
	}
}

func TestNoEventPassesASickVersionOrBlamesTheHost(t *testing.T) {
	walk(func(s step) {
		round, checked := s.cause.(Checked)
		probe, probed := s.event.(Probed)
		noFeed := probe.Err != nil || s.rules.HadFeed && !probed
		switch s.effect {
		case Pass:
			if !checked || round.Failing != nil || round.Excused != nil || round.Unsettled || round.Starting || s.before.fault != nil {
				t.Fatalf("passed: %+v", s)
			}
			if s.before.rebootDue && s.before.outcome == "" || noFeed && s.rules.WayBack && !s.rules.WentBack && s.before.outcome == "" {
				t.Fatalf("passed before its reboot, or without its feed: %+v", s)
			}
		case Reboot:
			if !s.rules.MayReboot || s.before.State == Paused || s.after.fault != nil {
				t.Fatalf("rebooted: %+v", s)
			}
		case MarkUnproven:
			onlyExcused := round.Failing == nil && round.Restarted == nil && round.Excused != nil
			if !checked || !onlyExcused && !s.rules.WentBack {
				t.Fatalf("unproven: %+v", s)
			}
		case RollBack:
			if !report.ReleaseAtFault(s.after.Reason) || !s.rules.WayBack || s.rules.WentBack || s.after.outcome != "" || s.before.State == Paused {
				t.Fatalf("rolled back: %+v", s)
			}
		}
	})
}

func TestHowLongATrialLasts(t *testing.T) {
	always := func(c Checked) func(int) Checked { return func(int) Checked { return c } }
	failingWhile := func(fails func(second int) bool, disturbed bool) func(int) Checked {
		return func(second int) Checked {
			if fails(second) {
				return Checked{Failing: errRelease, Disturbed: disturbed}
			}
			return Checked{}
		}
	}
	at := func(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }
	// between has the rounds of those seconds go so, and the others pass.
	between := func(from, to int, c Checked) func(int) Checked {
		return func(second int) Checked {
			if second >= from && second < to {
				return c
			}
			return Checked{}
		}
	}
	slowAfter := func(c Checked) func(int) Checked {
		return func(second int) Checked {
			if second >= 100 && second < 105 {
				return Checked{Failing: errRelease}
			}
			return between(20, 100, c)(second)
		}
	}
	restartedForEver := func(second int) Checked { return Checked{Failing: errRelease, Handled: at(second / 5 * 5)} }
	for name, c := range map[string]struct {
		round   func(second int) Checked
		effect  Effect
		seconds int
	}{
		"healthy":                     {always(Checked{}), Pass, 30},
		"slow to start":               {failingWhile(func(s int) bool { return s < 9 }, false), Pass, 39},
		"never healthy":               {always(Checked{Failing: errRelease}), RollBack, 10},
		"dies later":                  {failingWhile(func(s int) bool { return s == 20 }, false), RollBack, 20},
		"dies, and touches its file":  {failingWhile(func(s int) bool { return s >= 20 }, true), RollBack, 30},
		"flaps, and touches its file": {failingWhile(func(s int) bool { return s%2 == 1 }, true), RollBack, 21},
		"was sick already":            {always(Checked{Excused: errRelease}), MarkUnproven, 30},
		"lost the feed at its reboot": {always(Checked{}), RollBack, 60},
		"restarted by hand":           {between(20, 25, Checked{Failing: errRelease, Handled: at(20)}), Pass, 55},
		"and stays down":              {between(20, 99, Checked{Failing: errRelease, Handled: at(20)}), RollBack, 30},
		"restarted again and again":   {restartedForEver, RollBack, 50},
		"stopped by hand for long":    {slowAfter(Checked{Failing: errRelease, Stopped: errHost}), Pass, 135},
		"a full disk for long":        {slowAfter(Checked{Failing: errHost}), Pass, 135},
		"restarted by systemd":        {always(Checked{Restarted: errRelease}), RollBack, 10},
	} {
		trial, effect := New().Next(epoch, usual, Converged{Changed: true})
		rules := usual
		rules.HadFeed = name == "lost the feed at its reboot"
		second := -1
		for effect == None && second < 1000 {
			second++
			round := c.round(second)
			round.Began = epoch.Add(time.Duration(second) * time.Second)
			trial, effect = trial.Next(round.Began, rules, round)
			if effect == ProbeFeed {
				trial, effect = trial.Next(round.Began, rules, Probed{Err: errHost})
			}
		}
		if effect != c.effect || second != c.seconds {
			t.Errorf("%s: %q after %d s, want %q after %d s", name, effect, second, c.effect, c.seconds)
		}
	}
}

func TestAFailedConvergeIsRepeatedOnceAndOnlyAQuestionIsAnswered(t *testing.T) {
	trial := New()
	for i, c := range []struct {
		event Event
		want  Effect
	}{
		{Diagnosed{Err: errRelease}, None},
		{Probed{}, None},
		{Converged{Err: errRelease}, Diagnose},
		{Looked{}, None},
		{Diagnosed{Err: errRelease}, None},
		{Converged{Err: errRelease}, Diagnose},
		{Diagnosed{Err: errRelease, InputsChanged: true}, ConvergeAgain},
		{Converged{Err: errRelease}, Diagnose},
		{Diagnosed{Err: errRelease, InputsChanged: true}, RollBack},
	} {
		var effect Effect
		if trial, effect = trial.Next(epoch, usual, c.event); effect != c.want {
			t.Fatalf("event %d, %#v, gives %q, want %q", i, c.event, effect, c.want)
		}
	}
}
