package versions

import (
	"os"
	"testing"

	"holdfast/internal/base/layout"
)

func TestAFailureHasItsRecordedCauseOrElseTheOneThatItsReasonImplies(t *testing.T) {
	s := On(layout.Layout{Root: t.TempDir()})
	want := func(cause Cause) {
		t.Helper()
		if got := s.Read().Cause("A"); got != cause {
			t.Errorf("with the reason %q, the cause is %q, want %q", s.Read().Failed["A"], got, cause)
		}
	}
	want("")

	// A release's own words may be those of another cause.
	_, err := s.Revoke(t.Context(), []string{"A"}, Faulty, CutOffReason+",\n says its validator")
	must(t, err)
	must(t, s.Sweep(t.Context()))
	want(Faulty)

	// The script and earlier programs write only the reason, and leave that cause behind.
	for reason, cause := range map[string]Cause{
		CrashedReason:              Crashed,
		RevokedReason:              Revoked,
		CutOffReason + ": timeout": CutOff,
		"a check fails":            Faulty,
	} {
		must(t, s.write(failedFile("A"), reason))
		want(cause)
	}

	must(t, s.remove(failedFile("A")))
	want("")
	must(t, s.Sweep(t.Context()))
	if _, err := os.Stat(s.host.State(causeFile("A"))); err == nil {
		t.Error("the cause of a forgotten failure is still there")
	}
}
