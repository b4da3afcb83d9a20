package surface

import (
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/system"
)

// Actions returns what a change to the surface owes.
func Actions(m *manifest.Manifest, s *manifest.Surface) []system.Action {
	var actions []system.Action
	for _, name := range s.Notify {
		actions = append(actions, partsOf(m, name, m.Actions[name], s.Secret)...)
	}
	if s.Forms != (manifest.Forms{}) {
		own := manifest.Action{Forms: s.Forms, Timeout: s.Timeout}
		actions = append(actions, partsOf(m, s.ID, own, s.Secret)...)
	}
	return actions
}

// partsOf returns the things that one action of the manifest does, in their order.
func partsOf(m *manifest.Manifest, name string, a manifest.Action, secret bool) []system.Action {
	var parts []system.Action
	add := func(part system.Action) {
		part.Timeout = a.Timeout
		parts = append(parts, part)
	}
	if a.Verify != "" {
		add(system.Action{Op: system.OpVerify, Name: name, Command: a.Verify, Secret: secret})
	}
	if a.Run != "" {
		add(system.Action{Op: system.OpRun, Name: name, Command: a.Run, Fallback: a.Fallback, Secret: secret})
	}
	if a.EnableUnit != "" {
		add(system.Action{Op: system.OpEnable, Name: a.EnableUnit})
	}
	if a.RestartUnit != "" && a.RestartSignal != "" {
		add(system.Action{Op: system.OpSignalUnit, Name: a.RestartUnit, Signal: a.RestartSignal})
	} else if a.RestartUnit != "" {
		add(system.Action{Op: system.OpRestart, Name: a.RestartUnit})
	}
	if a.ReloadUnit != "" {
		add(system.Action{Op: system.OpReload, Name: a.ReloadUnit})
	}
	if a.RestartProcess != "" {
		add(system.Action{Op: system.OpSignalProcess, Name: a.RestartProcess, Signal: a.RestartSignal})
	}
	if a.ComposeService != "" {
		add(system.Action{Op: system.OpCompose, Name: a.ComposeService, File: m.ComposeFile})
	}
	if a.Reboot {
		parts = append(parts, system.Action{Op: system.OpReboot})
	}
	return parts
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
		for _, a := range Actions(m, &manifest.Surface{Forms: s.Forms}) {
			if !named[a.String()] {
				declared = append(declared, a)
			}
		}
	}
	return declared
}
