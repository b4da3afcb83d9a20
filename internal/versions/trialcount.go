package versions

import (
	"os"
	"strconv"
)

// trialsFile counts the trials that versions have come through.
const trialsFile = "trials"

// LastTrial returns a text that changes each time that a version comes through its trial,
// or "" if none has. It is "V@TIME;" for known-good and for unproven, and then "#NUMBER".
//
// The names are read from the very markers whose writing ends a trial, so no kill can come between
// the two. The number is that of the present trial, and tells two trials of one version apart. The
// times are the files', which a copy changes, so they are stored with the data and not compared.
func (s Store) LastTrial() (text string) {
	for _, marker := range []string{goodFile, unprovenFile} {
		if info, err := os.Stat(s.host.State(marker)); err == nil {
			text += readLine(s.host.State(marker)) + "@" + strconv.FormatInt(info.ModTime().UnixNano(), 10) + ";"
		}
	}
	if text == "" {
		return ""
	}
	return text + "#" + s.trialNumber()
}

func (s Store) trialNumber() string {
	return strconv.FormatInt(readNumber(s.host.State(trialsFile), 62)+1, 10)
}

// countTrial follows the marker that ends a trial. That marker has already changed LastTrial,
// so a failure here does no harm.
func (s Store) countTrial() { _ = s.write(trialsFile, s.trialNumber()) }
