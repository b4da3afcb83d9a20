package testkit

import "testing"

// Target prints a figure as Figure does, and fails the test unless the target is met.
func Target(t testing.TB, met bool, what, measured, target string) {
	t.Helper()
	Figure(what, measured, target)
	if !met {
		t.Errorf("%s: %s misses the target of %s", what, measured, target)
	}
}
