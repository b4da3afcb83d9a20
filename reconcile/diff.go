package reconcile

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"holdfast/reconcile/internal/txn"
)

// diffLimit is the size past which a file is not worth a diff.
const diffLimit = 1 << 20

// allDiffsLimit bounds the diffs of one plan together.
const allDiffsLimit = 16 << 20

// diff shows how a file would change.
func (p *plan) diff(st *step) string {
	if !txn.OnDisk(st.Driver) {
		return ""
	}
	var out strings.Builder
	if st.Old.Exists && st.New.Exists {
		if st.Old.Mode != st.New.Mode {
			fmt.Fprintf(&out, "mode %04o becomes %04o\n", st.Old.Mode, st.New.Mode)
		}
		if st.Old.UID != st.New.UID || st.Old.GID != st.New.GID {
			fmt.Fprintf(&out, "owner %d:%d becomes %d:%d\n", st.Old.UID, st.Old.GID, st.New.UID, st.New.GID)
		}
	}
	if st.Old.SHA256 == st.New.SHA256 {
		return out.String()
	}
	if st.Private {
		return out.String() + "no diff: it holds, or held, a secret or an override\n"
	}
	if p.diffed > allDiffsLimit {
		return out.String() + "no diff: the diffs so far have reached the limit of 16 MiB\n"
	}
	before, beforeOK := []byte(nil), true
	after, afterOK := []byte(nil), true
	if st.Old.Exists {
		before, beforeOK = text(func() (io.ReadCloser, error) { return txn.OpenFile(p.host.Path(st.Target)) })
	}
	if st.New.Exists {
		after, afterOK = text(st.Content)
	}
	if !beforeOK || !afterOK {
		return out.String() + "no diff: it is not text, is over 1 MiB, or is not downloaded yet\n"
	}
	// Someone may have pasted a secret into a file that is not a secret surface.
	hide := p.sys.Hider.HideSecrets
	return out.String() + udiff.Unified(st.Target, st.Target, hide(string(before)), hide(string(after)))
}

// text returns content that is small and is text.
func text(open txn.Content) ([]byte, bool) {
	r, err := open()
	if err != nil {
		return nil, false
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, diffLimit+1))
	return data, err == nil && len(data) <= diffLimit && utf8.Valid(data) && !bytes.Contains(data, []byte{0})
}
