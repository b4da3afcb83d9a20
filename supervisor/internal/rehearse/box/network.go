package box

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/base/proc"
)

// Resolver is where a host with a network finds this machine's name servers.
const Resolver = "10.0.2.3"

// connect gives this boot its way out, if it is to have one. slirp4netns makes each connection as an ordinary
// process does, so this machine needs no interface, route or firewall rule, and its loopback stays out of reach.
func (h *Host) connect(ctx context.Context) error {
	pid := strconv.Itoa(h.PID())
	h.mu.Lock()
	if !h.config.Network || h.offline {
		h.mu.Unlock()
		return nil
	}
	connected, cancel := context.WithCancel(h.life)
	ended := make(chan struct{})
	h.disconnect = func() {
		cancel()
		<-ended
	}
	h.mu.Unlock()

	var failure error
	go func() {
		defer close(ended)
		args := []string{"slirp4netns", "--configure", "--mtu=65520", "--disable-host-loopback", pid, "tap0"}
		failure = proc.Command{Args: args, Timeout: lifeLimit}.Run(connected)
		cancel()
	}()
	err := h.Await(ctx, "the host's network", time.Minute, func() bool {
		routes, _ := os.ReadFile("/proc/" + pid + "/net/route") // Await notices a host that has ended
		return connected.Err() != nil || strings.Contains(string(routes), "tap0\t00000000\t")
	})
	if err == nil && connected.Err() != nil {
		<-ended
		return fmt.Errorf("slirp4netns cannot give the host a network: %w", failure)
	}
	return err
}

// SetOnline opens or closes the host's way out, if it has one, for this boot and those that follow.
func (h *Host) SetOnline(ctx context.Context, online bool) error {
	h.mu.Lock()
	h.offline = !online
	h.disconnect()
	h.mu.Unlock()
	return h.connect(ctx)
}
