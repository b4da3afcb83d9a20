package rehearse

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/observer"
	"holdfast/internal/base/report"
	"holdfast/supervisor/internal/rehearse/state"
)

// messageLimit bounds what a host says on one connection.
const messageLimit = 256 << 20

// observe answers what holdfast on the host has to tell.
func (h *host) observe(ctx context.Context) error {
	// A socket's path may have only 108 bytes, so it is given through a descriptor of its directory.
	dir, err := os.Open(h.Shared)
	if err != nil {
		return err
	}
	defer dir.Close()
	address := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), observer.Socket)}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false) // that path will have another meaning
	h.stopObserving = func() { _ = listener.Close() }
	context.AfterFunc(ctx, h.stopObserving)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go h.serve(conn)
		}
	}()
	return nil
}

func (h *host) serve(conn net.Conn) {
	defer conn.Close()
	messages := json.NewDecoder(durable.Limit(conn, "a host's message", messageLimit))
	var m observer.Message
	if messages.Decode(&m) != nil {
		return
	}
	switch m.Kind {
	case observer.Changed:
		h.mu.Lock()
		h.changes = append(h.changes, m.Targets)
		h.mu.Unlock()
	case observer.Passing:
		h.mu.Lock()
		lastMoment := h.lastMoment
		h.mu.Unlock()
		if lastMoment == nil {
			return
		}
		if err := lastMoment(m.Text); err != nil {
			fmt.Fprintln(conn, report.OneLine(err.Error()))
		}
	default:
		h.progress("waiting for %s", m.Text)
		h.credit(state.Maker{Role: state.Role(m.Kind), Name: m.Text}, func() bool {
			fmt.Fprintln(conn)
			return messages.Decode(&m) == nil
		})
	}
}

// credit gives a maker all that changes on the disk during its work, which reports whether it came to its end.
func (h *host) credit(maker state.Maker, work func() bool) {
	if h.lastCompared.Load() {
		work()
		return
	}
	before, err := h.reader.Stored()
	if err != nil {
		h.goBlind(err)
		return
	}
	if !work() {
		return // the host is rebooting, or has ended
	}
	after, err := h.reader.Stored()
	if err != nil {
		h.goBlind(err)
		return
	}
	h.reader.Credit(maker, before, after)
}

// goBlind notes a failure to read the disk, unless that is because the host is amid a boot.
func (h *host) goBlind(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if durable.Present(h.Root() + "/etc") {
		h.blind = err
	}
}

// takeChanges returns what the supervisor's converges have changed since the last call.
func (h *host) takeChanges() [][]string {
	h.mu.Lock()
	defer h.mu.Unlock()
	changes := h.changes
	h.changes = nil
	return changes
}

func (h *host) atLastMoment(f func(version string) error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastMoment = f
}
