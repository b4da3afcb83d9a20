package node

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// diffLimit is the size past which a file is not worth a diff.
const diffLimit = 1 << 20

const NoPrivateDiff = "no diff: it holds, or held, a secret or an override\n"

func Describe(s txn.State) string {
	if driver.IsFile(s) {
		return "a file"
	} else if !s.Exists {
		return "nothing"
	}
	return "a " + report.OneLine(driver.Mark(s))
}

// Diff shows how a path would change.
func Diff(sys *system.System, st *driver.Step) string {
	var out strings.Builder
	if was, becomes := Describe(st.Old), Describe(st.New); was != becomes && st.Driver == driver.Node {
		switch {
		case !st.Old.Exists:
			fmt.Fprintf(&out, "+%s\n", becomes)
		case !st.New.Exists:
			fmt.Fprintf(&out, "-%s\n", was)
		default:
			fmt.Fprintf(&out, "%s becomes %s\n", was, becomes)
		}
	} else if st.Old.Exists && st.New.Exists {
		if st.Old.Mode != st.New.Mode {
			fmt.Fprintf(&out, "mode %04o becomes %04o\n", st.Old.Mode&0o7777, st.New.Mode&0o7777)
		}
		if st.Old.UID != st.New.UID || st.Old.GID != st.New.GID {
			fmt.Fprintf(&out, "owner %d:%d becomes %d:%d\n", st.Old.UID, st.Old.GID, st.New.UID, st.New.GID)
		}
	}
	// A file that holdfast never managed, and now removes, may hold anything.
	if st.Old.SHA256 == st.New.SHA256 || st.Driver == driver.Node && !driver.IsFile(st.New) {
		return out.String()
	} else if st.Private {
		return out.String() + NoPrivateDiff
	}
	before, beforeOK := text(st.Old.SHA256, driver.Opener(sys.Host.Path(st.Target)))
	after, afterOK := text(st.New.SHA256, st.Content)
	if !beforeOK || !afterOK {
		return out.String() + "no diff: it is not text, is over 1 MiB, or is not downloaded yet\n"
	}
	// Someone may have pasted a secret into a file that is not a secret surface.
	hide := sys.Hider.HideSecrets
	return out.String() + udiff.Unified(st.Target, st.Target, hide(string(before)), hide(string(after)))
}

// text returns the content that has the given hash, and whether it is small and is text. No hash means no content.
func text(sum string, open txn.Content) ([]byte, bool) {
	if sum == "" {
		return nil, true
	}
	data, err := driver.ReadContent(open, diffLimit+1)
	return data, err == nil && len(data) <= diffLimit && utf8.Valid(data) && !bytes.Contains(data, []byte{0})
}
