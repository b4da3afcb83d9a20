package kernel

import (
	"context"
	"testing"

	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// The kernel may list "0x10" as "16". Each text here stands for its hash.
func TestAListingIsComparedWithAListing(t *testing.T) {
	left := &record.Entry{Seed: "0x10", SHA256: "16"}
	for _, c := range []struct {
		name         string
		wanted, live string
		known        *record.Entry
		op           string
	}{
		{"it is there as it is written", "16", "16", nil, ""},
		{"its spelling is not known yet", "0x10", "16", nil, "update"},
		{"it is as the kernel listed it", "0x10", "16", left, ""},
		{"someone has changed it", "0x10", "17", left, "update"},
		{"the release has changed it", "0x11", "16", left, "update"},
		{"it has gone", "0x10", "", left, "create"},
	} {
		t.Run(c.name, func(t *testing.T) {
			live := c.live
			read := func(context.Context, string) (txn.State, error) {
				return txn.State{Exists: live != "", SHA256: live}, nil
			}
			planning := &driver.Planning{Installed: &record.Record{}, Release: &release.Release{Dir: "/new"}}
			w := &driver.Want{Driver: manifest.Sysctl, Target: "a.b", Surface: &manifest.Surface{}, SHA256: c.wanted}
			o, st, err := compare(t.Context(), planning.View(), w, c.known, read)
			if err != nil {
				t.Fatal(err)
			}
			op := ""
			if len(o.Steps) > 0 {
				op = st.Op
				live = "as the kernel spells it"
				err = st.Settle(t.Context(), &o.Entry)
			}
			if op != c.op || err != nil {
				t.Fatalf("the step is %q, want %q: %v", op, c.op, err)
			}
			if again, _, _ := compare(t.Context(), planning.View(), w, &o.Entry, read); len(again.Steps) > 0 {
				t.Errorf("the next converge would change it again, from the entry %+v", o.Entry)
			}
		})
	}
}
