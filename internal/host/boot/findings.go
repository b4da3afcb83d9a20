package boot

import (
	"fmt"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// NoFallback is the finding that a change of the boot files cannot be taken back by a reboot.
func NoFallback(why string) report.Finding {
	f := report.Warnf("no-boot-fallback", "this host has no fallback if its new boot files do not boot: %s", why)
	return f.Then("have someone within reach of it when it reboots")
}

// Findings tells how a host's boot files stand, if holdfast has changed them.
func Findings(l layout.Layout) []report.Finding {
	h, err := Open(l, Machine{})
	if err != nil || h.stored == nil { // a converge reports a state that cannot be read
		return nil
	}
	return h.State.findings(proc.BootID())
}

// FellBack says what the host has fallen back from, or returns "".
func (s State) FellBack() string {
	if s.Failures == 0 || (s.Phase != Untried && s.Phase != Rejected) {
		return ""
	}
	const format = "the host has fallen back from %s to its old boot files, with %s"
	return fmt.Sprintf(format, s.describeNew(), s.Good.Kernel)
}

func (s State) findings(boot string) []report.Finding {
	var f report.Finding
	switch {
	case s.NoFallback != "" && s.NoFallbackIn == boot:
		f = NoFallback(s.NoFallback)
	case s.NoFallback != "":
		f = report.Infof("no-boot-fallback", "this host has no fallback for new boot files: %s", s.NoFallback)
	case s.Good == nil || s.New == nil || s.Changing:
		return nil
	case s.Phase == Rejected:
		f = report.Warnf("boot-fell-back", "%s, and stays on them", s.FellBack())
		f = f.Then("deliver a release that changes them again")
	case s.FellBack() != "":
		f = report.Warnf("boot-fell-back", "%s; the next boot tries once more", s.FellBack())
	case s.Phase == Untried:
		const format = "the next boot tries %s once, and falls back to the old boot files, with %s"
		f = report.Infof("boot-untried", format, s.describeNew(), s.Good.Kernel)
	case s.Phase == Trying:
		f = report.Infof("boot-trying", "this boot tries %s, which is not the default yet", s.describeNew())
	default:
		return nil
	}
	return []report.Finding{f}
}
