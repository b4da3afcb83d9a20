package system

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/host/docker"
	"holdfast/internal/host/units"
	"holdfast/internal/release/manifest"
)

// UserControl stops and starts the users of data.
type UserControl interface {
	// Check fails if a name is that of no unit or service, and the release brings none.
	// staged maps each path that is about to change to its new file.
	Check(ctx context.Context, u DataUsers, staged map[string]string) error
	// Block lets the units among the users go on running, and keeps them from starting again. It spares a server.
	Block(ctx context.Context, u DataUsers, server string) error
	// BlockAndStop stops the users, and returns them as Stop does. They stay stopped until
	// Admit, even across a power cut, since they must not start on data that is half changed.
	BlockAndStop(ctx context.Context, u DataUsers) (stopped []string, err error)
	// Stop stops just the named users, and returns those that were running or whose start was refused.
	Stop(ctx context.Context, u DataUsers) (stopped []string, err error)
	// StartServer starts the one of the users that a migration needs, on the files that are there now.
	StartServer(ctx context.Context, u DataUsers, server string, undoing bool) error
	// Admit lets the users start again. It starts none.
	Admit(ctx context.Context, u DataUsers) error
	// ForgetBlocks has systemd read the units again. Otherwise systemctl would warn that they have changed on disk.
	ForgetBlocks(ctx context.Context, u DataUsers)
	// ResumeActions returns the actions that start again whatever BlockAndStop stops.
	ResumeActions(ctx context.Context, u DataUsers) ([]Action, error)
	// AlwaysRestarted returns the compose services among the users that have restart: always.
	AlwaysRestarted(ctx context.Context, u DataUsers) []string
}

// liveUsers is the UserControl of a real host.
type liveUsers struct{ sys *System }

// DataUsers are the units and compose services that use a data directory.
type DataUsers struct {
	// Dir is the data directory, and Names are the entries of a surface's stop.
	Dir   string   `json:"dir"`
	Names []string `json:"names,omitempty"`
	// ComposeFile is the file of the compose services among them.
	ComposeFile string `json:"compose_file,omitempty"`
	// Always lists the compose services that have restart: always, which they lose while they are stopped.
	Always []string `json:"always,omitempty"`
}

// Only returns the named users of the same data.
func (u DataUsers) Only(names ...string) DataUsers {
	u.Names = names
	return u
}

// service returns one of the compose services as it runs among the containers, or as it would be started.
func (u DataUsers) service(ctx context.Context, s *System, name string, all []*docker.Container) docker.Service {
	return docker.OrUnstarted(s.Docker.ServicesOf(ctx, u.ComposeFile, name, all), u.ComposeFile, name)[0]
}

func (u DataUsers) split() (names, services []string) {
	for _, name := range u.Names {
		if service, ok := strings.CutPrefix(name, manifest.ComposePrefix); ok {
			services = append(services, service)
		} else {
			names = append(names, name)
		}
	}
	return names, services
}

// related returns the units with those that stop with them or could start them
// again, such as a socket or a timer. Each comes before the units that need it.
func related(ctx context.Context, s *System, named []string) (all []string, err error) {
	var add func(unit string, asked bool) error
	add = func(unit string, asked bool) error {
		mayFollow := unit != "holdfast.service" && (isTrigger(unit) || filepath.Ext(unit) == ".service")
		if !asked && !mayFollow {
			return nil
		}
		relations := []string{"TriggeredBy", "Triggers", "ConsistsOf", "BoundBy", "RequiredBy"}
		id, inactive, others, err := s.Units.Relations(ctx, unit, relations...)
		if err != nil {
			return err
		}
		if slices.Contains(all, id) || (!asked && inactive) {
			return nil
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
func triggersFirst(names []string) []string {
	var triggers, others []string
	for _, unit := range names {
		if isTrigger(unit) {
			triggers = append(triggers, unit)
		} else {
			others = append(others, unit)
		}
	}
	return append(triggers, others...)
}

func (l liveUsers) ResumeActions(ctx context.Context, u DataUsers) ([]Action, error) {
	names, services := u.split()
	names, err := related(ctx, l.sys, names)
	if err != nil {
		return nil, err
	}
	if len(services) > 0 {
		all, _ := l.sys.Docker.Containers(ctx) // BlockAndStop reports a Docker that does not answer
		services = slices.DeleteFunc(services, func(name string) bool {
			return len(containersOf(all, u.ComposeFile, name)) == 0
		})
	}
	return u.restarts(names, services), nil
}

// restarts returns the actions that start the given units and compose services again.
func (u DataUsers) restarts(names, services []string) (actions []Action) {
	for _, unit := range triggersFirst(names) {
		actions = append(actions, Action{Op: OpRestart, Name: unit, Resumes: true})
	}
	for _, service := range services {
		actions = append(actions, Action{Op: OpCompose, Name: service, File: u.ComposeFile, Resumes: true})
	}
	return actions
}

func (l liveUsers) Check(ctx context.Context, u DataUsers, staged map[string]string) error {
	s := l.sys
	names, services := u.split()
	for path := range staged {
		names = slices.DeleteFunc(names, func(unit string) bool {
			return units.OfFile(path) == unit || units.OfFile(path) == units.TemplateOf(unit)
		})
	}
	for _, unit := range names {
		now, err := s.Units.Status(ctx, unit)
		if err != nil {
			return err
		}
		if !now.Found && !now.Running() {
			err := fmt.Errorf("stop names %s, and there is no such unit on this host or in this release", unit)
			return report.BlameRelease(report.Hint(err, "list the units with: systemctl list-unit-files"))
		}
	}
	for _, name := range services {
		// Any other fault of the file is judged by the action that uses it.
		declared, err := s.Docker.Declarations(ctx, u.service(ctx, s, name, s.Docker.Present(ctx)), staged)
		if _, listed := declared[name]; !listed && (err == nil || errors.Is(err, fs.ErrNotExist)) {
			const unknown = "stop names %s%s, and %s has no such service"
			return report.BlameRelease(fmt.Errorf(unknown, manifest.ComposePrefix, name, u.ComposeFile))
		}
	}
	return nil
}

func (l liveUsers) Block(ctx context.Context, u DataUsers, server string) (err error) {
	s := l.sys
	var spared []string
	names, _ := u.split()
	if slices.Contains(names, server) {
		spared, err = serving(ctx, s, server)
	}
	if err == nil {
		names, err = related(ctx, s, names)
	}
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(unit string) bool { return slices.Contains(spared, unit) })
	return block(ctx, s, u.Dir, names, nil)
}

func (l liveUsers) Admit(ctx context.Context, u DataUsers) error {
	s := l.sys
	delete(s.blocked, u.Dir)
	if err := restartAlways(ctx, s, u); err != nil {
		names := strings.Join(u.Always, ", ")
		f := report.Warnf("data-restart-policy", "%s may have lost restart: always: %v", names, err)
		s.Note(f.Then("give it back with: docker update --restart=always CONTAINER"))
	}
	return removeBlocks("*", blockKey(u.Dir))
}

func (l liveUsers) ForgetBlocks(ctx context.Context, u DataUsers) {
	s := l.sys
	names, _ := u.split()
	if len(names) > 0 {
		_ = s.Units.ReloadFiles(ctx) // the blocks have ended with their files
	}
}

func (l liveUsers) BlockAndStop(ctx context.Context, u DataUsers) (stopped []string, err error) {
	s := l.sys
	names, services := u.split()
	if names, err = related(ctx, s, names); err == nil {
		err = block(ctx, s, u.Dir, names, services)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range services {
		names = append(names, manifest.ComposePrefix+name)
	}
	return l.Stop(ctx, u.Only(names...))
}

func (l liveUsers) Stop(ctx context.Context, u DataUsers) (stopped []string, err error) {
	s := l.sys
	names, services := u.split()
	if stopped, err = stopServices(ctx, s, u.ComposeFile, services); err != nil {
		return nil, err
	}
	slices.Reverse(names)
	var busy []string
	for _, unit := range triggersFirst(names) {
		now, err := s.Units.Status(ctx, unit)
		if err != nil {
			return nil, err
		}
		s.Units.Forget(unit)
		if now.Running() || now.Refused {
			stopped = append(stopped, unit)
		}
		if now.Active != "inactive" && now.Active != "failed" {
			busy = append(busy, unit)
		}
	}
	for _, unit := range busy {
		if err := s.Units.Stop(ctx, unit, 0); err != nil {
			return nil, report.BlameHost(fmt.Errorf("cannot stop %s: %w", unit, err))
		}
	}
	return stopped, nil
}

func (l liveUsers) StartServer(ctx context.Context, all DataUsers, server string, undoing bool) error {
	s := l.sys
	if service, ok := strings.CutPrefix(server, manifest.ComposePrefix); ok {
		containers, err := s.Docker.Containers(ctx)
		if err != nil {
			return err
		}
		v := all.service(ctx, s, service, containers)
		v.Stopped = false
		actor := Actor{Sys: s, undoing: undoing}
		return actor.recreateService(ctx, Action{Name: service}, v)
	}
	serving, err := serving(ctx, s, server)
	if err != nil {
		return err
	}
	// The server may use the data of other surfaces too.
	for _, unit := range serving {
		if err := removeBlocks(unit, "*"); err != nil {
			return err
		}
	}
	if err := s.Units.ReloadFiles(ctx); err != nil {
		return err
	}
	return s.Units.Restart(ctx, server, 0)
}

// serving returns a server's own unit, its parts and its socket. Debian's
// postgresql.service is only a name for the units of its clusters.
func serving(ctx context.Context, s *System, server string) (names []string, err error) {
	id, _, related, err := s.Units.Relations(ctx, server, "ConsistsOf", "TriggeredBy")
	return append(related, id), err
}
