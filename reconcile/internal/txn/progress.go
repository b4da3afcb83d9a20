package txn

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
)

// The old state of a change is the one that the rounds before it left. Once those are taken back too, as
// packages take their files back, it no longer holds. So an undo that is interrupted must not begin again
// with the last round. It marks how far it has come with a second name for the journal, which needs no
// room on the disk, and which cannot be mistaken for the mark of another journal.

// undonePrefix and a round's number say that this round and all later ones are taken back.
const undonePrefix = "undone-"

// roundOfMark returns the round that a name in the journal's directory marks, if it is a mark.
func roundOfMark(name string) (round int, isMark bool) {
	number, isMark := strings.CutPrefix(name, undonePrefix)
	round, err := strconv.Atoi(number)
	return round, isMark && err == nil
}

func (t *Txn) markPath(round int) string {
	return journalPath(t.sys, undonePrefix+strconv.Itoa(round))
}

// readMarks takes in the marks that are on the disk, and removes those that another journal has left.
func (t *Txn) readMarks(names []string) error {
	for _, name := range names {
		round, isMark := roundOfMark(name)
		if !isMark {
			continue
		}
		if durable.SameFile(t.markPath(round), journalPath(t.sys, t.phase)) {
			t.undone = append(t.undone, round)
		} else if err := durable.Remove(t.markPath(round)); err != nil {
			return err
		}
	}
	return nil
}

// firstUndone returns the first of the rounds that are taken back.
func (t *Txn) firstUndone() int {
	return slices.Min(append(slices.Clone(t.undone), math.MaxInt))
}

// markUndone notes that a round and all after it are taken back. The undo goes on even if that fails.
func (t *Txn) markUndone(round int, made []*Change) {
	if round >= t.firstUndone() {
		return
	}
	restored := slices.DeleteFunc(slices.Clone(made), func(c *Change) bool { return c.Round < round })
	if t.syncDirs(restored) != nil {
		return
	}
	if durable.Link(journalPath(t.sys, t.phase), t.markPath(round)) != nil {
		return
	}
	t.undone = append(t.undone, round)
	_ = durable.SyncDir(journalPath(t.sys, ""))
}

func (t *Txn) removeMarks() error {
	for _, round := range t.undone {
		if err := durable.RemoveIfThere(t.markPath(round)); err != nil {
			return err
		}
	}
	t.undone = nil
	return nil
}

// restoredEarlier returns the changes that an earlier try has taken back. It leaves out those
// that keep services from starting on a mix, since they have to hold during this try too.
func (t *Txn) restoredEarlier(made []*Change) map[*Change]bool {
	holding := map[string]bool{}
	for _, c := range made {
		holding[c.Target] = holding[c.Target] || c.OnlyWhole
	}
	first := t.firstUndone()
	restored := map[*Change]bool{}
	for _, c := range made {
		restored[c] = c.Round >= first && !holding[c.Target]
	}
	return restored
}
