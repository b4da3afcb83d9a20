package fleet

import (
	"testing"

	"holdfast/internal/versions"
)

func TestTheCauseSaysWhetherAVersionWasRevoked(t *testing.T) {
	for f, want := range map[Failure]bool{
		{Cause: versions.Revoked, Reason: "other words"}:         true,
		{Cause: versions.Faulty, Reason: versions.RevokedReason}: false,
		{Reason: versions.RevokedReason}:                         true,
		{Reason: versions.CrashedReason}:                         false,
	} {
		if f.Revoked() != want {
			t.Errorf("%+v is revoked: %v", f, !want)
		}
	}
}
