package loop

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"holdfast/internal/proc"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/loop/trial"
)

// keeper reads the markers on behalf of the running version, and writes what its trial decides.
type keeper struct {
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

// newKeeper finds out which version the program at path belongs to.
func newKeeper(path string, out *publisher) *keeper {
	k := &keeper{store: versions.On(out.host), out: out, path: path, reboots: -1}
	if k.store.Owner(path) == "" {
		k.path, _ = os.Executable() // if this fails, so does the Stat below
	}
	if name := k.store.Owner(k.path); name != "" {
		k.self = versions.Version{Name: name, Dir: out.host.Versions(name)}
	}
	var err error
	if k.file, err = ownFile(); err != nil {
		out.note("own-file", "be sure which file this program was started from", err)
		k.file, _ = os.Stat(k.path)
	}
	return k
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
func (k *keeper) look(ctx context.Context) trial.Looked {
	var err error
	if k.state = k.store.Read(); !k.state.Paused() {
		k.state, err = k.store.Stamp(ctx)
	}
	k.out.note("stamp", "take in a version that was copied in", err)
	if !k.dataNoted {
		k.noteData(ctx)
	}
	if !k.passedOver {
		rollbacks, err := events.Observe(k.out.host, k.self.Name, k.state)
		k.out.note("history", "keep the history", err)
		k.rollbacks = max(k.rollbacks, rollbacks)
	}
	if k.reboots < 0 && k.onTrial() {
		k.reboots, _ = k.store.CountBoot(ctx, k.self.Name) // a disk that cannot be written blocks the trial anyway
	}
	seen := trial.Looked{Paused: k.state.Paused(), Reboots: k.reboots}
	_, seen.ProgramFirst = k.state.Bridge(k.self.Name)
	switch k.self.Name {
	case "", k.state.KnownGood:
		seen.Outcome = trial.Good
	case k.state.Unproven:
		seen.Outcome = trial.Unproven
	}
	return seen
}

func (k *keeper) onTrial() bool { return k.self.Name != "" && !k.state.TrialOver(k.self.Name) }

func (k *keeper) wentBack() bool { return k.state.WentBackTo(k.self.Name) }

// rollingBack reports whether the host's files are from a release that came after the running version.
func (k *keeper) rollingBack() bool {
	return k.state.ReleaseNewer(installedRelease(k.out.host), k.self)
}

// noteData brings the markers up to date on which versions can run on the data.
// If a rollback has selected this one although it cannot, it sends the rollback on.
func (k *keeper) noteData(ctx context.Context) {
	err := NoteTooOld(ctx, k.out.host)
	k.state = k.store.Read()
	if err == nil && k.self.Name != "" && !k.state.CanServe(k.self) {
		var pinned string
		pinned, err = k.store.Redirect(ctx, k.self.Name, installedRelease(k.out.host))
		k.passedOver = k.passedOver || pinned != ""
		k.state = k.store.Read()
	}
	k.dataNoted = err == nil
	k.out.note("too-old", "record which versions can run on the data", err)
}

// successor says why another program should run now, or "" if this one stays.
// pending is set if that may change although no watched file does.
func (k *keeper) successor() (why string, pending bool) {
	why = k.superseded()
	var err error
	if why != "" && !k.state.Paused() {
		// If it cannot write the markers, the launcher would only start this version again.
		if err = k.store.Writable(); err == nil {
			return why, false
		}
	}
	k.out.note("markers", "write the markers, so this version stays although "+why, report.Hint(err, "free some space in %s, or make it writable", k.out.host.State()))
	return "", err != nil || len(k.state.Copying) > 0
}

func (k *keeper) superseded() string {
	if v, ok := k.state.Select(); ok && v.Name != k.self.Name {
		if k.self.Name == "" {
			return "version " + v.Name + " is selected, which " + k.out.host.Libexec("launcher") + " starts"
		}
		return "version " + v.Name + " is selected"
	}
	now, err := os.Stat(k.path)
	if errors.Is(err, fs.ErrNotExist) && k.file != nil {
		return "this program has been removed"
	}
	if k.out.note("identity", "tell whether this program has been replaced", err); err == nil && !os.SameFile(now, k.file) {
		return "this program has been replaced"
	}
	return ""
}

// carryOut does what the trial, now in state t, has asked for. An error obstructs the trial.
func (k *keeper) carryOut(ctx context.Context, effect trial.Effect, t trial.Trial) error {
	name := k.self.Name
	switch effect {
	case trial.Pass:
		return k.end(ctx, k.store.Pass, events.Event{Kind: events.Upgrade, Version: name, From: k.state.KnownGood, Message: "passed its trial"})
	case trial.PassProgram:
		return k.end(ctx, k.store.PassBridge, events.Event{Kind: events.Upgrade, Version: versions.BridgeName(name), From: k.state.KnownGood, Message: "is known-good: the new program has run the earlier release"})
	case trial.MarkUnproven:
		return k.end(ctx, k.store.MarkUnproven, events.Event{Kind: events.Unproven, Version: name, Message: "runs, but is unproven: " + t.Health.Err.Error()})
	case trial.Reboot:
		return k.reboot(ctx)
	case trial.RollBack:
		k.forgetBoots()
		if err := k.store.Fail(context.WithoutCancel(ctx), name, t.Reason.Error()); err != nil {
			k.out.log(report.Errorf("markers", "cannot record the failure: %v", err))
		}
		k.out.log(report.FromError(report.Error, "trial-failed", fmt.Errorf("version %s failed its trial: %w", name, t.Reason)))
	case trial.Tidy:
		k.clearCount(ctx)
		k.tidy(ctx)
	case trial.ClearCount:
		k.forgetBoots()
		k.clearCount(ctx)
	}
	return nil
}

// reboot reboots the host, unless a pause or another version has come during the converge.
func (k *keeper) reboot(ctx context.Context) error {
	if k.state = k.store.Read(); k.state.Paused() || k.superseded() != "" || ctx.Err() != nil {
		return nil
	}
	k.out.infof("reboot", "rebooting, as version %s needs", k.self.Name)
	// The reboot stops this process, which must not look like a failure of the request.
	if err := proc.Reboot(context.WithoutCancel(ctx)); err != nil && ctx.Err() == nil {
		return report.Hint(fmt.Errorf("cannot reboot: %w", err), "reboot the host yourself")
	}
	return nil
}

// forgetBoots resets the count of reboots, once the trial has failed or the version has stayed up.
func (k *keeper) forgetBoots() {
	if k.reboots > 0 && k.store.ForgetBoots() == nil {
		k.reboots = 0
	}
}

// end writes the marker that ends the trial, and then tells the log and the history.
func (k *keeper) end(ctx context.Context, mark func(context.Context, string) error, e events.Event) error {
	if err := mark(ctx, k.self.Name); errors.Is(err, versions.ErrNotSelected) || ctx.Err() != nil {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot record that the trial has ended: %w", err)
	}
	k.out.infof(map[events.Kind]string{events.Upgrade: "known-good", events.Unproven: "unproven"}[e.Kind], "version %s %s", e.Version, e.Message)
	_, err := events.Record(k.out.host, e)
	k.out.note("record", "add to the history", err)
	k.ended, k.tidied, k.dataNoted = true, false, false
	return nil
}

// tidy deletes what the host no longer needs, once.
func (k *keeper) tidy(ctx context.Context) {
	// Only the data says whether an unproven version is still needed.
	if k.tidied || !k.dataNoted || k.self.Name == "" {
		return
	}
	report.Step(ctx, "retiring old versions", 10*time.Minute)
	names, err := k.store.Tidy(ctx, k.self.Name, k.ended)
	if len(names) > 0 {
		k.out.infof("retired", "retired %s", strings.Join(names, ", "))
	}
	k.out.note("retire", "retire old versions", err)
	k.tidied, k.state = err == nil, k.store.Read()
}

// retireSurplus deletes what a run of failed or overtaken versions has left.
func (k *keeper) retireSurplus(ctx context.Context) {
	if len(k.state.Surplus(k.self.Name, "")) == 0 {
		return
	}
	report.Step(ctx, "retiring old versions", 10*time.Minute)
	o := reconcile.Options{Root: k.out.host.Root}
	installed, err := reconcile.Inspect(o)
	if err != nil || installed.Unfinished {
		return // the converge reports both
	}
	names, err := k.store.RetireSurplus(ctx, k.self.Name, installed.Release)
	if len(names) > 0 {
		k.out.infof("retired", "retired %s", strings.Join(names, ", "))
		k.state = k.store.Read()
		// A version on trial may be waiting to use what it has downloaded.
		if !k.onTrial() {
			err = errors.Join(err, reconcile.DropDownloads(ctx, o))
		}
	}
	k.out.note("retire-surplus", "retire failed versions", err)
}

func (k *keeper) clearCount(ctx context.Context) {
	var err error
	if k.self.Name != "" && k.state.Starts(k.self.Name) > 0 {
		err = k.store.ClearCount(ctx, k.self.Name)
	}
	k.out.note("count", "clear the count of starts", err)
}
