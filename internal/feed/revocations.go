package feed

import (
	"encoding/json"
	"fmt"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// A revocation is for good, but a feed can lose one: someone uploads an older copy of the
// feed over it, and a later command signs that copy anew. The command cannot tell, because
// the copy is just what the feed would be if nobody had revoked anything. A host that saw
// the revocation can tell, so it keeps such names in a file beside its copy of the index.

// lostPath returns that file's path, given the path of the host's copy of the index.
func lostPath(keptIndex string) string { return keptIndex + ".revoked" }

func readLost(keptIndex string) (names []string) {
	data, _ := durable.ReadFile(lostPath(keptIndex), indexLimit)
	_ = json.Unmarshal(data, &names) // a file that cannot be read counts as empty
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// lostRevocations returns what earlier indexes revoked, and x does not. last is the index
// that the host kept. It is empty if its key was retired, and then all is forgotten, or
// whoever stole a key could block releases for ever.
func lostRevocations(keptIndex string, last, x Index) (lost []string) {
	if last.Serial == 0 {
		return nil
	}
	still := slices.Sorted(slices.Values(x.Revoked))
	lost = slices.DeleteFunc(slices.Concat(last.Revoked, readLost(keptIndex)), func(name string) bool {
		_, found := slices.BinarySearch(still, name)
		return found
	})
	slices.Sort(lost)
	return slices.Compact(lost)
}

// keepLost stores the names, and writes nothing if they have not changed.
func keepLost(keptIndex string, lost []string) error {
	if slices.Equal(lost, readLost(keptIndex)) {
		return nil
	}
	if len(lost) == 0 {
		return durable.Delete(lostPath(keptIndex))
	}
	data, _ := json.Marshal(lost) // strings always encode
	return durable.WriteWithDirs(lostPath(keptIndex), data, 0o644)
}

// lostFault returns an error if x lists a release whose revocation it has lost,
// since hosts that never saw the revocation will take that release.
func lostFault(x Index, lost []string) error {
	earlier := Index{Revoked: lost}
	for _, r := range x.Releases {
		if earlier.Revokes(r) && !x.Revokes(r) {
			const message = "the feed has lost its revocation of %s, and this host still counts that release as revoked"
			const next = "an older copy of the feed was probably uploaded over it; " +
				"run again: holdfast release revoke %s"
			return report.Hint(fmt.Errorf(message, r.Version), next, r.Version)
		}
	}
	return nil
}
