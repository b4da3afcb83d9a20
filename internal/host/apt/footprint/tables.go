package footprint

import (
	"slices"
	"strings"
)

// row is one record of a table. Its key is a path, or a debconf name that starts with that of a package.
type row struct{ key, text string }

// linesBy reads a table with one record on each line, whose key follows so many other words.
func linesBy(words int) func(string) []row {
	return func(text string) (rows []row) {
		for line := range strings.Lines(text) {
			fields := strings.Fields(line)
			key := strings.Join(fields[min(words, len(fields)):], " ")
			rows = append(rows, row{key, line})
		}
		return rows
	}
}

// threeLines reads dpkg's diversions: the path, where it is diverted to, and by which package.
func threeLines(text string) (rows []row) {
	for lines := range slices.Chunk(slices.Collect(strings.Lines(text)), 3) {
		rows = append(rows, row{strings.TrimSpace(lines[0]), strings.Join(lines, "")})
	}
	return rows
}

// paragraphs reads a database of debconf, in which each record starts with "Name: ".
func paragraphs(text string) (rows []row) {
	for paragraph := range strings.SplitAfterSeq(text, "\n\n") {
		if paragraph != "" {
			first, _, _ := strings.Cut(paragraph, "\n")
			rows = append(rows, row{strings.TrimPrefix(first, "Name: "), paragraph})
		}
	}
	return rows
}

func byKey(rows []row) map[string]string {
	texts := make(map[string]string, len(rows))
	for _, r := range rows {
		texts[r.key] = r.text
	}
	return texts
}

// rewoundRows takes the changes from before to after out of a table, for the chosen records that
// nothing else has changed since. whole says that the table is now rid of all those changes.
func rewoundRows(now, before, after []row, chosen func(key string, existed bool) bool) (rows []row, whole bool) {
	present := byKey(now)
	was := byKey(before)
	became := byKey(after)
	whole = true
	wanted := func(key string) string {
		if was[key] == became[key] || present[key] == was[key] {
			return present[key]
		}
		if present[key] != became[key] || !chosen(key, was[key] != "") {
			whole = false
			return present[key]
		}
		return was[key]
	}
	for _, r := range now {
		if text := wanted(r.key); text != "" {
			rows = append(rows, row{r.key, text})
		}
	}
	for _, r := range before {
		if present[r.key] != "" {
			continue
		}
		if text := wanted(r.key); text != "" {
			rows = append(rows, row{r.key, text})
		}
	}
	return rows, whole
}

func textOf(rows []row) string {
	var text strings.Builder
	for _, r := range rows {
		text.WriteString(r.text)
	}
	return text.String()
}
