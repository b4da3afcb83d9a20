// Package interfaces times each command and route on a usual input and on one of ten times the size, to find the
// places that nobody has tuned. Its own tests time holdfast and the control socket. Those in tests/server time the
// fleet server, because the simulated hosts are there.
package interfaces

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

const (
	// rounds is the most times that a row runs on each input.
	rounds = 3
	// A row that takes longer than slow runs again only if it misses the target.
	slow = 500 * time.Millisecond
	// A tenfold input may take growthLimit times as long. Below noticeable, a ratio is mostly noise.
	growthLimit = 15
	noticeable  = 200 * time.Millisecond
)

// Row is one thing to time on inputs of the type I.
type Row[I any] struct {
	// Name is a command as it is typed, or a method and a path as the OpenAPI file has them.
	Name string
	// Case tells rows of one name apart.
	Case string
	// Time returns an error unless the call has done its work. Rounds count from 1.
	Time func(input I, round int) (time.Duration, error)
}

// Compare prints a line for each row, and fails the test if one grows much faster than its input.
// The rows run in their order, so each may rely on what the earlier ones have left.
func Compare[I any](t *testing.T, usual, tenfold I, rows []Row[I]) {
	fmt.Printf("%-48s %10s %10s %6s\n", "what", "usual ms", "tenfold ms", "ratio")
	target := fmt.Sprintf("%d times, or %s", growthLimit, noticeable)
	for _, row := range rows {
		what := strings.TrimSuffix(row.Name+", "+row.Case, ", ")
		best, err := row.measure(usual, tenfold)
		if err != nil {
			t.Errorf("%s: %v", what, err)
			continue
		}
		testkit.Target(t, best.met(), what, best.String(), target)
	}
}

// measure takes the inputs in turns, so that both meet the same noise.
func (row Row[I]) measure(usual, tenfold I) (times, error) {
	best := times{usual: testkit.Patience, tenfold: testkit.Patience}
	for round := 1; round <= rounds; round++ {
		took, err := row.Time(usual, round)
		if err != nil {
			return best, fmt.Errorf("on the usual input: %w", err)
		}
		best.usual = min(best.usual, took)
		took, err = row.Time(tenfold, round)
		if err != nil {
			return best, fmt.Errorf("on the tenfold input: %w", err)
		}
		best.tenfold = min(best.tenfold, took)
		if best.tenfold > slow && best.met() {
			break
		}
	}
	return best, nil
}

type times struct{ usual, tenfold time.Duration }

func (t times) ratio() float64 { return t.tenfold.Seconds() / t.usual.Seconds() }

func (t times) met() bool { return t.ratio() <= growthLimit || t.tenfold <= noticeable }

func (t times) String() string {
	return fmt.Sprintf("%10.1f %10.1f %6.1f", t.usual.Seconds()*1000, t.tenfold.Seconds()*1000, t.ratio())
}
