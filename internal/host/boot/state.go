package boot

import (
	"crypto/sha256"
	"fmt"
)

// This file holds every decision. It reads nothing and changes nothing.

// tryLimit is how often new files are tried. The first failure may have been a power cut.
const tryLimit = 2

// Phase says how the files of GRUB's own menu stand.
type Phase string

// The phases.
const (
	// Accepted files need no try: they have passed one, or the host had them before.
	Accepted Phase = "accepted"
	// Untried files get their try at the next boot.
	Untried Phase = "untried"
	// Trying files are running now, and have yet to prove themselves.
	Trying Phase = "trying"
	// Rejected files have used up their tries.
	Rejected Phase = "rejected"
)

// File is a kernel or an initramfs.
type File struct {
	// Name is its name in /boot, and Kept that of its copy or link in Dir.
	Name   string `json:"name"`
	Kept   string `json:"kept,omitempty"`
	SHA256 string `json:"sha256"`
}

// Entry is all that one boot is made of.
type Entry struct {
	// Kernel is the kernel's release, as uname -r prints it.
	Kernel string `json:"kernel"`
	// Files holds the kernel, and then each initramfs.
	Files []File `json:"files"`
	// Args is the kernel's command line, as GRUB's scripts spell it.
	Args string `json:"args"`
}

// ID is the same for two entries that boot the same bytes with the same command line.
func (e Entry) ID() string {
	sum := sha256.New()
	for _, f := range e.Files {
		fmt.Fprintln(sum, f.SHA256)
	}
	fmt.Fprintln(sum, e.Args)
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

// State is the content of boot.json.
type State struct {
	// Good is GRUB's default. While it is nil, GRUB is left to itself.
	Good *Entry `json:"good,omitempty"`
	// New is what GRUB's own menu would boot, and Phase how that stands.
	New   *Entry `json:"new,omitempty"`
	Phase Phase  `json:"phase,omitempty"`
	// AcceptedID is the ID of the entry that needs no try.
	AcceptedID string `json:"accepted,omitempty"`
	// Changing is set from Protect until Settle. Meanwhile the new files may be half made, and are not tried.
	Changing bool `json:"changing,omitempty"`
	// Boot identifies the last boot that has been taken in.
	Boot string `json:"boot,omitempty"`
	// Failures counts the boots that should have come up on New, and Ignored those in which GRUB did not try it.
	Failures int `json:"failures,omitempty"`
	Ignored  int `json:"ignored,omitempty"`
	// Reboot is set if a release has asked for a reboot onto New. Release is the directory of that release.
	Reboot  bool   `json:"reboot,omitempty"`
	Release string `json:"release,omitempty"`
	// HadFeed is set if the feed answered before the change, and so must answer on the new files.
	HadFeed bool `json:"had_feed,omitempty"`
	// NoFallback says why the last change was made without any of this, and NoFallbackIn in which boot.
	NoFallback   string `json:"no_fallback,omitempty"`
	NoFallbackIn string `json:"no_fallback_in,omitempty"`
	// Unwritable is set once GRUB has shown that it does not clear the flag.
	Unwritable bool `json:"unwritable,omitempty"`

	// lost is set if the file is damaged.
	lost bool
}

const unwritable = "GRUB does not clear the flag for a single try on this disk"

// Armed reports whether GRUB is to try the new files at the next boot.
func (s State) Armed() bool { return s.Phase == Untried && !s.Changing }

// Booted is how a boot has come up.
type Booted struct {
	Machine
	// FlagSet is true if the flag for a try is still set.
	FlagSet bool
}

// AfterBoot takes in a boot, unless it has done so already.
func (s State) AfterBoot(b Booted) State {
	if s.Boot == b.Boot || (s.Good == nil && !s.Reboot) {
		return s
	}
	s.Boot = b.Boot
	awaited := s.Good != nil && (s.Armed() || s.Phase == Trying)
	switch {
	case !awaited:
		// A rejection stays the release's until a converge has dealt with it.
		s.Reboot = s.Reboot && (s.Changing || s.Phase == Rejected)
	case b.runs(*s.New):
		s.Phase = Trying
		s.Ignored = 0
	case s.Armed() && b.FlagSet:
		// Once may be a power cut that came before GRUB could see the flag.
		s.Ignored++
		if s.Ignored >= tryLimit {
			return State{Boot: s.Boot, Reboot: s.Reboot, NoFallback: unwritable, NoFallbackIn: s.Boot, Unwritable: true}
		}
	default:
		s.Failures++
		s.Ignored = 0
		s.Phase = Untried
		if s.Failures >= tryLimit {
			s.Phase = Rejected
		}
	}
	return s
}

// Proved makes the files that are being tried the default.
func (s State) Proved() State {
	if s.Phase != Trying || s.Changing {
		return s
	}
	return State{Good: s.New, New: s.New, Phase: Accepted, AcceptedID: s.New.ID(), Boot: s.Boot}
}

// Converge is how a converge has ended.
type Converge struct {
	// Release is the directory of the release that stands, or "" if the converge was undone.
	Release   string
	GoingBack bool
	// AsksReboot is set if that release has asked for a reboot, and LeavesReboot if the one before it had.
	AsksReboot, LeavesReboot bool
	HadFeed                  bool
	// Leaving names the packages of kernels that are installed only until they no longer run.
	Leaving []string
}

// AfterConverge takes in what GRUB's own menu would boot now. running is the release of the running kernel.
func (s State) AfterConverge(now Entry, c Converge, running string) State {
	same := s.New != nil && s.New.ID() == now.ID()
	arrives := s.Changing && c.Release != "" && !c.GoingBack
	switch {
	case now.ID() == s.AcceptedID:
		s.Phase = Accepted
		s.Failures = 0
	case !same || (s.Phase == Rejected && arrives):
		s.Reboot = s.Reboot && s.Phase != Rejected
		s.Phase = Untried
		s.Failures = 0
	}
	s.New = &now
	if c.GoingBack && c.Release != "" {
		leavesKernel := (s.Reboot || c.LeavesReboot) && running != now.Kernel
		s.Reboot = c.AsksReboot || leavesKernel
		s.Release = ""
	} else if arrives || (s.Phase == Untried && s.Reboot && c.Release != "") {
		s.Reboot = s.Reboot || c.AsksReboot
		s.Release = c.Release
	}
	s.HadFeed = s.HadFeed || c.HadFeed
	s.Changing = false
	return s
}

// RebootDue reports whether a release has asked for a reboot, and the host has yet to come up as that wants.
func (s State) RebootDue(running string) bool {
	switch {
	case !s.Reboot || s.Changing:
		return false
	case s.Good == nil:
		return true
	case s.Phase == Accepted:
		return running != s.New.Kernel
	}
	return s.Phase == Untried
}

// Failure returns why the release in dir has failed to boot, or nil.
func (s State) Failure(dir string) error {
	if s.Phase != Rejected || !s.Reboot || s.Release != dir {
		return nil
	}
	return fmt.Errorf("the host came up on its old boot files, with %s, each of the %d times that it tried %s",
		s.Good.Kernel, s.Failures, s.describeNew())
}

func (s State) describeNew() string {
	if s.New.Kernel != s.Good.Kernel {
		return "the kernel " + s.New.Kernel
	}
	return "the new initramfs or command line"
}
