// Package boot lets a host with GRUB come back from a kernel, an initramfs or a command line that does not boot.
//
// Before a converge changes any of them, Protect copies the files that are running, and makes the copy GRUB's
// default. Afterwards, Settle has GRUB try what its own menu would boot, once. Begin learns from each later boot
// how that has gone. When the new files have proved themselves, all of this is removed again, so on most days a host
// has none of it.
//
//	/var/lib/holdfast/boot.json  The State. It is written before the files below, and they are made from it.
//	/boot/grub/custom.cfg        A few lines that read menu.cfg if it is there. Debian's grub.cfg reads this file.
//	/boot/grub/holdfast/
//	    menu.cfg                 The two entries, and the choice between them.
//	    try                      An environment block with the flag that GRUB clears before it tries the new files.
//	    sums                     The hashes that GRUB checks first.
//	    good-HASH, new-HASH      Copies of the old files, and hard links to the new ones.
//
// Nothing here starts a program. rescue.go is about a boot that ends in emergency mode, with any boot loader.
package boot

import (
	"errors"
	"io/fs"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/stored"
)

// Paths of the host.
const (
	bootDir  = "/boot"
	grubDir  = bootDir + "/grub"
	grubMenu = grubDir + "/grub.cfg"
	unitDir  = "/etc/systemd/system"
	// Dir holds the copies and the entries, and Hook has GRUB read those.
	Dir  = grubDir + "/holdfast"
	Hook = grubDir + "/custom.cfg"

	stateFile = "boot.json"
)

const (
	// textLimit bounds GRUB's menu and the other texts, and fileLimit a kernel or an initramfs.
	textLimit = 4 << 20
	fileLimit = 1 << 30
	// copyTime is how long one of those may take to read or write.
	copyTime = 10 * time.Minute
)

// Host is a host's boot files, with what holdfast remembers of them.
type Host struct {
	Layout  layout.Layout
	Machine Machine
	State   State
	// stored is the state's file as it is on the disk.
	stored []byte
}

// InUse reports whether holdfast has ever changed this host's boot files, and has anything to remember of that.
func InUse(l layout.Layout) bool { return durable.Present(l.State(stateFile)) }

// Open reads the state.
func Open(l layout.Layout, m Machine) (*Host, error) {
	h := &Host{Layout: l, Machine: m}
	var err error
	h.stored, err = durable.ReadFile(l.State(stateFile), textLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return h, nil
	}
	if err == nil && stored.Unmarshal(h.stored, &h.State) != nil {
		// GRUB may still prefer a copy, so Begin starts afresh from the files that are running.
		h.State = State{lost: true}
	}
	return h, err
}

// save writes the state, if it has changed.
func (h *Host) save() error {
	path := h.Layout.State(stateFile)
	if h.State.Good == nil && h.State.NoFallback == "" {
		h.stored = nil
		return durable.Delete(path)
	}
	data, err := stored.Marshal(&h.State)
	if err != nil {
		return err
	}
	data = append(stored.KeepUnknown[State](h.stored, data), '\n')
	if string(data) == string(h.stored) {
		return nil
	}
	if err := durable.WriteWithDirs(path, data, 0o644); err != nil {
		return err
	}
	h.stored = data
	return nil
}

// read returns a text of the host, or "" if it cannot be read.
func (h *Host) read(path string) string {
	data, _ := durable.ReadFile(h.Layout.Path(path), textLimit)
	return string(data)
}
