package versions

import (
	"fmt"
	"hash/crc32"
	"strings"
)

// Cause is the kind of a version's failure. Programs decide by the cause, and people read the reason.
type Cause string

// The causes. They are stored.
const (
	// Crashed is a version that used up its starts and gave no reason.
	Crashed Cause = "crashed"
	// Revoked is a version whose publisher has revoked its release.
	Revoked Cause = "revoked"
	// CutOff is a version that lost the feed at its reboot.
	CutOff Cause = "cut-off"
	// Faulty is a version that has failed in any other way.
	Faulty Cause = "faulty"
)

// These reasons are part of the markers' format, since the script and earlier programs record no cause.
const (
	// CrashedReason is the reason of a version that has Crashed. The rollback script has the same words.
	CrashedReason = "it crashed, hung or was killed on three starts in a row"
	// RevokedReason is the reason of a version that is Revoked.
	RevokedReason = "its release was revoked"
	// CutOffReason begins the reason of a version that was CutOff.
	CutOffReason = "the release cut this host off after its reboot"
)

// Cause returns the kind of the failure of name, or "" if it has not failed.
func (st State) Cause(name string) Cause {
	if !st.HasFailed(name) {
		return ""
	}
	if cause, recorded := st.causes[name]; recorded {
		return cause
	}
	return impliedCause(st.Failed[name])
}

// impliedCause decodes a marker whose writer recorded no cause.
func impliedCause(reason string) Cause {
	switch {
	case reason == CrashedReason:
		return Crashed
	case reason == RevokedReason:
		return Revoked
	case strings.HasPrefix(reason, CutOffReason):
		return CutOff
	}
	return Faulty
}

func causeFile(name string) string { return causesDir + "/" + name }

// reasonSum ties a cause to one reason. A writer that knows no causes may replace
// failed/V and leave the cause of an earlier failure beside it.
func reasonSum(reason string) string {
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(reason)))
}

// writeCause records the cause of a failure, before the reason itself is written.
func (s Store) writeCause(name string, cause Cause, reason string) {
	// Nothing may hold up a rollback, and a failure with no cause is still understood.
	_ = s.write(causeFile(name), string(cause)+" "+reasonSum(asReason(reason)))
}

// readCauses returns the recorded causes that belong to these failures.
func (s Store) readCauses(failed map[string]string) map[string]Cause {
	causes := map[string]Cause{}
	for name, reason := range failed {
		cause, sum, _ := strings.Cut(readLine(s.host.State(causeFile(name))), " ")
		if sum == reasonSum(reason) {
			causes[name] = Cause(cause)
		}
	}
	return causes
}

// staleCauses returns the paths of the causes whose failures are forgotten.
func (s Store) staleCauses(st State) (paths []string) {
	for _, name := range list(s.host.State(causesDir)) {
		// The script has yet to move the reason of st.failing to failed/V.
		if !st.HasFailed(name) && name != st.failing {
			paths = append(paths, s.host.State(causeFile(name)))
		}
	}
	return paths
}
