package surface

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"holdfast/internal/kernel"
	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/render"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/system"
)

// bootUnit loads a table before the network comes up, with no help from
// holdfast. It follows each restart and reload of nftables.service too, whose
// stock file flushes every table.
const bootUnit = `# Written by holdfast.
[Unit]
Description=nftables table %[1]s
DefaultDependencies=no
RequiresMountsFor=%[2]s
After=nftables.service
PartOf=nftables.service
ReloadPropagatedFrom=nftables.service
Wants=network-pre.target
Before=network-pre.target shutdown.target
Conflicts=shutdown.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=nft --file %[2]s
ExecReload=nft --file %[2]s

[Install]
WantedBy=sysinit.target nftables.service
`

func networkApply(ctx context.Context, in *Inputs, s *manifest.Surface) (wants []driver.Want, err error) {
	var data []byte
	var private bool
	if s.Template != "" {
		if data, private, err = in.render(ctx, s); err != nil {
			return nil, err
		}
	}
	switch s.Network().Applier {
	case manifest.Nftables:
		wants, err = nftables(s, data)
	case manifest.Sysctl:
		wants, err = sysctl(s, data)
	default:
		// The input is a managed file, so that undo gives the command its old one.
		if a, _ := Applier(s); a.File != "" {
			wants = []driver.Want{{Driver: driver.File, Target: a.File, Data: data, Internal: true}}
		} else if s.Prepare != "" || len(Actions(in.Release.Manifest, s)) > 0 {
			// With no input, it is the command that can change, and so owe these.
			wants = []driver.Want{{Driver: driver.File, Target: inputFile(s), Data: []byte(s.Network().Applier + "\n" + s.Network().Scope + "\n"), Internal: true}}
		}
	}
	if err != nil && private && !s.Secret { // the rules are the operator's own
		return nil, err
	}
	for i := range wants {
		wants[i].Private = private
	}
	return wants, report.BlameRelease(err)
}

// Applier returns the command that a surface runs on every converge, if it has one.
func Applier(s *manifest.Surface) (system.Action, bool) {
	if s.Kind != manifest.NetworkApply || s.Network().Applier == manifest.Nftables || s.Network().Applier == manifest.Sysctl {
		return system.Action{}, false
	}
	a := system.Action{Op: system.OpApply, Name: s.ID, Command: s.Network().Applier, Scope: s.Network().Scope, Timeout: s.Timeout, Secret: s.Secret}
	if s.Template != "" {
		a.File = inputFile(s)
	}
	return a, true
}

func inputFile(s *manifest.Surface) string {
	return layout.StateDir + "/network/" + url.PathEscape(s.ID) + ".conf"
}

func nftables(s *manifest.Surface, rules []byte) ([]driver.Want, error) {
	if err := render.CheckNftables(s.Template, s.Network().Scope, rules); err != nil {
		return nil, err
	}
	scope := strings.Join(strings.Fields(s.Network().Scope), " ")
	name := strings.NewReplacer(" ", "-", "/", "_").Replace(scope)
	file, unit := layout.StateDir+"/nftables/"+name+".nft", "holdfast-nftables-"+name+".service"
	script := []byte(kernel.TableScript(scope, string(render.NftablesText(rules))))
	return []driver.Want{
		{Driver: driver.File, Target: file, Data: script, Internal: true},
		{Driver: manifest.Nftables, Target: scope, Data: script},
		{
			Driver: driver.File, Target: "/etc/systemd/system/" + unit, Data: fmt.Appendf(nil, bootUnit, scope, file), Internal: true,
			Actions: []system.Action{{Op: system.OpEnable, Name: unit}},
		},
	}, nil
}

func sysctl(s *manifest.Surface, data []byte) ([]driver.Want, error) {
	settings, err := render.Sysctl(s.Template, s.Network().Scope, data)
	// The file is what plan shows a diff of, and what validate judges.
	wants := []driver.Want{{Driver: driver.File, Target: inputFile(s), Data: data, Internal: true}}
	for _, setting := range settings {
		wants = append(wants, driver.Want{Driver: manifest.Sysctl, Target: setting.Key, Data: []byte(strings.Join(strings.Fields(setting.Value), " "))})
	}
	return wants, err
}
