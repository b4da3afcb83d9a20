package manifest

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

func (c *checker) actions(actions place) {
	for name, at := range actions.Entries() {
		a, declared := c.Actions[name]
		if !declared {
			continue
		}
		at = at.About("action " + name)
		hasForm := a.Forms != Forms{}
		switch {
		case a.Fallback != "" && a.Run == "":
			at.Key("fallback").Errorf("fallback needs run")
		case a.Verify == "" && a.Run == "" && !a.Reboot && !hasForm:
			at.Errorf("the action does nothing\ngive it run, verify, or a form such as reload_unit")
		case a.Run != "" && hasForm:
			at.Key("run").Errorf("an action is run or a unit or signal form, not both\n" +
				"make two actions, and notify both")
		}
		c.forms(at, &a.Forms)
		a.Line = at.Line()
		c.Actions[name] = a
		c.ActionOrder = append(c.ActionOrder, name)
	}
}

func (c *checker) forms(at place, f *Forms) {
	if *f == (Forms{}) {
		return
	}
	if f.RestartUnit != "" {
		f.RestartUnit = c.managedUnit(at.Key("restart_unit"), f.RestartUnit)
	}
	if f.ReloadUnit != "" {
		f.ReloadUnit = c.managedUnit(at.Key("reload_unit"), f.ReloadUnit)
	}
	if f.EnableUnit != "" {
		f.EnableUnit = c.managedUnit(at.Key("enable_unit"), f.EnableUnit)
	}
	if f.RestartUnit == ownUnit {
		at.Key("restart_unit").Errorf("holdfast cannot restart itself within a converge\n" +
			"leave this out: a change to its unit counts from its next start, as at the next upgrade")
	}
	switch {
	case f.RestartSignal != "" && count(f.RestartUnit, f.RestartProcess) != 1:
		at.Key("restart_signal").Errorf("restart_signal needs one of restart_unit and restart_process, to send it to")
	case f.RestartSignal != "":
		f.RestartSignal = signalName(at.Key("restart_signal"), f.RestartSignal)
	case f.RestartProcess != "":
		at.Key("restart_process").Errorf("restart_process needs restart_signal")
	}
	if f.ComposeService != "" {
		const field = "restart_unit_compose_service"
		c.composeService(at.Key(field), field, f.ComposeService)
	}
}

// ownUnit is the unit that holdfast itself runs in.
const ownUnit = "holdfast.service"

// managedUnit is unitName for a unit that the release acts on.
func (c *checker) managedUnit(at place, name string) string {
	name = unitName(at, name)
	if c.unmanagedUnits[name] {
		at.Errorf("%s is listed as unmanaged", name)
	}
	return name
}

// composeService checks the name of a service. A message calls the field or the entry that gives it what.
func (c *checker) composeService(at place, what, service string) {
	if c.ComposeFile == "" {
		at.Errorf("%s needs the manifest's compose_file", what)
	} else if !madeOf(service, "._-") || service[0] == '-' {
		at.Errorf("%q is not the name of a compose service", service)
	}
}

// unitName returns the name with its suffix, which D-Bus needs and systemctl does not.
func unitName(at place, name string) string {
	if !madeOf(name, `:-_.\@`) {
		at.Errorf("%q is not the name of a unit", name)
	}
	types := []string{
		".service", ".socket", ".timer", ".target", ".path", ".mount",
		".automount", ".swap", ".slice", ".scope", ".device",
	}
	if slices.Contains(types, path.Ext(name)) {
		return name
	}
	return name + ".service"
}

func signalName(at place, text string) string {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if number, err := strconv.Atoi(text); err == nil {
		name = unix.SignalName(syscall.Signal(number))
	}
	if unix.SignalNum(name) == 0 {
		at.Errorf("%q is not a signal\ngive a name such as SIGHUP or USR1", text)
	}
	return name
}

// madeOf reports whether text is one or more letters, digits and others.
func madeOf(text, others string) bool {
	return text != "" && strings.Trim(text, alphanumeric+others) == ""
}
