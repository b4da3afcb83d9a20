package config

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

const minutesPerDay = 24 * 60

// Window is the hours of the week in which a new version may be taken. The zero value is always open.
type Window struct {
	// closedOn is the days on which it does not open.
	closedOn [7]bool
	// It opens at minute start, and closes shortBy minutes before a whole day has passed.
	start, shortBy int
}

// ParseWindow reads days, hours or both, as in "Mon-Fri 02:00-05:00" or
// "Sat,Sun". Hours that pass midnight belong to the day on which they start.
func ParseWindow(text string) (Window, error) {
	var w Window
	plain := strings.ToLower(strings.Join(strings.Fields(text), " "))
	plain = strings.NewReplacer("–", "-", "—", "-").Replace(plain)
	plain = strings.NewReplacer(" - ", "-", " -", "-", "- ", "-", ",", " ").Replace(plain)
	days, hours := plain, ""
	if i := strings.IndexAny(plain, "0123456789"); i >= 0 {
		days, hours = plain[:i], plain[i:]
	}
	err := w.setDays(strings.Fields(days))
	if err == nil && hours != "" {
		err = w.setHours(hours)
	}
	if err != nil {
		const next = `write it like "Mon-Fri 02:00-05:00", "Sat,Sun" or "22:00-04:00"`
		return Window{}, report.Hint(fmt.Errorf("window %q: %w", text, err), next)
	}
	return w, nil
}

// OpenOn reports whether the window is open now, in the host's present time zone.
func (w Window) OpenOn(host layout.Layout) bool {
	return w == Window{} || w.Open(time.Now().In(Zone(host)))
}

// Open reports whether t, read in its own time zone, is inside the window.
func (w Window) Open(t time.Time) bool {
	day := t.Weekday()
	since := t.Hour()*60 + t.Minute() - w.start
	if since < 0 {
		// Today's hours have not begun, but yesterday's may not be over.
		day = (day + 6) % 7
		since += minutesPerDay
	}
	return !w.closedOn[day] && since < minutesPerDay-w.shortBy
}

func (w *Window) setDays(ranges []string) error {
	for day := range w.closedOn {
		w.closedOn[day] = len(ranges) > 0
	}
	for _, r := range ranges {
		from, to, isRange := strings.Cut(r, "-")
		if !isRange {
			to = from
		}
		first := weekday(from)
		last := weekday(to)
		if first < 0 || last < 0 {
			return fmt.Errorf("%q is not a day or a range of days", r)
		}
		days := (last-first+7)%7 + 1
		for n := range days {
			w.closedOn[(first+n)%7] = false
		}
	}
	return nil
}

func (w *Window) setHours(hours string) error {
	from, to, _ := strings.Cut(hours, "-")
	start, end := minute(from), minute(to)
	if start < 0 || end < 0 || start == minutesPerDay {
		return fmt.Errorf("%q is not HH:MM-HH:MM on a 24-hour clock", hours)
	}
	if start == end {
		return errors.New("it closes when it opens")
	}
	w.start = start
	w.shortBy = (start - end + minutesPerDay) % minutesPerDay
	return nil
}

func weekday(name string) int {
	for day := range time.Weekday(7) {
		if len(name) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), name) {
			return int(day)
		}
	}
	return -1
}

func minute(clock string) int {
	if clock == "24:00" {
		return minutesPerDay
	}
	t, err := time.Parse("15:04", clock)
	if err != nil {
		return -1
	}
	return t.Hour()*60 + t.Minute()
}
