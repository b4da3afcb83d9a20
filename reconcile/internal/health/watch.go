package health

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/host/docker"
	"holdfast/reconcile/internal/system"
)

const (
	// Recently is how long a restart counts as a sign that a service is still unwell.
	Recently = 2 * time.Minute
	// allContainers stands in Check.Alive for the watched containers.
	allContainers = "containers"
)

// Watch lists the services that a release started, restarted or checks. It is
// kept in the record. systemd and Docker count restarts themselves, and forget
// them at a start by hand, so a restart between two looks is never missed, and
// holdfast's own restarts never count.
type Watch struct {
	// Since is when the release arrived. Nothing earlier counts.
	Since time.Time `json:"since"`
	// Units are named by an action or a check.
	Units []string `json:"units,omitempty"`
	// Indirect units count only once they have started since. The release changed
	// their files, names them in a command, or acted on their socket.
	Indirect []string `json:"indirect,omitempty"`
	// Timers are the release's timers and path units, whose jobs must not fail.
	Timers []string `json:"timers,omitempty"`
	// Signalled units may restart once, since that may be what the signal is for.
	Signalled []string `json:"signalled,omitempty"`
	// Containers are recreated by an action, or named in a command.
	Containers []string `json:"container_names,omitempty"`
	// Lasting names those of them that were running, so that even an exit with 0 is a fault.
	Lasting []string `json:"lasting,omitempty"`
}

// sinceArrival reports whether something happened after the release arrived. If
// the clock has since been set back, everything that it now calls past counts.
func (w *Watch) sinceArrival(at time.Time) bool {
	if at.Unix() <= 0 {
		return false
	}
	clockWentBack := time.Now().Before(w.Since)
	return at.After(w.Since) || (clockWentBack && time.Since(at).Abs() < Recently)
}

// Arrival is a release that is about to be committed.
type Arrival struct {
	// Owed are the actions of this commit, and Declared all that the release has.
	Owed, Declared []system.Action
	Checks         []Check
	// Changed lists the paths that the commit writes.
	Changed     []string
	ComposeFile string
	// Before is what UnitStates returned, and Previous the installed release's Watch.
	Before   map[string]system.UnitState
	Previous *Watch
	// Installs says that packages or accounts change too, whose scripts may start services.
	Installs bool
	// Begun is the Watch of an earlier round of the same commit, or nil.
	Begun *Watch
}

// namedContainers returns the containers that a release recreates, or that its docker commands name.
func namedContainers(r Arrival, commands []string, all []*docker.Container) (named []*docker.Container) {
	var words []string
	for _, command := range commands {
		if strings.Contains(command, "docker") {
			words = append(words, strings.FieldsFunc(command, endsShellWord)...)
		}
	}
	for _, a := range r.Owed {
		if a.Op == system.OpCompose && a.Dir == "" {
			for _, v := range system.ComposeServices(r.Before, a.Name) {
				named = append(named, v.Among(all)...)
			}
		}
	}
	for _, c := range all {
		inProject := slices.ContainsFunc(append(words, r.ComposeFile), func(word string) bool {
			return filepath.IsAbs(word) && (word == c.Label("project.working_dir") || c.RunsFile(word))
		})
		if slices.Contains(words, c.Name) || (inProject && slices.Contains(words, c.Label("service"))) {
			named = append(named, c)
		}
	}
	return named
}

func endsShellWord(r rune) bool { return strings.ContainsRune(" \t\n;&|()=\"'", r) }

// containerUnwell reports whether the container is failing, or is between two crashes.
func containerUnwell(c *docker.Container) bool {
	return c.Fault() != nil || (c.State.Running && looping(c.RestartCount, c.State.StartedAt))
}

// looping reports whether a service is in a crash loop. One restart is not a loop.
func looping(restarts int, last time.Time) bool {
	return restarts > 1 && time.Since(last).Abs() < Recently
}
