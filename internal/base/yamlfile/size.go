package yamlfile

import (
	"fmt"

	"holdfast/internal/base/durable"
)

// The library builds a whole document in memory, at some 400 bytes for each key
// or item. It needs four times that for what stands inside one pair of brackets,
// since it reads up to the closing one first. These limits keep it under 512 MiB.
const (
	textLimit  = 32 << 20
	entryLimit = 750_000
	// An entry counts bracketWeight times once a bracket has been open for longBracket bytes.
	bracketWeight = 4
	longBracket   = 16 << 10
)

// checkSize refuses text that would take too much memory to parse. It counts
// punctuation without parsing, so that in quoted text counts too.
func checkSize(name string, data []byte) error {
	if len(data) > textLimit {
		return &durable.LimitError{Name: name + ", as YAML,", Limit: textLimit}
	}
	if len(data) <= entryLimit/bracketWeight {
		return nil
	}
	isBlank := func(i int) bool { return i < 0 || i >= len(data) || data[i] <= ' ' }
	var entries, depth, opened int
	counted := false // a comma or a bracket has already counted the key that follows
	for i, c := range data {
		isEntry := false
		switch c {
		case '[', '{':
			depth++
			if depth == 1 {
				opened = i
			}
			isEntry = true
			counted = true
		case ']', '}':
			depth = max(0, depth-1)
		case ',':
			isEntry = true
			counted = true
		case ':':
			isEntry = !counted && (isBlank(i+1) || depth > 0)
			counted = false
		case '-', '?':
			isEntry = isBlank(i + 1)
		case '#', '&', '!':
			isEntry = isBlank(i-1) || depth > 0
		case '\n':
			counted = counted && depth > 0
		}
		if !isEntry {
			continue
		}
		entries++
		if depth > 0 && i-opened > longBracket {
			entries += bracketWeight - 1
		}
		if entries > entryLimit {
			return fmt.Errorf("%s has more keys and items than the limit for YAML of %d, "+
				"or %d inside one pair of brackets", name, entryLimit, entryLimit/bracketWeight)
		}
	}
	return nil
}
