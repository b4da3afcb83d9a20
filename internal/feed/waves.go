package feed

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/feed/selector"
)

// Waves is the plan by which a fleet server admits hosts to a release. Hosts do not read it.
type Waves struct {
	// Sizes are running totals.
	Sizes []Amount `json:"sizes"`
	// Tolerate is how many hosts may fail before the rollout halts.
	Tolerate        Amount `json:"tolerate"`
	BakeSeconds     int64  `json:"bake_seconds"`
	DeadlineSeconds int64  `json:"deadline_seconds"`
	// Only, if set, is a selector for the hosts that may take the release.
	Only string `json:"only,omitempty"`
	// Apart, if set, names a label. Hosts that have the same value of it take the release one at a time.
	Apart string `json:"apart,omitempty"`
}

// Aimed reports whether the plan goes by the hosts' labels.
func (w *Waves) Aimed() bool { return w.Only != "" || w.Apart != "" }

// Includes reports whether the release is meant for a host with these labels.
func (w *Waves) Includes(labels map[string]string) bool {
	if w.Only == "" {
		return true
	}
	only, err := selector.Parse(w.Only)
	return err == nil && only.Matches(labels)
}

// storedWaves is a plan as JSON. An aimed one has its sizes under another name, so that a program which does not
// know the aim finds no wave, and admits nobody. Otherwise it would offer one customer's release to all.
type storedWaves struct {
	plainWaves
	AimedSizes []Amount `json:"aimed_sizes,omitempty"`
}

// plainWaves has the fields of Waves without its methods.
type plainWaves Waves

// MarshalJSON writes a storedWaves.
func (w Waves) MarshalJSON() ([]byte, error) {
	stored := storedWaves{plainWaves: plainWaves(w)}
	if w.Aimed() {
		stored.AimedSizes = w.Sizes
		stored.Sizes = []Amount{}
	}
	return json.Marshal(stored)
}

// UnmarshalJSON reads a storedWaves.
func (w *Waves) UnmarshalJSON(data []byte) error {
	var stored storedWaves
	err := json.Unmarshal(data, &stored)
	*w = Waves(stored.plainWaves)
	if w.Aimed() {
		w.Sizes = stored.AimedSizes
	}
	return err
}

// Bake is the wait between a wave's last pass and the opening of the next wave.
func (w *Waves) Bake() time.Duration { return time.Duration(w.BakeSeconds) * time.Second }

// Deadline is how long a host that has begun its trial may be silent.
func (w *Waves) Deadline() time.Duration { return time.Duration(w.DeadlineSeconds) * time.Second }

func (w *Waves) String() string {
	sizes := make([]string, len(w.Sizes))
	for i, size := range w.Sizes {
		sizes[i] = string(size)
	}
	const format = "waves of %s (bake %s, tolerate %s, deadline %s)"
	text := fmt.Sprintf(format, strings.Join(sizes, ","), w.Bake(), w.Tolerate, w.Deadline())
	if w.Only != "" {
		text += ", only where " + w.Only
	}
	if w.Apart != "" {
		text += ", one host of each " + w.Apart + " at a time"
	}
	return text
}

// Check refuses a plan that cannot be carried out.
func (w *Waves) Check() error {
	var count, share float64
	for _, size := range w.Sizes {
		n, isShare, ok := size.parse()
		last := &count
		if isShare {
			last = &share
		}
		if !ok || n == 0 {
			return fmt.Errorf("%q is not a wave: give a number of hosts, or a share such as 10%%", size)
		}
		if n <= *last || share == 100 {
			return fmt.Errorf("the wave %s adds no host: each wave is a running total, as in 1,10%%,100%%", size)
		}
		*last = n
	}
	if _, _, ok := w.Tolerate.parse(); !ok {
		return fmt.Errorf("cannot tolerate %q failures: give a number of hosts, or a share such as 5%%", w.Tolerate)
	}
	if len(w.Sizes) == 0 || w.BakeSeconds < 0 || w.DeadlineSeconds < 1 {
		return fmt.Errorf("a plan needs a wave, a bake time of 0 or more, and a deadline of a second or more: %s", w)
	}
	if w.Apart != "" && !layout.ValidName(w.Apart) {
		return fmt.Errorf("cannot keep hosts apart by %.200q: give the name of one label, such as site", w.Apart)
	}
	if w.Only == "" {
		return nil
	}
	_, err := selector.Parse(w.Only)
	return err
}

// Amount is a number of hosts, such as "3", or a share of them, such as "10%".
type Amount string

func (a Amount) parse() (n float64, share, ok bool) {
	text, share := strings.CutSuffix(string(a), "%")
	if !share {
		count, err := strconv.ParseUint(text, 10, 31)
		return float64(count), false, err == nil
	}
	n, err := strconv.ParseFloat(text, 64)
	// ParseFloat alone would also take signs, exponents and hexadecimal.
	return n, true, err == nil && n <= 100 && strings.Trim(text, "0123456789.") == ""
}

// Everyone reports whether the amount is 100%, however that is spelt.
func (a Amount) Everyone() bool {
	n, share, ok := a.parse()
	return ok && share && n == 100
}

// AtLeast returns the amount among so many hosts, with a share rounded up.
func (a Amount) AtLeast(hosts int) int { return a.of(hosts, math.Ceil) }

// AtMost returns the amount among so many hosts, with a share rounded down.
func (a Amount) AtMost(hosts int) int { return a.of(hosts, math.Floor) }

func (a Amount) of(hosts int, round func(float64) float64) int {
	n, share, ok := a.parse()
	if !ok {
		return 0
	}
	if share {
		// The inner rounding removes the error that a binary fraction has for a share such as 0.7%.
		n = round(math.Round(n*1e6) * float64(hosts) / 1e8)
	}
	return int(n)
}
