package loop

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/loop/trial"
)

// markerStore reads the markers on behalf of the running version, and writes what its trial decides.
type markerStore struct {
	store versions.Store
	out   *publisher
	// self has no name if this program belongs to no version. path is where the program
	// was started from, and file is what was there then. If file is nil, the program counts as replaced.
	self versions.Version
	path string
	file fs.FileInfo

	state     versions.State
	rollbacks int
	// reboots is how many the trial had been through at this start, or -1 until they are counted.
	reboots int
	// tidied says that old versions were deleted, ended that this process saw the
	// trial end, and bridged that this version has its bridge, or needs none.
	tidied, ended, bridged bool
	// dataNoted says that the markers are up to date on which versions can run on the data.
	// passedOver says that this version cannot, and that the rollback has gone on to another.
	dataNoted, passedOver bool
}

// newMarkerStore finds out which version the program at path belongs to.
func newMarkerStore(path string, out *publisher) *markerStore {
	m := &markerStore{store: versions.On(out.host), out: out, path: path, reboots: -1}
	if m.store.Owner(path) == "" {
		m.path, _ = os.Executable() // if this fails, so does the Stat below
	}
	if name := m.store.Owner(m.path); name != "" {
		m.self = versions.Version{Name: name, Dir: out.host.Versions(name)}
	}
	var err error
	m.file, err = ownFile()
	if err != nil {
		out.note("own-file", "be sure which file this program was started from", err)
		m.file, _ = os.Stat(m.path)
	}
	return m
}

// ownFile describes the running program's file. It opens it, because under qemu-user a stat would find the emulator.
func ownFile() (fs.FileInfo, error) {
	f, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Stat()
}

// look reads the markers, and adds the rollbacks that they show to the history.
func (m *markerStore) look(ctx context.Context) trial.Looked {
	var err error
	m.state = m.store.Read()
	if !m.state.Paused() {
		m.state, err = m.store.Stamp(ctx)
	}
	m.out.note("stamp", "take in a version that was copied in", err)
	if !m.dataNoted {
		m.noteData(ctx)
	}
	if !m.passedOver {
		rollbacks, err := events.Observe(m.out.host, m.self.Name, m.state)
		m.out.note("history", "keep the history", err)
		m.rollbacks = max(m.rollbacks, rollbacks)
	}
	if m.reboots < 0 && m.onTrial() {
		m.reboots, _ = m.store.CountBoot(ctx, m.self.Name) // a disk that cannot be written blocks the trial anyway
	}
	seen := trial.Looked{Paused: m.state.Paused(), Reboots: m.reboots}
	_, seen.ProgramFirst = m.state.Bridge(m.self.Name)
	switch m.self.Name {
	case "", m.state.KnownGood:
		seen.Outcome = trial.Good
	case m.state.Unproven:
		seen.Outcome = trial.Unproven
	}
	return seen
}

func (m *markerStore) onTrial() bool { return m.self.Name != "" && !m.state.TrialOver(m.self.Name) }

func (m *markerStore) wentBack() bool { return m.state.WentBackTo(m.self.Name) }

// rollingBack reports whether the host's files are from a release that came after the running version.
func (m *markerStore) rollingBack() bool {
	return m.state.ReleaseNewer(installedRelease(m.out.host), m.self)
}

// noteData brings the markers up to date on which versions can run on the data.
// If a rollback has selected this one although it cannot, it sends the rollback on.
func (m *markerStore) noteData(ctx context.Context) {
	err := NoteTooOld(ctx, m.out.host)
	m.state = m.store.Read()
	if err == nil && m.self.Name != "" && !m.state.CanServe(m.self) {
		var pinned string
		pinned, err = m.store.Redirect(ctx, m.self.Name, installedRelease(m.out.host))
		m.passedOver = m.passedOver || pinned != ""
		m.state = m.store.Read()
	}
	m.dataNoted = err == nil
	m.out.note("too-old", "record which versions can run on the data", err)
}

// successor says why another program should run now, or "" if this one stays.
// pending is set if that may change although no watched file does.
func (m *markerStore) successor() (why string, pending bool) {
	why = m.superseded()
	var err error
	if why != "" && !m.state.Paused() {
		// If it cannot write the markers, the launcher would only start this version again.
		if err = m.store.Writable(); err == nil {
			return why, false
		}
	}
	err = report.Hint(err, "free some space in %s, or make it writable", m.out.host.State())
	m.out.note("markers", "write the markers, so this version stays although "+why, err)
	return "", err != nil || len(m.state.Copying) > 0
}

func (m *markerStore) superseded() string {
	if v, ok := m.state.Select(); ok && v.Name != m.self.Name {
		if m.self.Name == "" {
			return "version " + v.Name + " is selected, which " + m.out.host.Libexec("launcher") + " starts"
		}
		return "version " + v.Name + " is selected"
	}
	now, err := os.Stat(m.path)
	if errors.Is(err, fs.ErrNotExist) && m.file != nil {
		return "this program has been removed"
	}
	m.out.note("identity", "tell whether this program has been replaced", err)
	if err == nil && !os.SameFile(now, m.file) {
		return "this program has been replaced"
	}
	return ""
}

// carryOut does what the trial, now in state t, has asked for. An error obstructs the trial.
func (m *markerStore) carryOut(ctx context.Context, effect trial.Effect, t trial.Trial) error {
	name := m.self.Name
	switch effect {
	case trial.Pass:
		return m.end(ctx, m.store.Pass, "known-good", events.Event{
			Kind:    events.Upgrade,
			Version: name,
			From:    m.state.KnownGood,
			Message: "passed its trial",
		})
	case trial.PassProgram:
		return m.end(ctx, m.store.PassBridge, "known-good", events.Event{
			Kind:    events.Upgrade,
			Version: versions.BridgeName(name),
			From:    m.state.KnownGood,
			Message: "is known-good: the new program has run the earlier release",
		})
	case trial.MarkUnproven:
		return m.end(ctx, m.store.MarkUnproven, "unproven", events.Event{
			Kind:    events.Unproven,
			Version: name,
			Message: "runs, but is unproven: " + t.Health.Err.Error(),
		})
	case trial.Reboot:
		return m.reboot(ctx)
	case trial.RollBack:
		m.fail(ctx, t)
	case trial.Tidy:
		m.clearCount(ctx)
		m.tidy(ctx)
	case trial.ClearCount:
		m.forgetBoots()
		m.clearCount(ctx)
	}
	return nil
}

// fail records why the trial has failed, so that the launcher rolls back.
func (m *markerStore) fail(ctx context.Context, t trial.Trial) {
	m.forgetBoots()
	cause := versions.Faulty
	if t.CutOff() {
		cause = versions.CutOff
	}
	if err := m.store.Fail(context.WithoutCancel(ctx), m.self.Name, cause, t.Reason.Error()); err != nil {
		m.out.log(report.Errorf("markers", "cannot record the failure: %v", err))
	}
	failure := fmt.Errorf("version %s failed its trial: %w", m.self.Name, t.Reason)
	m.out.log(report.FromError(report.Error, "trial-failed", failure))
}

// reboot reboots the host, unless a pause or another version has come during the converge.
func (m *markerStore) reboot(ctx context.Context) error {
	m.state = m.store.Read()
	if m.state.Paused() || m.superseded() != "" || ctx.Err() != nil {
		return nil
	}
	m.out.infof("reboot", "rebooting, as version %s needs", m.self.Name)
	// The reboot stops this process, which must not look like a failure of the request.
	if err := proc.Reboot(context.WithoutCancel(ctx)); err != nil && ctx.Err() == nil {
		return report.Hint(fmt.Errorf("cannot reboot: %w", err), "reboot the host yourself")
	}
	return nil
}

// forgetBoots resets the count of reboots, once the trial has failed or the version has stayed up.
func (m *markerStore) forgetBoots() {
	if m.reboots <= 0 {
		return
	}
	if err := m.store.ForgetBoots(); err == nil {
		m.reboots = 0
	}
}

// end writes the marker that ends the trial, and then tells the log, under code, and the history.
func (m *markerStore) end(
	ctx context.Context, mark func(context.Context, string) error, code string, e events.Event,
) error {
	err := mark(ctx, m.self.Name)
	if errors.Is(err, versions.ErrNotSelected) || ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot record that the trial has ended: %w", err)
	}
	m.out.infof(code, "version %s %s", e.Version, e.Message)
	_, err = events.Record(m.out.host, e)
	m.out.note("record", "add to the history", err)
	passed := reconcile.Options{Root: m.out.host.Root}
	passed.Supervisor.Standing = StandingOf(m.store, m.store.Read(), m.self)
	m.out.note("passed", "record that the data's trial has ended", reconcile.TrialPassed(ctx, passed))
	m.ended = true
	m.tidied = false
	m.dataNoted = false
	return nil
}

// tidy deletes what the host no longer needs, once.
func (m *markerStore) tidy(ctx context.Context) {
	// Only the data says whether an unproven version is still needed.
	if m.tidied || !m.dataNoted || m.self.Name == "" {
		return
	}
	report.Step(ctx, "retiring old versions", 10*time.Minute)
	names, err := m.store.Tidy(ctx, m.self.Name, m.ended)
	if len(names) > 0 {
		m.out.infof("retired", "retired %s", strings.Join(names, ", "))
	}
	m.out.note("retire", "retire old versions", err)
	m.tidied = err == nil
	m.state = m.store.Read()
}

// retireSurplus deletes what a run of failed or overtaken versions has left.
func (m *markerStore) retireSurplus(ctx context.Context) {
	if len(m.state.Surplus(m.self.Name, "")) == 0 {
		return
	}
	report.Step(ctx, "retiring old versions", 10*time.Minute)
	o := reconcile.Options{Root: m.out.host.Root}
	installed, err := reconcile.Inspect(o)
	if err != nil || installed.Unfinished {
		return // the converge reports both
	}
	names, err := m.store.RetireSurplus(ctx, m.self.Name, installed.Release)
	if len(names) > 0 {
		m.out.infof("retired", "retired %s", strings.Join(names, ", "))
		m.state = m.store.Read()
		// A version on trial may be waiting to use what it has downloaded.
		if !m.onTrial() {
			err = errors.Join(err, reconcile.DropDownloads(ctx, o))
		}
	}
	m.out.note("retire-surplus", "retire failed versions", err)
}

func (m *markerStore) clearCount(ctx context.Context) {
	var err error
	if m.self.Name != "" && m.state.Starts(m.self.Name) > 0 {
		err = m.store.ClearCount(ctx, m.self.Name)
	}
	m.out.note("count", "clear the count of starts", err)
}
