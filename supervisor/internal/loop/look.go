package loop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/events"
)

const (
	// lastGoodConfig outlasts a restart, or no later release could mend a config.yaml that one broke.
	lastGoodConfig = "config.last-good"
	configLimit    = 1 << 20
)

// program is the running program, and its version if it is one's.
type program struct {
	versions.Version
	path string
	// file is its identity at the start. If that is unknown, any file counts as another.
	file fs.FileInfo
}

func (p program) String() string {
	if p.Name == "" {
		return p.path + ", which belongs to no version"
	}
	return "version " + p.Name
}

func (s *supervisor) identify() {
	path := os.Args[0]
	if s.store.Owner(path) == "" {
		path, _ = os.Executable() // failing that, so does the Stat below
	}
	s.self.path = path
	if name := s.store.Owner(path); name != "" {
		s.self.Name, s.self.Dir = name, s.Host.Versions(name)
	}
	var err error
	if s.self.file, err = os.Stat("/proc/self/exe"); err != nil {
		s.trouble("own-file", "be sure which file this program was started from", err)
		s.self.file, _ = os.Stat(path)
	}
	s.undone, s.undoneSaved = readUndone(s.Host, s.self.Name), true
}

// look reads the markers and the configuration, and notes what they ask for.
func (s *supervisor) look(ctx context.Context) {
	s.dog.begin("reading the markers", stepLimit)
	s.loadConfig()
	// Watching comes first, or a change just after the reads would be missed.
	s.watch()
	var err error
	if s.markers = s.store.Read(); !s.markers.Paused() {
		s.markers, err = s.store.Stamp(ctx)
	}
	s.trouble("stamp", "take in a version that was copied in", err)
	if paused := s.markers.Paused(); paused != s.paused {
		s.paused, s.asked = paused, true
	}
	if refused := readUndone(s.Host, s.self.Name); refused != s.undone && s.undoneSaved {
		s.undone, s.asked = refused, true // holdfast retry has removed it
	}
	s.trouble("history", "keep the history", errors.Join(events.Subscribe(s.Host, s.config.OnEvent != ""), s.observeRollbacks()))
}

func (s *supervisor) loadConfig() {
	cfg, findings := config.Load(s.Host)
	s.configFindings, s.configErr = findings, report.Err(findings)
	path := s.Host.State(lastGoodConfig)
	kept, missing := durable.ReadFile(path, configLimit)
	switch {
	case s.configErr == nil:
		text, _ := durable.ReadFile(s.Host.Etc(config.FileName), configLimit) // none is a good one too
		if _, again := config.Parse(config.FileName, text); report.Err(again) == nil && (missing != nil || !bytes.Equal(text, kept)) {
			_ = durable.WriteFile(path, text, 0o600) // tried again at the next look
		}
	case s.configured:
		cfg, s.configErr = s.config, nil
	default:
		// With nothing kept this gives the defaults, to report and wait by.
		var again []report.Finding
		if cfg, again = config.Parse(lastGoodConfig, kept); missing == nil && report.Err(again) == nil {
			s.configErr = nil
		}
	}
	if s.configErr == nil && report.Err(findings) != nil {
		s.configFindings = append(findings, report.Warnf("config-last-good", "the last good config.yaml stays in force"))
	}
	s.config, s.configured = cfg, s.configErr == nil
}

func (s *supervisor) observeRollbacks() (err error) {
	if s.self.Name == "" {
		return nil
	}
	var left []events.Left
	for _, name := range slices.Sorted(maps.Keys(s.markers.Failed)) {
		reason := s.markers.Failed[name]
		_, gone := os.Lstat(s.Host.Versions(name))
		untried := gone != nil || reason == versions.RevokedReason
		left = append(left, events.Left{Version: name, Reason: reason, Time: s.store.FailedAt(name), Untried: untried})
	}
	slices.SortStableFunc(left, func(a, b events.Left) int { return a.Time.Compare(b.Time) })
	rollbacks, err := events.Observe(s.Host, s.self.Name, s.markers.Pin == s.self.Name, left)
	s.rollbacks = max(s.rollbacks, rollbacks)
	return err
}

// successor says why another program should run, or "" if this one stays.
func (s *supervisor) successor() string {
	why := s.superseded()
	var err error
	if why != "" && !s.paused {
		// With no markers, the launcher would only start this version again.
		if err = s.store.Writable(); err == nil {
			return why
		}
	}
	s.trouble("markers", fmt.Sprintf("write the markers, so this version stays although %s", why), report.Hint(err, "free some space in %s, or make it writable", s.Host.State()))
	s.pending = err != nil || len(s.markers.Copying) > 0
	return ""
}

func (s *supervisor) superseded() string {
	if v, ok := s.markers.Select(); ok && v.Name != s.self.Name {
		if s.self.Name == "" {
			return "version " + v.Name + " is selected, which " + s.Host.Libexec("launcher") + " starts"
		}
		return "version " + v.Name + " is selected"
	}
	now, err := os.Stat(s.self.path)
	if errors.Is(err, fs.ErrNotExist) && s.self.file != nil {
		return "this program has been removed"
	}
	if s.trouble("identity", "tell whether this program has been replaced", err); err == nil && !os.SameFile(now, s.self.file) {
		return "this program has been replaced"
	}
	return ""
}
