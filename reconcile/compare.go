package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/config"
	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/overrides"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// outcome is how one target compares with what its surface wants.
type outcome struct {
	entry entry
	live  txn.State
	step  *step // nil if the target is as wanted
}

// planWants compares all of a surface's targets before it takes any into the
// plan, so that a surface which fails leaves nothing of itself behind.
func (p *plan) planWants(ctx context.Context, s *manifest.Surface, wants []surface.Want) error {
	outcomes := make([]outcome, len(wants))
	for i := range wants {
		var err error
		if outcomes[i], err = p.compare(ctx, s, &wants[i]); err != nil {
			return err
		}
	}
	actions, changed := surface.Actions(p.manifest, s), false
	for i, o := range outcomes {
		w := &wants[i]
		o.entry.Actions = slices.Concat(actions, w.Actions)
		p.claimed[w.Target] = s.ID
		p.next.Entries = append(p.next.Entries, o.entry)
		for _, d := range w.Downloads {
			p.downloads = append(p.downloads, download{d, s})
		}
		if txn.OnDisk(w.Driver) && w.Owner != surface.Service {
			p.paths = append(p.paths, p.host.Path(w.Target))
		}
		if w.Driver == txn.Sysctl && o.step == nil && o.live.SHA256 != "" {
			wanted := txn.State{Exists: true, SHA256: w.SHA256}
			p.settings = append(p.settings, &step{Change: txn.Change{Driver: w.Driver, Target: w.Target, Old: o.live, New: wanted, Private: w.Private, Content: txn.Bytes(w.Data)}})
		}
		if o.step != nil {
			changed = true
			p.actions = append(p.actions, o.entry.Actions...)
			p.addStep(o.step, s.ID, "")
		}
	}
	if changed && p.owesPrepare(s) {
		p.unprepared = append(p.unprepared, s)
	}
	return nil
}

func (p *plan) compare(ctx context.Context, s *manifest.Surface, w *surface.Want) (o outcome, err error) {
	if w.Driver == txn.File {
		if w.Target, err = p.locate(w); err != nil {
			return o, err
		}
	}
	if other := p.claimed[w.Target]; other != "" {
		return o, report.BlameRelease(fmt.Errorf("%s is also written by the surface %s", w.Target, other))
	}
	live, err := p.live(ctx, w.Driver, w.Target)
	if err != nil {
		return o, err
	}
	if w.Basis != "" && w.Basis != live.SHA256 {
		return o, txn.Moved(w.Target)
	}
	if w.Private && w.Open == nil {
		p.sys.Hider.Private = append(p.sys.Hider.Private, slices.Clone(w.Data))
	}

	known := p.known[w.Target]
	if w.Driver == txn.Nftables && known != nil {
		_, present := system.SplitListing(live.Text)
		if slices.ContainsFunc(known.Declared, func(e string) bool { _, ok := slices.BinarySearch(present, e); return !ok }) {
			live.SHA256 = release.Hash([]byte(live.Text))
		}
	}
	o.entry, o.live = newEntry(s, w, known, live), live
	wanted, err := p.wantedState(s, w, known, live)
	if err != nil {
		return o, err
	}
	if satisfied(w, known, live, wanted) {
		if !txn.OnDisk(w.Driver) || w.Owner == surface.Host && known == nil {
			o.entry.SHA256 = live.SHA256
		} else if w.Owner != surface.Release && known != nil {
			// The record stays as it is, however often the file's owner writes to it.
			o.entry.SHA256 = known.SHA256
		}
		p.auditOwner(s, w, live)
		return o, nil
	}

	o.step = &step{surface: s, judged: w.Driver == txn.File && w.Actions == nil, override: w.Override}
	o.step.Change = txn.Change{Driver: w.Driver, Target: w.Target, Old: live, New: wanted, Content: w.Open}
	if w.Open == nil {
		o.step.Content = txn.Bytes(slices.Clone(w.Data))
	}
	// With no record to say what the old bytes were, they may be anything.
	o.step.Private = w.Private || known != nil && known.Private || p.recordDamaged
	if known != nil {
		edited := live.SHA256 != known.SHA256
		o.step.saveEdit = edited && live.Exists && live.SHA256 != wanted.SHA256 && w.Driver != txn.Sysctl
		o.step.drift = w.Owner == surface.Release && (edited || live.SHA256 == wanted.SHA256 && p.installed.Release == p.release.Dir)
	}
	return o, p.checkStep(o.step, w)
}

func newEntry(s *manifest.Surface, w *surface.Want, known *entry, live txn.State) entry {
	e := entry{Surface: s.ID, Target: w.Target, SHA256: w.SHA256, Private: w.Private, Validate: s.Validate}
	e.Stays = s.Secret && s.Kind != manifest.NetworkApply && !w.Extra || w.Owner != surface.Release
	if w.Driver != txn.File {
		e.Driver = w.Driver
	} else if s.InPlace {
		e.Driver = txn.InPlace
	}
	if w.Owner == surface.Service || !txn.OnDisk(w.Driver) {
		e.Seed = w.SHA256
	}
	if known != nil {
		e.Original, e.Declared = known.Original, known.Declared
	} else if live.Exists && !w.Internal && w.Owner != surface.Service {
		e.Original = &original{State: live}
	}
	return e
}

// satisfied reports whether the live state is as good as the wanted one.
func satisfied(w *surface.Want, known *entry, live, wanted txn.State) bool {
	switch {
	case !live.Exists:
		return false
	case w.Owner == surface.Service:
		return known == nil || known.Seed == w.SHA256
	case txn.OnDisk(w.Driver):
		return live == wanted
	}
	// The kernel spells rules and numbers its own way, so a listing is compared with a listing.
	return live.SHA256 == w.SHA256 || known != nil && known.Seed == w.SHA256 && known.SHA256 == live.SHA256
}

// locate returns a file's path with no link on the way to it. The manifest's
// rules on where a surface may write hold for where the links lead, too.
func (p *plan) locate(w *surface.Want) (string, error) {
	target, err := p.places.resolve(w.Target)
	if err != nil || w.Internal {
		return target, err
	}
	if manifest.IsReserved(target) || target != w.Target && p.manifest.IsUnmanaged(target) {
		return "", fmt.Errorf("%s is at %s, which is unmanaged or is holdfast's own", w.Target, target)
	}
	return target, nil
}

const configPath = layout.EtcDir + "/" + config.FileName

func (p *plan) wantedState(s *manifest.Surface, w *surface.Want, known *entry, live txn.State) (txn.State, error) {
	wanted := txn.State{Exists: true, SHA256: w.SHA256}
	if w.Driver != txn.File {
		return wanted, nil
	}
	wanted.Mode, wanted.UID, wanted.GID = live.Mode, live.UID, live.GID
	if !live.Exists {
		wanted.Mode, wanted.UID, wanted.GID = 0o644, -1, -1
		if s.Secret && w.Actions == nil {
			wanted.Mode = 0o600
		}
	}
	if w.Internal {
		return wanted, nil
	}
	// A file that holdfast made also gains the bit with a later release, as it would have on a fresh host.
	made := known != nil && known.Original == nil && w.Owner == surface.Release && (p.installed.Release != p.release.Dir || known.SHA256 != w.SHA256)
	if s.Mode != nil {
		wanted.Mode = uint32(*s.Mode)
	} else if source := cmp.Or(w.Source, s.Template); source != "" && (made || !live.Exists) {
		if info, err := os.Stat(filepath.Join(p.release.Dir, source)); err == nil && info.Mode()&0o100 != 0 {
			wanted.Mode |= wanted.Mode & 0o444 >> 2
		}
	}
	if s.Owner+s.Group != "" && p.host.Rooted() && os.Geteuid() != 0 {
		p.sys.Skip("owners and groups, which need root")
		return wanted, nil
	}
	var err error
	wanted.UID, wanted.GID, err = p.places.owner(s.Owner, s.Group, wanted.UID, wanted.GID)
	return wanted, err
}

// checkStep settles how a file is to be swapped, and refuses a change that would do harm.
func (p *plan) checkStep(st *step, w *surface.Want) error {
	if w.Driver != txn.File {
		return nil
	}
	if st.Private && st.Old.Exists {
		p.sys.HideFile(p.host.Path(st.Target))
	}
	if s := st.surface; s.Secret && s.Mode == nil && !w.Internal && st.New.Mode&0o004 != 0 {
		p.findings = append(p.findings, report.Warnf("secret-readable", "%s: %s keeps its mode, so every user can read it", s.ID, st.Target).Then("give the surface a mode"))
	}
	if st.Target == configPath {
		if err := p.checkConfig(st); err != nil {
			return report.BlameRelease(err)
		}
	}
	if !st.Old.Exists {
		return nil
	}
	if st.surface.InPlace {
		st.Driver = txn.InPlace
	} else if at := p.places.mountedAt(st.Target); at != "" {
		return report.Hint(fmt.Errorf("%s is mounted at %s, so replacing it would not change what is seen there", st.Target, at), "give the surface in_place: true")
	}
	return nil
}

// checkConfig refuses a config.yaml that would cut the host off from the fix:
// a broken one, or one that loses the feed and has a field that may be it, misspelt.
func (p *plan) checkConfig(st *step) error {
	data, ok := text(st.Content)
	if !ok {
		return nil
	}
	next, findings := config.Parse(st.Target, data)
	if now, _ := config.Load(p.host); now.Feed != nil && next.Feed == nil && len(findings) > 0 {
		return report.Hint(fmt.Errorf("the host would lose its feed: %s", findings[0].Message), "%s", findings[0].Next)
	}
	return report.Err(findings)
}

func (p *plan) auditOwner(s *manifest.Surface, w *surface.Want, live txn.State) {
	if p.audit && w.Driver == txn.File && w.Owner != surface.Service && s.Owner == "" && live.UID != os.Geteuid() {
		wrong := report.Warnf("wrong-owner", "%s: %s belongs to user %d, who can change it", s.ID, w.Target, live.UID)
		p.findings = append(p.findings, wrong.Then("run: chown %d %s, or give the surface an owner", os.Geteuid(), report.Quote(p.host.Path(w.Target))))
	}
}

// addStep takes a change into the plan, after the directories that it needs.
func (p *plan) addStep(st *step, surfaceID, op string) {
	if st.Driver == txn.File && !st.Old.Exists {
		for _, dir := range p.places.missingDirs(filepath.Dir(st.Target)) {
			made := txn.State{Exists: true, Mode: 0o755, UID: -1, GID: -1}
			if dir == values.SecretsDir {
				made.Mode = 0o700
			}
			// A synced directory belongs to whoever owns its files.
			if st.surface != nil && strings.HasSuffix(st.surface.Out, "/") && layout.Within(dir, st.surface.Out) {
				made.UID, made.GID = st.New.UID, st.New.GID
			}
			p.steps = append(p.steps, &step{Change: txn.Change{Driver: txn.Directory, Target: dir, New: made}, surface: st.surface})
			if st.surface != nil && !layout.Within(layout.StateDir, dir) && !layout.Within(layout.EtcDir, dir) {
				p.next.Dirs = append(p.next.Dirs, dir)
			}
		}
	}
	p.steps = append(p.steps, st)
	if surfaceID == "" && op == "" {
		return
	}
	if op == "" && !st.Old.Exists {
		op = "create"
	}
	shown := Change{Surface: surfaceID, Path: st.Target, Op: cmp.Or(op, "update"), Drift: st.drift}
	if p.diffs {
		shown.Diff = p.diff(st)
		p.diffed += len(shown.Diff)
	}
	p.shown = append(p.shown, shown)
}

// ownStep returns the change that gives one of holdfast's own files new content.
func (p *plan) ownStep(ctx context.Context, w overrides.Write) (*step, error) {
	target, err := p.places.resolve(p.host.HostPath(w.Path))
	if err != nil {
		return nil, err
	}
	st := &step{Change: txn.Change{Driver: txn.File, Target: target, Private: true, Content: txn.Bytes(w.Data)}}
	if st.Old, err = txn.Read(ctx, p.sys, txn.File, target); err != nil || w.Remove {
		return st, err
	}
	if st.New = st.Old; !st.Old.Exists {
		st.New = txn.State{Exists: true, Mode: uint32(w.Mode), UID: -1, GID: -1}
	}
	st.New.SHA256 = release.Hash(w.Data)
	return st, nil
}

// planOwn plans an imported override, or a record of the overrides, which is not worth a mention.
func (p *plan) planOwn(ctx context.Context, w overrides.Write) error {
	st, err := p.ownStep(ctx, w)
	if err != nil || st.New == st.Old {
		return err
	}
	op := ""
	if layout.Within(w.Path, p.host.Etc()) {
		op = "create"
	}
	p.addStep(st, "", op)
	return nil
}

func (p *plan) planState(ctx context.Context) error {
	for _, file := range p.values.SecretEdits() {
		st, err := p.ownStep(ctx, overrides.Write{Path: file.Path, Data: file.Data, Mode: 0o600})
		if err != nil {
			return err
		}
		if st.New != st.Old {
			p.addStep(st, "", map[bool]string{false: "create", true: "update"}[st.Old.Exists])
		}
	}
	edit, err := p.values.StateEdit()
	if err != nil || len(edit.Keys) == 0 || p.render != nil {
		return err
	}
	st, err := p.ownStep(ctx, overrides.Write{Path: edit.Path, Data: edit.New, Mode: 0o600})
	if err != nil {
		return err
	}
	op := "create"
	if st.Old.Exists {
		if op = "update"; st.Old.SHA256 != release.Hash(edit.Old) {
			return txn.Moved(st.Target)
		}
		if p.places.mountedAt(st.Target) != "" {
			st.Driver = txn.InPlace
		}
	}
	p.addStep(st, "", op)
	if p.diffs {
		p.shown[len(p.shown)-1].Diff = "sets " + strings.Join(edit.Keys, ", ") + "\n"
	}
	return nil
}
