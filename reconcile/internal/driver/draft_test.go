package driver

import (
	"testing"

	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/txn"
)

// The order puts a missing directory before the first step that has a path inside it, and drops it if there is none.
func TestAStepThatCreatesAPathHasItInEveryStage(t *testing.T) {
	for _, stage := range []order.Stage{order.System, order.AfterSystem, order.Files, order.AfterFiles, order.Last} {
		creating := NewStep("new-kind", "new-kind:/a/x", txn.State{}, NewFile(false))
		creating.Stage = stage
		if got := creating.Ordering().Path; got != "/a/x" {
			t.Errorf("in stage %d, the path is %q", stage, got)
		}
	}
	naming := Step{Change: txn.Change{Driver: "guard", Target: "guard:/a/x", Old: NewFile(false)}, Stage: order.BeforeFiles}
	if got := naming.Ordering().Path; got != "" {
		t.Errorf("a step that only names a path has the path %q", got)
	}
}
