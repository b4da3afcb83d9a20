package feed

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
)

const (
	// blockedName is beside the download, and is deleted with it.
	blockedName  = "blocked.json"
	blockedLimit = 1 << 20
	// convergeWait is how long PutOff waits for a command's converge.
	convergeWait = 10 * time.Second
)

// ErrStays says that a version cannot be put off, or no longer needs to be.
var ErrStays = errors.New("the version stays")

// Blocked says what kept a host from applying a version that it has put off.
type Blocked struct {
	Version string `json:"version"`
	Reason  string `json:"reason"`
	Next    string `json:"next,omitempty"`
}

func downloadDir(host layout.Layout) string { return host.State("feed", "download") }

// BeforePending returns the version that the host would run without a pending one, if there is such a version.
func BeforePending(host layout.Layout, name string) (versions.Version, bool) {
	o, isPending := pending(host, name)
	if !isPending {
		return versions.Version{}, false
	}
	return versions.On(host).Read().Without(name, o.Pin)
}

// OfferAgain is for a pending version that a new program is about to overtake with the earlier release.
// The feed offers it again once the end of that program's trial has deleted it.
func OfferAgain(ctx context.Context, host layout.Layout) error {
	selected, _ := versions.On(host).Read().Select()
	if _, overtaken := BeforePending(host, selected.Name); !overtaken {
		return nil
	}
	unlock, err := lockTaken(ctx, host)
	if err != nil {
		return err
	}
	defer unlock()
	return forgetTaken(host, selected.Name)
}

func forgetTaken(host layout.Layout, version string) error {
	return writeTaken(host, slices.DeleteFunc(readTaken(host), func(name string) bool { return name == version }))
}

// CanPutOff reports whether the version is pending, and the host has another to converge to.
func (g Gate) CanPutOff() bool {
	if _, another := BeforePending(g.Host, g.Version); !another {
		return false
	}
	return g.feed() != nil && !versions.On(g.Host).Read().Paused()
}

// PutOff makes it as if the host had not taken a pending version yet. The earlier version then runs
// and converges again, and the feed offers this one by the usual rules, with no second download.
// fault is what blocked the version, if anything did.
func (g Gate) PutOff(ctx context.Context, fault error) error {
	report.Step(ctx, "putting the version off", 2*convergeWait)
	waiting, cancel := context.WithTimeout(ctx, convergeWait)
	defer cancel()
	// A command may be converging to the version, with permission of its own.
	unlockConverge, err := durable.Lock(waiting, g.Host.ConvergeLock())
	if err != nil {
		return err
	}
	defer unlockConverge()
	unlockTaken, err := lockTaken(waiting, g.Host)
	if err != nil {
		return err
	}
	defer unlockTaken()
	o, _ := readOrigin(g.Host, g.Version)
	askedMeanwhile := o.Asked.After(g.Began) && o.Asked.Before(time.Now())
	if askedMeanwhile || !g.CanPutOff() {
		return ErrStays
	}
	if err := noteBlocked(g.Host, g.Version, fault); err != nil {
		return err
	}
	// The other order could leave a version that counts as taken, and so never comes again.
	if err := forgetTaken(g.Host, g.Version); err != nil {
		return err
	}
	return versions.On(g.Host).Withdraw(ctx, g.Version, o.Pin)
}

func noteBlocked(host layout.Layout, version string, fault error) error {
	path := filepath.Join(downloadDir(host), blockedName)
	if fault == nil {
		return durable.Delete(path)
	}
	data, err := json.Marshal(Blocked{Version: version, Reason: fault.Error(), Next: report.NextStep(fault)})
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(downloadDir(host), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(path, data, 0o600)
}

// WasBlocked returns what blocked a version that the host has put off, if anything did.
func WasBlocked(host layout.Layout, version string) (b Blocked, found bool) {
	if version == "" {
		return b, false
	}
	data, err := durable.ReadFile(filepath.Join(downloadDir(host), blockedName), blockedLimit)
	if err != nil || json.Unmarshal(data, &b) != nil {
		return Blocked{}, false
	}
	return b, b.Version == version
}

// tidyDownloads deletes the download unless the host is still to take it, or may yet put it off.
func (c *Client) tidyDownloads(x Index, h hostState, waiting string) error {
	dir := downloadDir(c.Host)
	if !durable.Exists(dir) {
		return nil
	}
	selected, _ := versions.On(c.Host).Read().Select()
	if mayPutOff(c.Host, selected.Name) {
		return nil
	}
	here := func(name string) bool { return durable.Exists(filepath.Join(dir, filepath.Base(name))) }
	spent := slices.ContainsFunc(x.Releases, func(r Release) bool {
		return slices.Contains(h.taken, r.Version) && slices.ContainsFunc(r.files(), here)
	})
	if waiting != "" && !spent {
		return nil
	}
	return durable.RemoveAll(dir)
}

// mayPutOff reports whether a version is pending, or will be once its program has been tried.
func mayPutOff(host layout.Layout, name string) bool {
	_, programFirst := versions.On(host).Read().Bridge(name)
	return programFirst || Pending(host, name)
}
