package packages

import (
	"strings"

	"holdfast/internal/host/apt"
	"holdfast/internal/host/boot"
)

// spare reports whether a package holds the running kernel, or the one that the host would fall back to.
func (p *packages) spare(name string) bool {
	if !strings.HasPrefix(name, boot.PackagePrefix) {
		return false
	}
	// If the state cannot be read, the running kernel is still known.
	h, _ := boot.Open(p.Sys.Host, boot.ThisMachine())
	if !h.Needs(name) {
		return false
	}
	// Where holdfast cannot choose what boots, only its removal takes a host off a kernel that has failed.
	return !p.RollingBack() || h.State.Good != nil || h.Obstacle() == ""
}

// noteSpared has a plan say which packages wait for a reboot.
func (p *packages) noteSpared() {
	for _, name := range p.release.StillSpared() {
		p.Note(apt.SparedFinding(name))
	}
}
