package boot

import (
	"slices"
	"testing"
)

func entry(kernel, content string) *Entry {
	return &Entry{Kernel: kernel, Files: []File{{SHA256: content}}, Args: "root=/dev/a ro"}
}

func TestWhatABootShows(t *testing.T) {
	good, next := entry("1", "a"), entry("2", "b")
	onGood := Machine{Boot: "later", Kernel: "1", Cmdline: "BOOT_IMAGE=x ro holdfast.boot=good"}
	onTry := Machine{Boot: "later", Kernel: "2", Cmdline: "BOOT_IMAGE=x ro holdfast.boot=" + next.ID() + " panic=10"}
	onOtherTry := Machine{Boot: "later", Kernel: "2", Cmdline: "BOOT_IMAGE=x ro holdfast.boot=0123"}
	fromMenu := Machine{Boot: "later", Kernel: "2", Cmdline: "BOOT_IMAGE=x root=/dev/a ro"}
	edited := Machine{Boot: "later", Kernel: "2", Cmdline: "BOOT_IMAGE=x root=/dev/b ro"}
	sameBoot := Machine{Boot: "first", Kernel: "1"}
	for name, c := range map[string]struct {
		from      State
		booted    Booted
		phase     Phase
		failures  int
		due, fail bool
	}{
		"no reboot yet":               {State{Phase: Untried}, Booted{sameBoot, true}, Untried, 0, true, false},
		"the try":                     {State{Phase: Untried}, Booted{onTry, false}, Trying, 0, false, false},
		"the second try":              {State{Phase: Untried, Failures: 1}, Booted{onTry, false}, Trying, 1, false, false},
		"chosen by a person":          {State{Phase: Untried}, Booted{fromMenu, true}, Trying, 0, false, false},
		"mended by a person":          {State{Phase: Untried}, Booted{edited, false}, Untried, 1, true, false},
		"a try of other files":        {State{Phase: Untried}, Booted{onOtherTry, false}, Untried, 1, true, false},
		"the first fallback":          {State{Phase: Untried}, Booted{onGood, false}, Untried, 1, true, false},
		"the second fallback":         {State{Phase: Untried, Failures: 1}, Booted{onGood, false}, Rejected, 2, false, true},
		"a cut before the proof":      {State{Phase: Trying}, Booted{onGood, false}, Untried, 1, true, false},
		"a cut in a change":           {State{Phase: Untried, Changing: true}, Booted{onGood, false}, Untried, 0, false, false},
		"a cut before the rollback":   {State{Phase: Rejected, Failures: 2}, Booted{onGood, false}, Rejected, 2, false, true},
		"a flag that GRUB missed":     {State{Phase: Untried}, Booted{onGood, true}, Untried, 0, true, false},
		"a flag that it cannot clear": {State{Phase: Untried, Ignored: 1}, Booted{onGood, true}, "", 0, true, false},
		"the reboot of a rollback":    {State{Phase: Accepted}, Booted{onGood, false}, Accepted, 0, false, false},
	} {
		s := c.from
		s.Good, s.New = good, next
		s.Boot, s.Reboot, s.Release = "first", true, "v2"
		s = s.AfterBoot(c.booted)
		due, fails := s.RebootDue(c.booted.Kernel), s.Failure("v2") != nil
		if s.Phase != c.phase || s.Failures != c.failures || due != c.due || fails != c.fail {
			t.Errorf("%s: got %q, %d failures, a reboot due: %t, failed: %t", name, s.Phase, s.Failures, due, fails)
		}
		if s.AfterBoot(c.booted) != s || s.Failure("v3") != nil || (s.NoFallback != "") != (c.phase == "") {
			t.Errorf("%s: a second look, or another release, gives %+v", name, s)
		}
	}
}

func TestWhatAConvergeLeadsTo(t *testing.T) {
	old, next, third := entry("1", "a"), entry("2", "b"), entry("2", "c")
	release, rebooting := Converge{Release: "v"}, Converge{Release: "v", AsksReboot: true}
	back, undone := Converge{Release: "v", GoingBack: true}, Converge{}
	for name, c := range map[string]struct {
		from    State
		now     *Entry
		ended   Converge
		running string
		phase   Phase
		due     bool
	}{
		"nothing changed after all":    {State{Changing: true}, old, rebooting, "1", Accepted, false},
		"new files":                    {State{Changing: true}, next, rebooting, "1", Untried, true},
		"new files and no reboot":      {State{Changing: true}, next, release, "1", Untried, false},
		"an undo":                      {State{Changing: true}, old, undone, "1", Accepted, false},
		"an undo that rebuilt a file":  {State{Changing: true}, third, undone, "1", Untried, false},
		"a repair during the try":      {State{New: next, Phase: Trying, Reboot: true}, next, rebooting, "2", Trying, false},
		"a change during the try":      {State{New: next, Phase: Trying, Reboot: true, Changing: true}, third, release, "2", Untried, true},
		"someone else's kernel":        {State{New: next, Phase: Untried}, third, rebooting, "1", Untried, false},
		"rejected files stay so":       {State{New: next, Phase: Rejected}, next, release, "1", Rejected, false},
		"until a release brings them":  {State{New: next, Phase: Rejected, Changing: true}, next, rebooting, "1", Untried, true},
		"but not a rollback":           {State{New: next, Phase: Rejected, Changing: true}, next, back, "1", Rejected, false},
		"a rollback before the reboot": {State{New: next, Phase: Untried, Reboot: true, Changing: true}, old, back, "1", Accepted, false},
		"a rollback on the new kernel": {State{New: next, Phase: Trying, Reboot: true, Changing: true}, old, back, "2", Accepted, true},
	} {
		c.from.Good, c.from.AcceptedID = old, old.ID()
		s := c.from.AfterConverge(*c.now, c.ended, c.running)
		if due := s.RebootDue(c.running); s.Phase != c.phase || due != c.due || s.Armed() != (c.phase == Untried) {
			t.Errorf("%s: got %q, a reboot due: %t", name, s.Phase, due)
		}
		if proved := s.Proved().Good != old; proved != (c.phase == Trying) {
			t.Errorf("%s: a healthy boot makes the files the default: %t", name, proved)
		}
	}
}

func TestACommandLineGoesBackToGRUBAsItCame(t *testing.T) {
	for cmdline, want := range map[string]string{
		`BOOT_IMAGE=/vmlinuz root=UUID=1 ro  quiet`:                 `'root=UUID=1' 'ro' 'quiet'`,
		`BOOT_IMAGE=x "acpi_osi=Windows 2020" a=$b;c`:               `'acpi_osi=Windows 2020' 'a=$b;c'`,
		`BOOT_IMAGE=x a=\"b\" it\'s c:\\d`:                          `'a="b"' 'it'\''s' 'c:\d'`,
		`BOOT_IMAGE=(hd0,gpt3)/x ro holdfast.boot=0123 panic=10 -s`: `'ro'`,
	} {
		got := Machine{Cmdline: cmdline}.args()
		if got != want || quoteWords(scriptWords(got)) != got {
			t.Errorf("%s: got %s, want %s", cmdline, got, want)
		}
	}
}

func TestOnlyTheFirstEntryIsFollowed(t *testing.T) {
	const next = "if [ \"${next_entry}\" ] ; then\n   set default=\"${next_entry}\"\nelse\n"
	for _, c := range []struct {
		menu, environment string
		want              bool
	}{
		{next + `   set default="0"`, "", true},
		{next + `   set default="1>2"`, "", false},
		{next + `   set default="${saved_entry}"`, "# GRUB\n####", true},
		{next + `   set default="${saved_entry}"`, "# GRUB\nsaved_entry=gnulinux-6\n###", false},
	} {
		if bootsFirstEntry(c.menu, c.environment) != c.want {
			t.Errorf("%q with %q: want %t", c.menu, c.environment, c.want)
		}
	}
}

func TestWhichChangesConcernTheBoot(t *testing.T) {
	for text, want := range map[string]Change{
		"/etc/default/grub.d/a.cfg":      {Menu: true, Adds: true},
		"/etc/initramfs-tools/modules":   {Initramfs: true, Adds: true},
		"/etc/fstab":                     {Mounts: true},
		"/etc/default/grubby":            {},
		"/bootstrap/a":                   {},
		"update-initramfs -u":            {Initramfs: true, Adds: true},
		"sed -i s/a/b/ /etc/fstab":       {Mounts: true},
		"systemctl restart bootstrapper": {},
	} {
		var got Change
		if text[0] == '/' {
			got.AddPath(text)
		} else {
			got.AddCommand(text)
		}
		if got != want {
			t.Errorf("%s: got %+v", text, got)
		}
	}
	names := []string{
		"linux-image-6.1.0-9-amd64", "linux-image-6.12.9+deb13-amd64-unsigned",
		"linux-image-amd64", "linux-image-6.12-amd64", "linux-image-6.1.0-9-amd64-dbg", "linux-base",
	}
	for i, name := range names {
		if IsKernel(name) != (i < 2) {
			t.Errorf("%s is a kernel: %t", name, IsKernel(name))
		}
	}
	if own := slices.DeleteFunc(names, func(name string) bool { return !BelongsTo(name, "6.1.0-9-amd64") }); len(own) != 1 {
		t.Errorf("the kernel has the packages %q", own)
	}
}
