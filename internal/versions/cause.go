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
	if recorded, ok := st.causes[name]; ok {
		return recorded.cause
	}
	return ImpliedCause(st.Failed[name])
}

// recordedCause is what a program that knows causes has noted of a failure.
type recordedCause struct {
	cause Cause
	// after is the arrival of the last version that came before the failed one.
	after int64
}

// FailureIsPast reports whether a version that came after name has passed its trial.
func (st State) FailureIsPast(name string) bool {
	good, here := st.Find(st.KnownGood)
	if !here || good.Name == name {
		return false
	}
	if arrival := st.ArrivalOf(name); arrival > 0 {
		return good.Arrival > arrival
	}
	// A version that is gone and has no record was retired, which takes a later one that has passed.
	return good.Arrival > st.causes[name].after
}

// ArrivalOf returns the arrival of a version, damaged or not. It is 0 if the version is not here.
func (st State) ArrivalOf(name string) int64 {
	st.Versions = st.All()
	v, _ := st.Find(name)
	return v.Arrival
}

// arrivalBefore returns the highest arrival that is not later than name, which may never have arrived.
func (st State) arrivalBefore(name string) int64 {
	if arrival := st.ArrivalOf(name); arrival > 0 {
		return arrival - 1
	}
	// The number of a failed version may be given out again, once that version is retired.
	newest, _ := st.newestSound()
	return max(newest.Arrival, st.ArrivalOf(st.KnownGood))
}

// ImpliedCause decodes the reason of a failure whose writer recorded no cause.
func ImpliedCause(reason string) Cause {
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
func (s Store) writeCause(st State, name string, cause Cause, reason string) {
	// Nothing may hold up a rollback, and a failure with no cause is still understood.
	_ = s.write(causeFile(name), fmt.Sprintf("%s %s %d", cause, reasonSum(asReason(reason)), st.arrivalBefore(name)))
}

// readCauses returns the recorded causes that belong to these failures.
func (s Store) readCauses(failed map[string]string) map[string]recordedCause {
	causes := map[string]recordedCause{}
	for name, reason := range failed {
		var recorded recordedCause
		var sum string
		line := readLine(s.host.State(causeFile(name)))
		_, _ = fmt.Sscan(line, &recorded.cause, &sum, &recorded.after) // a garbled line has the wrong sum
		if sum == reasonSum(reason) {
			causes[name] = recorded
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
