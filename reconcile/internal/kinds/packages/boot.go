package packages

import (
	"context"
	"slices"

	"holdfast/internal/host/apt"
	"holdfast/internal/host/boot"
)

// addToBoot adds what a run of dpkg may do to the boot files.
func (p *packages) addToBoot(ctx context.Context, change *boot.Change, run *apt.Change) {
	// The menu stays as it is, but its first entry must no longer be booted.
	change.Menu = change.Menu || slices.ContainsFunc(run.Spared, boot.IsKernel)
	for _, m := range run.Moves {
		if m.Old.Version == m.New.Version && (m.MarksOnly() || m.Old.Version == "") {
			continue
		}
		adds := m.New.Version != ""
		switch {
		case boot.IsKernel(m.Name) && adds:
			change.Kernels++
			change.Adds = true
		case boot.IsKernel(m.Name):
			change.Menu = true
		default:
			change.AddPackage(p.host().ControlFiles(ctx, m), adds)
		}
	}
}
