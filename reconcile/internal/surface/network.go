package surface

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/host/kernel"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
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
	if s.HasTemplate() {
		data, private, err = in.render(ctx, s)
		if err != nil {
			return nil, err
		}
	}
	spec := s.Network()
	switch spec.Applier {
	case manifest.Nftables:
		wants, err = nftables(s, data)
	case manifest.Sysctl:
		wants, err = sysctl(s, data)
	default:

		// The input is a managed file, so that undo gives the command its old one.
		if s.HasTemplate() {
			wants = []driver.Want{internalFile(inputFile(s), data)}
		} else if s.Prepare != "" || len(Actions(in.Release.Manifest, s)) > 0 {
			// With no input, it is the command that can change, and so owe these.
			command := s.Component.AsWritten(spec.Applier)
			wants = []driver.Want{internalFile(inputFile(s), []byte(command+"\n"+spec.Scope+"\n"))}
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
	spec := s.Network()
	isBuiltIn := spec.Applier == manifest.Nftables || spec.Applier == manifest.Sysctl
	if s.Kind != manifest.NetworkApply || isBuiltIn {
		return system.Action{}, false
	}
	a := system.Action{
		Op:      system.OpApply,
		Name:    s.ID,
		Command: spec.Applier,
		Scope:   spec.Scope,
		Timeout: s.Timeout,
		Secret:  s.Secret,
	}
	if s.HasTemplate() {
		a.File = inputFile(s)
	}
	return a, true
}

// internalFile is a file that holdfast keeps for its own use.
func internalFile(path string, data []byte) driver.Want {
	return driver.Want{Driver: driver.File, Target: path, Data: data, Internal: true}
}

func inputFile(s *manifest.Surface) string {
	return layout.StateDir + "/network/" + url.PathEscape(s.NameOnHost()) + ".conf"
}

func nftables(s *manifest.Surface, rules []byte) ([]driver.Want, error) {
	scope := s.Network().Scope
	if err := render.CheckNftables(s.TemplateName(), scope, rules); err != nil {
		return nil, err
	}
	name := strings.NewReplacer(" ", "-", "/", "_").Replace(scope)
	script := []byte(kernel.TableScript(scope, string(render.NftablesText(rules))))
	scriptFile := internalFile(layout.StateDir+"/nftables/"+name+".nft", script)
	table := driver.Want{Driver: manifest.Nftables, Target: scope, Data: script}
	unit := "holdfast-nftables-" + name + ".service"
	unitFile := internalFile("/etc/systemd/system/"+unit, fmt.Appendf(nil, bootUnit, scope, scriptFile.Target))
	unitFile.Actions = []system.Action{{Op: system.OpEnable, Name: unit}}
	return []driver.Want{scriptFile, table, unitFile}, nil
}

func sysctl(s *manifest.Surface, data []byte) ([]driver.Want, error) {
	settings, err := render.Sysctl(s.TemplateName(), s.Network().Scope, data)
	// The file is what plan shows a diff of, and what validate judges.
	wants := []driver.Want{internalFile(inputFile(s), data)}
	for _, setting := range settings {
		value := strings.Join(strings.Fields(setting.Value), " ")
		wants = append(wants, driver.Want{Driver: manifest.Sysctl, Target: setting.Key, Data: []byte(value)})
	}
	return wants, err
}
