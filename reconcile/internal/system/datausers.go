package system

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
)

// DataUsers are the units and compose services that use a data directory.
type DataUsers struct {
	// Dir is the data directory, and Names are the entries of a surface's stop.
	Dir   string   `json:"dir"`
	Names []string `json:"names,omitempty"`
	// ComposeFile is the file of the compose services among them.
	ComposeFile string `json:"compose_file,omitempty"`
}

func (u DataUsers) split() (units, services []string) {
	for _, name := range u.Names {
		if service, ok := strings.CutPrefix(name, manifest.ComposePrefix); ok {
			services = append(services, service)
		} else {
			units = append(units, name)
		}
	}
	return units, services
}

// relations returns a unit's own name, whether it is inactive, and the units in the given properties.
func (u *units) relations(ctx context.Context, unit string, properties ...string) (id string, inactive bool, related []string, err error) {
	err = u.call(ctx, 0, func(ctx context.Context) error {
		p, err := u.conn.GetUnitPropertiesContext(ctx, unit)
		id, _ = p["Id"].(string)
		inactive = p["ActiveState"] == "inactive"
		for _, name := range properties {
			others, _ := p[name].([]string)
			related = append(related, sorted(others)...)
		}
		return err
	})
	return id, inactive, related, err
}

// related returns the units with those that stop with them or could start them
// again, such as a socket or a timer. Each comes before the units that need it.
func (s *System) related(ctx context.Context, named []string) (all []string, err error) {
	var add func(unit string, asked bool) error
	add = func(unit string, asked bool) error {
		if !asked && (unit == "holdfast.service" || !isTrigger(unit) && filepath.Ext(unit) != ".service") {
			return nil
		}
		id, inactive, others, err := s.units.relations(ctx, unit, "TriggeredBy", "Triggers", "ConsistsOf", "BoundBy", "RequiredBy")
		if err != nil || slices.Contains(all, id) || !asked && inactive {
			return err
		}
		all = append(all, id)
		for _, other := range others {
			if err := add(other, false); err != nil {
				return err
			}
		}
		return nil
	}
	for _, unit := range named {
		if err := add(unit, true); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func isTrigger(unit string) bool {
	return slices.Contains([]string{".socket", ".timer", ".path"}, filepath.Ext(unit))
}

// triggersFirst is the order both to stop units and to start them.
func triggersFirst(units []string) []string {
	return slices.Concat(slices.DeleteFunc(slices.Clone(units), func(unit string) bool { return !isTrigger(unit) }), slices.DeleteFunc(slices.Clone(units), isTrigger))
}

// ResumeActions returns the actions that start again whatever StopUsers stops.
func (s *System) ResumeActions(ctx context.Context, u DataUsers) (actions []Action, err error) {
	units, services := u.split()
	if s.Live() {
		if units, err = s.related(ctx, units); err != nil {
			return nil, err
		}
		if len(services) > 0 {
			all, _ := s.containers(ctx) // StopUsers reports a Docker that does not answer
			services = slices.DeleteFunc(services, func(name string) bool { return len(containersOf(all, u.ComposeFile, name)) == 0 })
		}
	}
	for _, unit := range triggersFirst(units) {
		actions = append(actions, Action{Op: OpRestart, Name: unit, Resumes: true})
	}
	for _, service := range services {
		actions = append(actions, Action{Op: OpCompose, Name: service, File: u.ComposeFile, Resumes: true})
	}
	return actions, nil
}

func containersOf(all []*container, file string, services ...string) []*container {
	return slices.DeleteFunc(slices.Clone(all), func(c *container) bool {
		files, _ := c.files()
		return indexOfFile(files, file) < 0 || !slices.Contains(services, c.label("service"))
	})
}

// CheckUsers fails if a name is that of no unit or service, and the release brings none.
// staged maps each path that is about to change to its new file.
func (s *System) CheckUsers(ctx context.Context, u DataUsers, staged map[string]string) error {
	if !s.Live() {
		return nil
	}
	units, services := u.split()
	for path := range staged {
		units = slices.DeleteFunc(units, func(unit string) bool {
			return UnitOfFile(path) == unit || UnitOfFile(path) == TemplateOf(unit)
		})
	}
	for _, unit := range units {
		if now, err := s.units.status(ctx, unit); err != nil {
			return err
		} else if !now.found && !now.running() {
			return report.BlameRelease(report.Hint(fmt.Errorf("stop names %s, and there is no such unit on this host or in this release", unit), "list the units with: systemctl list-unit-files"))
		}
	}
	for _, name := range services {
		a := Action{Name: name, File: u.ComposeFile}
		// Any other fault of the file is judged by the action that uses it.
		declared, err := s.declarations(ctx, append(s.servicesOf(ctx, a, s.presentContainers(ctx)), unstarted(a)...)[0], staged)
		if _, listed := declared[name]; !listed && (err == nil || errors.Is(err, fs.ErrNotExist)) {
			return report.BlameRelease(fmt.Errorf("stop names %s%s, and %s has no such service", manifest.ComposePrefix, name, u.ComposeFile))
		}
	}
	return nil
}

// BarUsers lets the units among the users go on running, and keeps them from starting again. It spares a server.
func (s *System) BarUsers(ctx context.Context, u DataUsers, server string) (err error) {
	var spared []string
	units, _ := u.split()
	if slices.Contains(units, server) {
		spared, err = s.serving(ctx, server)
	}
	if err == nil {
		units, err = s.related(ctx, units)
	}
	if err != nil {
		return err
	}
	return s.bar(ctx, u.Dir, slices.DeleteFunc(units, func(unit string) bool { return slices.Contains(spared, unit) }), nil)
}

// Barred reports whether this converge has barred the users.
func (s *System) Barred(u DataUsers) bool {
	_, barred := s.barred[u.Dir]
	return barred
}

// AdmitUsers lets the users start again. It starts none.
func (s *System) AdmitUsers(u DataUsers) error {
	if delete(s.barred, u.Dir); s.Host.Rooted() {
		return nil
	}
	return removeBars("*", barKey(u.Dir))
}

// ForgetBars has systemd read the units again. Otherwise systemctl would warn that they have changed on disk.
func (s *System) ForgetBars(ctx context.Context, u DataUsers) {
	if units, _ := u.split(); s.Live() && len(units) > 0 {
		_ = s.units.reload(ctx) // the bars have ended with their files
	}
}

// StopUsers stops the users, and returns those that were running. They stay stopped until
// AdmitUsers, even across a power cut, since they must not start on data that is half changed.
func (s *System) StopUsers(ctx context.Context, u DataUsers) (stopped []string, err error) {
	if !s.Live() {
		return nil, nil
	}
	units, services := u.split()
	if units, err = s.related(ctx, units); err == nil {
		err = s.bar(ctx, u.Dir, units, services)
	}
	if err == nil {
		stopped, err = s.stopServices(ctx, u.ComposeFile, services)
	}
	if err != nil {
		return nil, err
	}
	more, err := s.stopUnits(ctx, units)
	return append(stopped, more...), err
}

func (s *System) stopUnits(ctx context.Context, units []string) (stopped []string, err error) {
	units = slices.Clone(units)
	slices.Reverse(units)
	var busy []string
	for _, unit := range triggersFirst(units) {
		now, err := s.units.status(ctx, unit)
		if err != nil {
			return nil, err
		}
		if delete(s.units.started, unit); now.running() {
			stopped = append(stopped, unit)
		}
		if now.active != "inactive" && now.active != "failed" {
			busy = append(busy, unit)
		}
	}
	for _, unit := range busy {
		if err := s.units.job(ctx, OpDisable, unit, 0); err != nil {
			return nil, report.BlameHost(fmt.Errorf("cannot stop %s: %w", unit, err))
		}
	}
	return stopped, nil
}

func (s *System) stopServices(ctx context.Context, file string, services []string) (stopped []string, err error) {
	if len(services) == 0 {
		return nil, nil
	}
	all, err := s.containers(ctx)
	if err != nil {
		// The release may be what installs or starts Docker.
		if daemon, unknown := s.units.status(ctx, "docker.service"); errors.Is(err, exec.ErrNotFound) || unknown == nil && daemon.active == "inactive" && !s.units.booting(ctx) {
			return nil, nil
		}
		return nil, err
	}
	var eager, running []string
	for _, c := range containersOf(all, file, services...) {
		if c.State.Running || c.State.Restarting {
			running, stopped = append(running, c.ID), append(stopped, manifest.ComposePrefix+c.label("service"))
		}
		if c.HostConfig.RestartPolicy.Name == "always" {
			eager = append(eager, c.ID)
		}
	}
	// Docker starts such a container at boot though it was stopped. Recreating it brings the policy back.
	if len(eager) > 0 {
		if _, err := s.docker(ctx, 0, append([]string{"docker", "update", "--restart=unless-stopped"}, eager...)...); err != nil {
			return nil, fmt.Errorf("cannot keep a container from starting: %w", err)
		}
	}
	if len(running) > 0 {
		if _, err := s.docker(ctx, composeTimeout, append([]string{"docker", "stop"}, running...)...); err != nil {
			return nil, fmt.Errorf("cannot stop a container: %w", err)
		}
	}
	return stopped, nil
}

// StartServer starts the one of the users that a migration needs, on the files that are there now.
func (s *System) StartServer(ctx context.Context, all DataUsers, server string) error {
	if !s.Live() {
		return nil
	}
	if service, ok := strings.CutPrefix(server, manifest.ComposePrefix); ok {
		a := Action{Name: service, File: all.ComposeFile}
		containers, err := s.containers(ctx)
		if err != nil {
			return err
		}
		v := append(s.servicesOf(ctx, a, containers), unstarted(a)...)[0]
		v.Stopped = false
		return s.recreateService(ctx, a, v)
	}
	serving, err := s.serving(ctx, server)
	if err != nil {
		return err
	}
	// The server may use the data of other surfaces too.
	for _, unit := range serving {
		if err := removeBars(unit, "*"); err != nil {
			return err
		}
	}
	if err := s.units.reload(ctx); err != nil {
		return err
	}
	return s.units.restart(ctx, server, 0)
}

// serving returns a server's own unit, its parts and its socket. Debian's
// postgresql.service is only a name for the units of its clusters.
func (s *System) serving(ctx context.Context, server string) (units []string, err error) {
	id, _, related, err := s.units.relations(ctx, server, "ConsistsOf", "TriggeredBy")
	return append(related, id), err
}

// StopServer stops a server that only the migration needed.
func (s *System) StopServer(ctx context.Context, u DataUsers, server string) (err error) {
	if service, ok := strings.CutPrefix(server, manifest.ComposePrefix); ok && s.Live() {
		_, err = s.stopServices(ctx, u.ComposeFile, []string{service})
	} else if s.Live() {
		_, err = s.stopUnits(ctx, []string{server})
	}
	return err
}
