package versions

import "testing"

func TestAPauseNeverOutlastsItsLength(t *testing.T) {
	const start, hour, day = 1_700_000_000, 3600, 86400
	noted := pause{until: start + hour, length: hour, uptime: 500, boot: "first"}
	for name, c := range map[string]struct {
		pause       pause
		now, uptime int64
		boot        string
		want        int64
	}{
		"a steady clock":               {noted, start + 600, 1100, "first", 3000},
		"the clock goes back":          {noted, start - day, 1100, "first", 3000},
		"and the length passes":        {noted, start - day, 500 + hour, "first", 0},
		"the clock goes forward":       {noted, start + day, 1100, "first", 0},
		"a reboot":                     {noted, start + 600, 20, "second", 3000},
		"a reboot into 1970":           {noted, 20, 20, "second", 580},
		"and the clock is never set":   {noted, 700, 700, "second", 0},
		"a reboot, then a slow clock":  {noted, start + 600, hour, "second", 0},
		"an older program's":           {pause{until: start + hour}, start, 20, "first", hour},
		"an older program's, too long": {pause{until: start + 31*day}, start, 20, "first", 0},
	} {
		if got := max(0, c.pause.remaining(c.now, c.uptime, c.boot)); got != c.want {
			t.Errorf("%s: %d s remain, want %d", name, got, c.want)
		}
	}
}
