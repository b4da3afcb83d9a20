package txn

import (
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
)

// The old state of a change is the one that the rounds before it left. Once those are taken back too, as
// packages take their files back, it no longer holds. So an undo that is interrupted must not begin again
// with the last round. It marks how far it has come with further names for the journal, which need no
// room on the disk, and which cannot be mistaken for the marks of another journal.

// A mark is one of these words and a number.
const (
	// undoneMark says that the round with this number is taken back.
	undoneMark = "undone-"
	// owedMark says that the change with this index is not, although its round is.
	owedMark = "owed-"
)

func markName(word string, number int) string { return word + strconv.Itoa(number) }

func (t *Txn) hasMark(word string, number int) bool { return t.marks[markName(word, number)] }

// readMarks takes in the marks that are on the disk, and removes those that another journal has left.
func (t *Txn) readMarks(names []string) error {
	for _, name := range names {
		if !strings.HasPrefix(name, undoneMark) && !strings.HasPrefix(name, owedMark) {
			continue
		}
		if durable.SameFile(journalPath(t.sys, name), journalPath(t.sys, t.phase)) {
			t.marks[name] = true
		} else if err := durable.Remove(journalPath(t.sys, name)); err != nil {
			return err
		}
	}
	return nil
}

func (t *Txn) addMark(word string, number int) error {
	name := markName(word, number)
	if t.marks[name] {
		return nil
	}
	if err := durable.Link(journalPath(t.sys, t.phase), journalPath(t.sys, name)); err != nil {
		return err
	}
	t.marks[name] = true
	return durable.SyncDir(journalPath(t.sys, ""))
}

// markUndone notes that a round is taken back, but for the owed changes.
func (t *Txn) markUndone(round, owed []*Change) error {
	number := round[0].Round
	if t.hasMark(undoneMark, number) {
		return nil
	}
	if err := t.syncDirs(round); err != nil {
		return err
	}
	for _, c := range owed {
		if err := t.addMark(owedMark, c.index); err != nil {
			return err
		}
	}
	return t.addMark(undoneMark, number)
}

func (t *Txn) removeMarks() error {
	for name := range t.marks {
		if err := durable.RemoveIfThere(journalPath(t.sys, name)); err != nil {
			return err
		}
	}
	clear(t.marks)
	return nil
}

// restoredEarlier returns the changes that an earlier try has taken back. It leaves out those that keep
// services from starting on a mix, since they have to hold during this try too, and new directories.
func (t *Txn) restoredEarlier(made []*Change) map[*Change]bool {
	holding := map[string]bool{}
	for _, c := range made {
		holding[c.Target] = holding[c.Target] || c.OnlyWhole
	}
	restored := map[*Change]bool{}
	for _, c := range made {
		marked := t.hasMark(undoneMark, c.Round) && !t.hasMark(owedMark, c.index)
		restored[c] = marked && !holding[c.Target] && !c.makesDirectory()
	}
	return restored
}

// inRounds divides changes by their rounds.
func inRounds(changes []*Change) (rounds [][]*Change) {
	for len(changes) > 0 {
		end := slices.IndexFunc(changes, func(c *Change) bool { return c.Round != changes[0].Round })
		if end < 0 {
			end = len(changes)
		}
		rounds = append(rounds, changes[:end])
		changes = changes[end:]
	}
	return rounds
}
