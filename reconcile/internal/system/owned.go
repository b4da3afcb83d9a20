package system

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mitchellh/go-ps"

	"holdfast/internal/report"
)

// ServicesOf returns the system services whose processes all run as a user. One
// that also has others, as cron or sshd does, is not that user's to stop.
func (s *System) ServicesOf(uid string) (services []string) {
	// Root's services are the whole host.
	if !s.Live() || uid == "0" {
		return nil
	}
	all, _ := ps.Processes() // the caller's tool reports whatever still runs
	others := map[string]bool{}
	for _, p := range all {
		_, path, _ := strings.Cut(cgroupOf(p.Pid()), ":/system.slice/")
		path, _, _ = strings.Cut(path, "\n")
		groups := strings.Split(path, "/")
		i := slices.IndexFunc(groups, func(name string) bool { return strings.HasSuffix(name, ".service") })
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
		if i < 0 || err != nil {
			continue
		}
		services = append(services, groups[i])
		others[groups[i]] = others[groups[i]] || !strings.Contains(string(status), "\nUid:\t"+uid+"\t")
	}
	return slices.DeleteFunc(sorted(services), func(unit string) bool { return others[unit] || unit == "holdfast.service" })
}

// WhileStopped stops the services, makes a change, and starts them again.
func (s *System) WhileStopped(ctx context.Context, services []string, change func() error) error {
	defer s.StartAgain(ctx, services)
	for _, unit := range services {
		if err := s.units.job(ctx, OpDisable, unit, 0); err != nil {
			return err
		}
	}
	return change()
}

// StartAgain starts those of the services that do not run. A failure is only a
// warning, since the files that they need may be yet to come.
func (s *System) StartAgain(ctx context.Context, services []string) {
	for _, unit := range services {
		if now, err := s.units.status(ctx, unit); err == nil && !now.running() {
			if err := s.units.job(ctx, OpRestart, unit, 0); err != nil {
				s.Note(report.FromError(report.Warning, "unit-failed", fmt.Errorf("%s did not start again: %w", unit, err)))
			}
			delete(s.units.started, unit)
		}
	}
}
