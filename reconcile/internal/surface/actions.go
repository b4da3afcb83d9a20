package surface

import (
	"slices"

	"holdfast/internal/manifest"
	"holdfast/reconcile/internal/system"
)

// Actions returns what a change to the surface owes.
func Actions(m *manifest.Manifest, s *manifest.Surface) []system.Action {
	var actions []system.Action
	add := func(name string, a manifest.Action) {
		restart := system.Action{Op: system.OpRestart, Name: a.RestartUnit}
		if a.RestartSignal != "" {
			restart = system.Action{Op: system.OpSignalUnit, Name: a.RestartUnit, Signal: a.RestartSignal}
		}
		for _, form := range []system.Action{
			{Op: system.OpVerify, Name: name, Command: a.Verify},
			{Op: system.OpRun, Name: name, Command: a.Run, Fallback: a.Fallback},
			{Op: system.OpEnable, Name: a.EnableUnit},
			restart,
			{Op: system.OpReload, Name: a.ReloadUnit},
			{Op: system.OpSignalProcess, Name: a.RestartProcess, Signal: a.RestartSignal},
			{Op: system.OpCompose, Name: a.ComposeService, File: m.ComposeFile},
		} {
			isCommand := form.Op == system.OpVerify || form.Op == system.OpRun
			if form.Command != "" || !isCommand && form.Name != "" {
				form.Timeout, form.Secret = a.Timeout, isCommand && s.Secret
				actions = append(actions, form)
			}
		}
		if a.Reboot {
			actions = append(actions, system.Action{Op: system.OpReboot})
		}
	}
	for _, name := range s.Notify {
		add(name, m.Actions[name])
	}
	if s.Forms != (manifest.Forms{}) {
		add(s.ID, manifest.Action{Forms: s.Forms, Timeout: s.Timeout})
	}
	return actions
}

// Declared returns every action of a release in the order that they run
// in: those under actions, and then those written on surfaces.
func Declared(m *manifest.Manifest) []system.Action {
	declared := Actions(m, &manifest.Surface{Notify: m.ActionOrder})
	named := map[string]bool{}
	for _, a := range declared {
		named[a.String()] = true
	}
	for _, s := range m.Surfaces {
		own := Actions(m, &manifest.Surface{Forms: s.Forms})
		declared = append(declared, slices.DeleteFunc(own, func(a system.Action) bool { return named[a.String()] })...)
	}
	return declared
}
