package kernel

import (
	"context"
	"errors"
	"math"
	"os/exec"
	"slices"
	"strings"

	"holdfast/internal/host/kernel"
	"holdfast/internal/release"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// nftables replaces one table. Its content is a kernel.TableScript.
type nftables struct {
	driver.Idle
	driver.View
}

// NewNftables returns the driver of tables.
func NewNftables(v driver.View) driver.Driver { return nftables{View: v} }

func (n nftables) read(ctx context.Context, scope string) (txn.State, error) {
	listing, err := kernel.ListTable(ctx, scope, n.Sys.Hider.Hide)
	if listing == "" {
		return txn.State{}, err
	}
	// Traffic adds to dynamic sets, so their elements count only if one that the release declared has gone.
	rules, present := kernel.SplitListing(listing)
	for _, element := range recall(n.Known(scope)).elements {
		if _, found := slices.BinarySearch(present, element); !found {
			rules = listing
		}
	}
	return txn.State{Exists: true, SHA256: release.Hash([]byte(rules)), Text: listing}, nil
}

// savedTable returns the path under which a table is saved.
func savedTable(scope string) string { return "/nftables/" + strings.ReplaceAll(scope, " ", "-") }

func (n nftables) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	o, st, err := compare(ctx, n.View, w, known, n.read)
	if err != nil {
		return o, err
	}
	st.Settle = func(ctx context.Context, e *record.Entry) error {
		listing, err := kernel.ListTable(ctx, e.Target, n.Sys.Hider.Hide)
		rules, declared := kernel.SplitListing(listing)
		m := recall(e)
		m.listed = release.Hash([]byte(rules))
		m.elements = declared
		m.store(e)
		return err
	}
	driver.SaveOthersBytes(n.Sys.Host, &o, known, st.Old, savedTable(w.Target))
	return o, nil
}

func (n nftables) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	live, err := n.read(ctx, e.Target)
	if errors.Is(err, exec.ErrNotFound) {
		return n.Leave(e.Target, "nft is no longer installed")
	}
	if err != nil || !live.Exists {
		return driver.Outcome{}, err
	}
	st := driver.NewStep(e.Driver, e.Target, live, txn.State{})
	st.Private = e.Private
	st.Content = txn.Bytes([]byte(kernel.TableScript(e.Target, "")))
	if live.SHA256 != recall(&e).listed {
		driver.SaveEdit(n.Sys.Host, st, savedTable(e.Target))
	}
	return driver.Outcome{Steps: []*driver.Step{st}}, nil
}

func (n nftables) load(ctx context.Context, c *txn.Change, onlyCheck bool) error {
	script, err := driver.ReadContent(c.Content, math.MaxInt64)
	if err != nil {
		return err
	}
	return kernel.LoadTable(ctx, string(script), onlyCheck, n.Sys.Hider.Hide)
}

func (n nftables) Stage(ctx context.Context, c *txn.Change) error { return n.load(ctx, c, true) }
func (n nftables) Set(ctx context.Context, c *txn.Change) error   { return n.load(ctx, c, false) }

func (n nftables) Restore(ctx context.Context, c *txn.Change) error {
	listing, err := kernel.ListTable(ctx, c.Target, n.Sys.Hider.Hide)
	if err != nil || listing == c.Old.Text {
		return err
	}
	return kernel.LoadTable(ctx, kernel.TableScript(c.Target, c.Old.Text), false, n.Sys.Hider.Hide)
}

func (n nftables) Look(ctx context.Context, c *txn.Change) string {
	listing, err := kernel.ListTable(ctx, c.Target, n.Sys.Hider.Hide)
	now, _ := kernel.SplitListing(listing)
	was, _ := kernel.SplitListing(c.Old.Text)
	if err != nil || now != was {
		return "the table " + c.Target + " has other rules"
	}
	return ""
}
