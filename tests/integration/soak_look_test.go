//go:build integration

package integration

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// matchesGood compares the host with the model of the last good release. Only what the
// services answer is waited for. All else must be right at the first look.
func (h *soakHost) matchesGood(after string) {
	h.t.Helper()
	h.await(200*time.Millisecond, func() string {
		// The client goes on writing, so its list is read before the database.
		acknowledged := h.peek("/root/acknowledged")
		differences, rows := h.differences(h.Must(`soaklook`))
		differences = append(differences, h.wrongRows(acknowledged, rows)...)
		if len(differences) == 0 {
			return ""
		}
		report := fmt.Sprintf("after %s the host differs from %s:\n%s", after, h.good.version, strings.Join(differences, "\n"))
		if slices.ContainsFunc(differences, func(line string) bool { return !strings.Contains(line, ": serves ") }) {
			h.t.Fatal(report)
		}
		return report
	})
}

// differences compares what soaklook printed with the model, and returns the database's rows apart.
func (h *soakHost) differences(look string) (differences, rows []string) {
	wants := h.good.draft().wants
	for line := range strings.Lines(look) {
		line = strings.TrimSpace(line)
		if stored, ok := strings.CutPrefix(line, "rows"); ok {
			rows = strings.Fields(stored)
		} else if i := slices.Index(wants, line); i >= 0 {
			wants = slices.Delete(wants, i, i+1)
		} else {
			differences = append(differences, "it has: "+line)
		}
	}
	for _, line := range wants {
		differences = append(differences, "it lacks: "+line)
	}
	return differences, rows
}

// wrongRows holds the database to the client's list. It must have every row that was acknowledged,
// except those written after a bad release's migration: they must have gone with that migration.
func (h *soakHost) wrongRows(acknowledged string, rows []string) (wrong []string) {
	stored := make(map[string]bool, len(rows))
	for _, row := range rows {
		stored[row] = true
	}
	for line := range strings.Lines(acknowledged) {
		row, by, _ := strings.Cut(line, " ")
		if by, whole := strings.CutSuffix(by, "\n"); whole && stored[row] == h.bad[by] && len(wrong) < 10 {
			wrong = append(wrong, fmt.Sprintf("row %s, acknowledged on the schema of %s, is stored: %t", row, by, stored[row]))
		}
	}
	return wrong
}
