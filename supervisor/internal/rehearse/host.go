package rehearse

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/observer"
	"holdfast/internal/base/proc"
	"holdfast/internal/release"
	"holdfast/supervisor/internal/rehearse/box"
	"holdfast/supervisor/internal/rehearse/state"
)

// host is a throw-away host that is being observed.
type host struct {
	*box.Host
	r *rehearsal
	// title says, in the progress, what the host is for.
	title  atomic.Pointer[string]
	reader *state.Reader
	// program is that of the last release that it was given.
	program string
	// stopObserving closes the observer's socket.
	stopObserving func()
	// lastCompared is set once no further state of the host will be compared.
	lastCompared atomic.Bool

	mu sync.Mutex
	// changes has, for each converge of the supervisor that changed anything, what it changed.
	changes [][]string
	// lastMoment, if set, is called when a version is about to pass its trial. An error fails the trial.
	lastMoment func(version string) error
	// blind is why a look at the disk has failed, after which it is not known who changed what.
	blind error
}

// observed is the variable that has holdfast on a host talk to the rehearsal.
const observed = observer.Var + "=" + box.Shared

// aptSettings hide every source but the rehearsal's own. The lists of real sources would only slow apt down.
const aptSettings = `Dir::Etc::SourceList "` + box.Shared + `/sources.list";
APT::Default-Release "";
`

// boot starts a host that has its inputs, and no holdfast yet.
func (r *rehearsal) boot(ctx context.Context, title string) (*host, error) {
	config := box.Config{Base: r.base, Common: r.common, Network: r.Network, Env: []string{observed}}
	started, err := r.place.NewHost(config)
	if err != nil {
		return nil, err
	}
	h := &host{Host: started, r: r, stopObserving: func() {}}
	h.title.Store(&title)
	h.reader = &state.Reader{Host: started, Base: r.disk, LeftOut: declared(r.sources()).leavesOut}
	files, err := r.inputs()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(h.Give(files...), h.giveSources()); err != nil {
		return nil, err
	}
	return h, h.Start(ctx)
}

// inputs returns the files that make a host of the base.
func (r *rehearsal) inputs() ([]box.File, error) {
	text := func(path, content string) box.File { return box.File{Path: path, Data: []byte(content)} }
	settings := aptSettings
	if !r.Network {
		settings += `Dir::Etc::SourceParts "/dev/null";` + "\n"
	}
	files := append(standIns(),
		// All hosts have the same name and id, so that no file differs by them.
		text("/etc/hostname", box.Name+"\n"),
		text("/etc/machine-id", release.Hash([]byte(r.place.Dir))[:32]+"\n"),
		text("/etc/apt/apt.conf.d/99holdfast-test", settings),
		text("/etc/systemd/system/holdfast.service.d/rehearsal.conf", "[Service]\nEnvironment="+observed+"\n"),
	)
	hosts, _ := durable.ReadFile(box.Inside(r.base.Dir, "/etc/hosts"), 1<<20) // a base may have none
	if len(hosts) == 0 {
		hosts = []byte("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback")
	}
	files = append(files, text("/etc/hosts", string(hosts)+"\n127.0.1.1 "+box.Name+"\n"))
	// Without a network, a name server on loopback fails a lookup at once.
	resolver := "127.0.0.1"
	if r.Network {
		resolver = box.Resolver
	}
	files = append(files, text("/etc/resolv.conf", "nameserver "+resolver+"\n"))
	for i, identity := range r.Identities {
		path := layout.EtcDir + "/identities/rehearsal-" + strconv.Itoa(i+1) + ".key"
		files = append(files, box.File{Path: path, Data: identity, Private: true})
	}
	if len(r.Values) == 0 {
		return files, nil
	}
	const statePath = layout.EtcDir + "/state.env"
	own, _ := durable.ReadFile(box.Inside(r.base.Dir, statePath), envfile.SizeLimit) // mostly there is none
	values, err := envfile.Set(statePath, own, r.Values)
	return append(files, box.File{Path: statePath, Data: values, Private: true}), err
}

// giveSources writes the host's list of sources. The repository is behind a link, which can be taken away.
func (h *host) giveSources() error {
	list := []byte("deb [trusted=yes] file:" + box.Shared + "/packages ./\n")
	if h.r.Network {
		own, _ := durable.ReadFile(box.Inside(h.r.base.Dir, "/etc/apt/sources.list"), aptFileLimit) // it may have none
		list = append(list, own...)
	}
	if err := durable.WriteFile(filepath.Join(h.Shared, "sources.list"), list, 0o644); err != nil {
		return err
	}
	return h.linkPackages()
}

func (h *host) linkPackages() error {
	return durable.Symlink(box.Common+"/packages", filepath.Join(h.Shared, "packages"))
}

// cutOff puts every source of packages out of the host's reach, and reconnect brings them back.
func (h *host) cutOff(ctx context.Context) error {
	return errors.Join(durable.Remove(filepath.Join(h.Shared, "packages")), h.SetOnline(ctx, false))
}

func (h *host) reconnect(ctx context.Context) error {
	return errors.Join(h.linkPackages(), h.SetOnline(ctx, true))
}

// newHost returns a host on which holdfast runs, with no release.
func (r *rehearsal) newHost(ctx context.Context, title string) (*host, error) {
	r.Progress(title + ": starting a host")
	h, err := r.boot(ctx, title)
	if err != nil {
		return nil, err
	}
	if r.setsKernel() {
		if err := copyKernelSettings(h.Shared); err != nil {
			return nil, err
		}
	}
	if err := h.observe(ctx); err != nil {
		return nil, err
	}
	// The user's own root may have holdfast already, as the real hosts then do.
	if durable.Present(box.Inside(r.base.Dir, layout.LibexecDir+"/launcher")) {
		_, err := h.Output(ctx, proc.Command{Args: []string{"systemctl", "enable", "--now", "holdfast.service"}})
		return h, err
	}
	install := proc.Command{Args: []string{ownProgram, "service", "install"}, Timeout: 5 * time.Minute}
	if err := h.Run(ctx, install); err != nil {
		return nil, fmt.Errorf("holdfast cannot be installed on a host: %w", err)
	}
	return h, nil
}

func (h *host) setSettle(d time.Duration) error {
	return durable.WriteFile(filepath.Join(h.Shared, observer.SettleFile), []byte(d.String()), 0o644)
}

func (h *host) progress(format string, args ...any) {
	h.r.Progress(*h.title.Load() + ": " + fmt.Sprintf(format, args...))
}

// take returns the host's state.
func (h *host) take(ctx context.Context) (*state.State, error) {
	s, err := h.reader.Take(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	return s, errors.Join(err, h.blind)
}

// finish ends a host that has played its part, unless the user is to get a shell in it.
func (h *host) finish(failed bool) {
	h.r.noteSkipped(h)
	if !failed || !h.r.Shell {
		h.r.place.Discard(h.Host)
		h.stopObserving()
	}
}
