package node

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
)

// diffLimit is the size past which a file is not worth a diff.
const diffLimit = 1 << 20

// NoPrivateDiff stands in the place of a diff that must not be shown.
const NoPrivateDiff = "no diff: it holds, or held, a secret or an override\n"

// Describe says what sort of thing is at a path.
func Describe(s txn.State) string {
	switch {
	case !s.Exists:
		return "nothing"
	case s.IsDir():
		return "a directory"
	case driver.IsLink(s):
		return "a " + report.OneLine("link to "+s.Text)
	}
	return "a file"
}

// Diff shows how a path would change.
func Diff(v driver.View, st *driver.Step) string { return attrsDiff(st) + contentDiff(v, st) }

// attrsDiff shows a change in what sort of thing is there, or else one of mode or owner.
func attrsDiff(st *driver.Step) string {
	was := Describe(st.Old)
	becomes := Describe(st.New)
	if was != becomes && st.Driver == driver.Node {
		switch {
		case !st.Old.Exists:
			return "+" + becomes + "\n"
		case !st.New.Exists:
			return "-" + was + "\n"
		}
		return was + " becomes " + becomes + "\n"
	}
	if !st.Old.Exists || !st.New.Exists {
		return ""
	}
	var out strings.Builder
	if st.Old.Mode != st.New.Mode {
		fmt.Fprintf(&out, "mode %04o becomes %04o\n", st.Old.Mode&0o7777, st.New.Mode&0o7777)
	}
	if st.Old.UID != st.New.UID || st.Old.GID != st.New.GID {
		fmt.Fprintf(&out, "owner %d:%d becomes %d:%d\n", st.Old.UID, st.Old.GID, st.New.UID, st.New.GID)
	}
	return out.String()
}

func contentDiff(v driver.View, st *driver.Step) string {
	if st.Old.SHA256 == st.New.SHA256 {
		return ""
	}
	// A file that holdfast never managed, and now removes, may hold anything.
	if st.Driver == driver.Node && !driver.IsFile(st.New) {
		return ""
	}
	if st.Private {
		return NoPrivateDiff
	}
	before, beforeOK := readText(st.Old.SHA256, driver.Opener(v.Sys.Host.Path(st.Target)))
	after, afterOK := readText(st.New.SHA256, st.Content)
	if !beforeOK || !afterOK {
		return "no diff: it is not text, is over 1 MiB, or is not downloaded yet\n"
	}
	return TextDiff(v, st.Target, before, after)
}

// TextDiff shows how text at a path would change. It hides secrets, since someone may have pasted one into any file.
func TextDiff(v driver.View, path, before, after string) string {
	hide := v.Sys.Hider.HideSecrets
	return udiff.Unified(path, path, hide(before), hide(after))
}

// readText returns the content that has the given hash, and whether it is small and is text. No hash means no content.
func readText(sum string, open txn.Content) (string, bool) {
	if sum == "" {
		return "", true
	}
	data, err := driver.ReadContent(open, diffLimit+1)
	if err != nil || len(data) > diffLimit {
		return "", false
	}
	return string(data), utf8.Valid(data) && !bytes.Contains(data, []byte{0})
}
