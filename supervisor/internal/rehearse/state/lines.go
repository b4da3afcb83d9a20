package state

import (
	"cmp"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// LineLimit bounds the differences that are spelled out.
	LineLimit = 50
	// crowd is how many paths of one new or missing directory are named before the rest is only counted.
	crowd = 5
)

// Lines spells the differences that matter.
func (c *Comparison) Lines() (lines []string) {
	inDirectory := map[string]int{}
	var crowded []string
	for _, key := range c.counted {
		top := c.oneSidedTop(key)
		inDirectory[top]++
		if top == "" || inDirectory[top] <= crowd {
			lines = append(lines, c.spell(key))
		} else if inDirectory[top] == crowd+1 {
			crowded = append(crowded, top)
		}
	}
	for _, top := range crowded {
		lines = append(lines, fmt.Sprintf("and %d more below %s", inDirectory[top]-crowd, top))
	}
	if len(lines) > LineLimit {
		lines = append(lines[:LineLimit], fmt.Sprintf("and %d more", len(lines)-LineLimit))
	}
	return lines
}

// oneSidedTop returns the highest directory above a path that only one state has, or "".
func (c *Comparison) oneSidedTop(key Key) (top string) {
	if key.Sort != Path {
		return ""
	}
	for dir := filepath.Dir(key.Name); dir != "/" && c.isOneSided(Key{Path, dir}); dir = filepath.Dir(dir) {
		top = dir
	}
	return top
}

// phrases are how one question speaks of its two states.
type phrases struct{ extra, missing, differs string }

func (q Question) phrases() phrases {
	switch q {
	case Same:
		return phrases{
			"is only on the upgraded host", "is only on the fresh host",
			"%s on the upgraded host, and %s on the fresh one",
		}
	case Restored:
		return phrases{"is left over", "is missing", "%s, and before it %s"}
	case StillRuns:
		return phrases{"is new", "was there before the reboot, and is not after it", "%s, and before the reboot it %s"}
	default:
		return phrases{"is new", "has gone", "%s, and before it %s"}
	}
}

func (c *Comparison) spell(key Key) string {
	want := c.want.get(key)
	got := c.got.get(key)
	say := c.question.phrases()
	switch {
	case !want.Exists:
		return subject(key) + " " + say.extra + credit(c.got.makers[key], "made")
	case !got.Exists && c.got.makers[key].Role != "":
		return subject(key) + " " + say.missing + credit(c.got.makers[key], "removed")
	case !got.Exists:
		return subject(key) + " " + say.missing + credit(c.want.makers[key], "made")
	}
	text := subject(key) + " " + c.spellChange(key, want, got)
	if left, _ := c.declared.LeavesToHost(key.Name); left && c.question == Same && want.Value != got.Value {
		return text + "; its surface writes it only once"
	}
	if key.Sort == Package && !c.byRelease(c.got, key) {
		return text
	}
	return text + credit(c.got.makers[key], "changed")
}

func (c *Comparison) spellChange(key Key, want, got Item) string {
	both := func(form, now, was string) string {
		earlier := form
		if c.question != Same {
			earlier = strings.NewReplacer("is ", "was ", "has ", "had ", "leads ", "led ").Replace(form)
		}
		return fmt.Sprintf(c.question.phrases().differs, form+now, earlier+was)
	}
	switch {
	case key.Sort == Package || key.Sort == Container:
		return both("is ", got.Value, want.Value)
	case key.Sort == User:
		return both("has ", got.Value, want.Value)
	case key.Sort != Path:
		return "differs"
	case want.Mode.Type() != got.Mode.Type():
		return both("is ", kindOf(got.Mode), kindOf(want.Mode))
	case want.Mode != got.Mode:
		return both("has the mode ", octal(got.Mode), octal(want.Mode))
	case want.Owner != got.Owner:
		return both("has the owner ", got.Owner, want.Owner)
	case got.Mode&fs.ModeSymlink != 0:
		return both("leads to ", got.Value, want.Value)
	case want.Text == "" || got.Text == "":
		return "has other content"
	}
	return fmt.Sprintf("has other content, from line %d", cmp.Or(c.otherLine[key], firstOtherLine(want.Text, got.Text)))
}

func firstOtherLine(a, b string) int {
	others := slices.Collect(strings.Lines(b))
	number := 1
	for line := range strings.Lines(a) {
		if number > len(others) || others[number-1] != line {
			break
		}
		number++
	}
	return number
}

func subject(key Key) string {
	switch key.Sort {
	case Path:
		return pathSubject(key.Name)
	case Membership:
		user, group, _ := strings.Cut(key.Name, ":")
		return "the membership of " + user + " in the group " + group
	case Password:
		return "the password of " + key.Name
	case Firewall:
		return "the firewall's " + key.Name
	case Unit, Container, Daemon:
		return "the running " + string(key.Sort) + " " + key.Name
	default:
		return "the " + string(key.Sort) + " " + key.Name
	}
}

// pathSubject also says what a link among systemd's units is for.
func pathSubject(path string) string {
	purpose := filepath.Ext(filepath.Dir(path))
	if strings.HasPrefix(path, "/etc/systemd/") && (purpose == ".wants" || purpose == ".requires") {
		return path + ", which enables " + filepath.Base(path) + ","
	}
	return path
}

func credit(maker Maker, verb string) string {
	if maker.Role == "" {
		return ""
	}
	return "; " + maker.Name + " " + verb + " it"
}

func kindOf(mode fs.FileMode) string {
	switch {
	case mode.IsDir():
		return "a directory"
	case mode.IsRegular():
		return "a file"
	case mode&fs.ModeSymlink != 0:
		return "a link"
	}
	return "a special file"
}

func octal(mode fs.FileMode) string {
	bits := uint32(mode.Perm())
	for flag, bit := range map[fs.FileMode]uint32{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
		if mode&flag != 0 {
			bits |= bit
		}
	}
	return fmt.Sprintf("%04o", bits)
}
