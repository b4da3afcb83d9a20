package apt

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"holdfast/internal/base/durable"
)

var errNotListed = errors.New("no mirror lists it")

const aptCache = "/var/cache/apt/archives"

// offer is a package that apt's lists have.
type offer struct {
	name  string
	state State
	// argument asks apt for it, and file is the name that apt gives to the download.
	argument, file string
	// sum is its checksum, such as "SHA256:ab12".
	sum string
	// local is its path, if its repository is a directory of this host.
	local string
}

// download fetches packages from the mirrors into the cache, and deletes those that it got from wanted.
func (h *Host) download(ctx context.Context, wanted map[string]State) error {
	if len(wanted) == 0 {
		return nil
	}
	dir, err := h.downloadDir()
	if err != nil {
		return err
	}
	offers, queryErr := offersOf(ctx, dir, wanted, nil)
	if len(offers) < len(wanted) {
		if spelled := spellingsOf(ctx, slices.Collect(maps.Keys(wanted))); len(spelled) > 0 {
			offers, queryErr = offersOf(ctx, dir, wanted, spelled)
		}
	}
	offers, err = takeEach(offers, wanted, func(o offer) (bool, error) { return h.takeAtHand(ctx, o) })
	if err != nil {
		return err
	}
	if len(offers) > 0 {
		args := []string{"download", "--"}
		for _, o := range offers {
			args = append(args, o.argument)
		}
		get := aptGet(downloadTimeout, options("quiet=2"), args)
		get.Dir = dir
		getErr := get.Run(ctx)
		// What did arrive is kept, even if apt failed for the rest.
		_, err = takeEach(offers, wanted, func(o offer) (bool, error) { return h.takeDownloaded(ctx, dir, o) })
		if err := errors.Join(getErr, err); err != nil {
			return errors.Join(queryErr, err)
		}
	}
	if len(wanted) > 0 {
		return errors.Join(errNotListed, queryErr)
	}
	return nil
}

// downloadDir returns an empty directory. apt downloads as its own user, if that user may write there.
func (h *Host) downloadDir() (string, error) {
	attrs := durable.Perm(0o700)
	if info, err := os.Stat("/var/lib/apt/lists/partial"); err == nil {
		attrs.UID = int(info.Sys().(*syscall.Stat_t).Uid)
	}
	return h.scratch(attrs)
}

// offersOf asks apt what it would download into an empty directory. It lists what it knows, even when it fails.
func offersOf(ctx context.Context, dir string, wanted map[string]State, spelled spellings) ([]offer, error) {
	asked := map[string]offer{}
	args := []string{"--print-uris", "download", "--"}
	for name, s := range wanted {
		version := spelled.forApt(name, s.Version)
		o := offer{name: name, state: s, argument: baseName(name) + ":" + s.Arch + "=" + version}
		o.file = debName(name, State{Version: version, Arch: s.Arch})
		asked[o.file] = o
		args = append(args, o.argument)
	}
	query := aptGet(queryTimeout, args)
	query.Dir = dir
	listing, err := query.Output(ctx)
	var offers []offer
	for line := range strings.Lines(string(listing)) {
		// It reads 'URI' FILE SIZE TYPE:SUM, and a URI may have spaces and quotes in it.
		end := strings.LastIndex(line, "' ")
		words := strings.Fields(line[end+1:])
		if end < 1 || len(words) != 3 {
			continue
		}
		o, isAsked := asked[words[0]]
		if !isAsked {
			continue
		}
		delete(asked, o.file)
		o.sum = words[2]
		if address, err := url.Parse(line[1:end]); err == nil && address.Scheme == "file" {
			o.local = address.Path
		}
		offers = append(offers, o)
	}
	return offers, err
}

// takeEach tries to put each offer into the cache. It deletes those that it got from wanted, and returns the others.
func takeEach(offers []offer, wanted map[string]State, take func(offer) (bool, error)) (left []offer, err error) {
	left, err = leftOver(offers, take)
	for _, o := range offers {
		delete(wanted, o.name)
	}
	for _, o := range left {
		wanted[o.name] = o.state
	}
	return left, err
}

// takeAtHand puts a package into the cache from any place on this host that has it.
func (h *Host) takeAtHand(ctx context.Context, o offer) (bool, error) {
	if hasSum(ctx, h.cached(o.name, o.state), o.sum) {
		return true, nil
	}
	for _, file := range []string{filepath.Join(aptCache, o.file), o.local} {
		err := h.storeChecked(ctx, file, o.sum, o.name, o.state)
		if !errors.Is(err, errOtherBytes) {
			return err == nil, err
		}
	}
	return false, nil
}

func (h *Host) takeDownloaded(ctx context.Context, dir string, o offer) (bool, error) {
	file := filepath.Join(dir, o.file)
	if !hasSum(ctx, file, o.sum) {
		return false, nil
	}
	err := h.adopt(file, o.name, o.state)
	return err == nil, err
}
