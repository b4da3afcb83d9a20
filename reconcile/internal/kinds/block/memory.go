package block

import (
	"strings"

	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// memory is what the record knows of a block.
type memory struct {
	// lines is the hash of the lines between the markers. It is empty once
	// the block is only in the saved original of a path that another surface manages.
	lines string
	// at and comment are as in the surface. The entry's Seed has both, with a space between them.
	at, comment string
}

func recall(e *record.Entry) memory {
	at, comment, _ := strings.Cut(e.Seed, " ")
	return memory{lines: e.SHA256, at: at, comment: comment}
}

func (m memory) store(e *record.Entry) {
	e.SHA256 = m.lines
	e.Seed = m.at + " " + m.comment
}

// origin is how a file was before its first block came. Each of its blocks' entries has that as its Original.
type origin struct {
	// existed is false if holdfast made the file.
	existed bool
	// endedInMidLine is set if the file's last line had no end.
	endedInMidLine bool
}

func recallOrigin(e *record.Entry) origin {
	if e.Original == nil {
		return origin{}
	}
	return origin{existed: true, endedInMidLine: e.Original.Text != ""}
}

func (o origin) stored() *record.Original {
	if !o.existed {
		return nil
	}
	original := &record.Original{State: txn.State{Exists: true}}
	if o.endedInMidLine {
		original.Text = "no last line end"
	}
	return original
}

// blockID returns the ID in a target, which is block:ID:PATH.
func blockID(target string) string { return strings.Split(target, ":")[1] }
