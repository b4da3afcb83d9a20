// Package blocks finds and replaces the lines that holdfast owns in a file of the host:
//
//	# BEGIN holdfast ID
//	...
//	# END holdfast ID
//
// Every other byte of the file stays as it is. A marker is recognised whatever its
// spaces, line end and letter case, and whatever comment characters start it.
package blocks

import (
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/textfile"
)

// File is a file's text, cut into blocks and the host's text between them.
type File struct{ parts []part }

// part is one block, or the host's text if it has no id.
type part struct{ id, text string }

// Make returns a block's text. The body may not hold a marker, which would end the block or start another.
// A byte-order mark is dropped, also where an included file has brought one to a later line.
func Make(id, comment, body string) (string, error) {
	body = textfile.TrimBOM(body)
	body = strings.ReplaceAll(body, "\n"+textfile.BOM, "\n")
	for n, line := range strings.Split(body, "\n") {
		if word, _ := marker(line); word != "" {
			return "", fmt.Errorf("line %d of the block looks like one of holdfast's own markers", n+1)
		}
	}
	if body != "" && !strings.HasSuffix(body, "\n") {
		body += "\n"
	}
	return fmt.Sprintf("%s BEGIN holdfast %s\n%s%[1]s END holdfast %[2]s\n", comment, id, body), nil
}

// marker returns "BEGIN" or "END" and the id, if the line is a marker.
func marker(line string) (word, id string) {
	words := strings.Fields(textfile.TrimBOM(line))
	n := len(words)
	if n < 3 || n > 4 || !strings.EqualFold(words[n-2], "holdfast") {
		return "", ""
	}
	for _, word := range []string{"BEGIN", "END"} {
		// An editor may have closed up the space after the comment's characters.
		before, found := strings.CutSuffix(strings.ToUpper(words[n-3]), word)
		commentApart := n == 4
		commentJoined := before != ""
		hasOneComment := commentApart != commentJoined
		if found && hasOneComment && !strings.ContainsAny(before, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") {
			return word, words[n-1]
		}
	}
	return "", ""
}

// Parse cuts a file at its markers. It fails if they do not pair up, since it is
// then unknown which lines are the host's.
func Parse(text string) (*File, error) {
	f := &File{}
	seen := map[string]bool{}
	if textfile.HasBOM(text) {
		f.parts = []part{{text: textfile.BOM}}
		text = textfile.TrimBOM(text)
	}
	var (
		open   string // the id of the block that has begun and not ended
		opened int    // the line of its BEGIN
		start  int    // the offset of the part that is being read
		offset int    // the offset of the line
		n      int    // the number of the line
	)
	for line := range strings.Lines(text) {
		n++
		word, id := marker(line)
		switch {
		case word == "":
			// The line belongs to the part that is being read.
		case word == "BEGIN" && seen[id]:
			return nil, fmt.Errorf("line %d begins the block %s a second time", n, id)
		case open != "" && (word == "BEGIN" || id != open):
			const unended = "the block %s, which begins at line %d, has no END before the marker at line %d"
			return nil, fmt.Errorf(unended, open, opened, n)
		case word == "BEGIN":
			f.parts = append(f.parts, part{text: text[start:offset]})
			open = id
			opened = n
			start = offset
			seen[id] = true
		case open == "":
			return nil, fmt.Errorf("line %d ends the block %s, which has no BEGIN", n, id)
		default:
			f.parts = append(f.parts, part{id, text[start : offset+len(line)]})
			open = ""
			start = offset + len(line)
		}
		offset += len(line)
	}
	if open != "" {
		return nil, fmt.Errorf("the block %s, which begins at line %d, has no END", open, opened)
	}
	f.parts = append(f.parts, part{text: text[start:]})
	return f, nil
}

func (f *File) String() string { return join(f.parts) }

func join(parts []part) string {
	var text strings.Builder
	for _, p := range parts {
		text.WriteString(p.text)
	}
	return text.String()
}

func (f *File) index(id string) int {
	return slices.IndexFunc(f.parts, func(p part) bool { return p.id == id })
}

// Block returns a block with its markers, or "" if the file has none with that id.
func (f *File) Block(id string) string {
	if i := f.index(id); i >= 0 {
		return f.parts[i].text
	}
	return ""
}

// Body returns the lines between a block's markers, with Unix line ends.
func Body(block string) string {
	block = strings.ReplaceAll(block, "\r\n", "\n")
	lines := strings.SplitAfter(strings.TrimSuffix(block, "\n"), "\n")
	if len(lines) < 2 {
		return ""
	}
	return strings.Join(lines[1:len(lines)-1], "")
}

// Place says where a block belongs: at the start or the end of the file, and there by its rank.
type Place struct {
	AtStart bool
	Rank    int
}

func (p Place) before(other Place) bool {
	if p.AtStart != other.AtStart {
		return p.AtStart
	}
	return p.Rank < other.Rank
}

// Places returns the place that each block has now.
func (f *File) Places() map[string]Place {
	places := map[string]Place{}
	hostText := f.hostTextStart()
	for i, p := range f.parts {
		if p.id != "" {
			places[p.id] = Place{AtStart: i < hostText && hostText < len(f.parts), Rank: i}
		}
	}
	return places
}

// Set replaces a block where it stands. A new one goes to the start or the end of the host's text, and before
// the blocks whose places follow its own. So their order does not depend on which of them came first.
func (f *File) Set(id, block string, places map[string]Place) {
	i := f.index(id)
	if i >= 0 {
		f.parts[i].text = block
		return
	}
	i = len(f.parts)
	if places[id].AtStart {
		i = f.hostTextStart()
	}
	follows := func(p part) bool {
		other, hasPlace := places[p.id]
		return hasPlace && places[id].before(other)
	}
	if first := slices.IndexFunc(f.parts[:i], follows); first >= 0 {
		i = first
	}
	added := []part{{id, block}}
	if endsInMidLine(f.parts[:i]) {
		added = []part{{text: "\n"}, {id, block}}
	}
	f.parts = slices.Insert(f.parts, i, added...)
}

// hostTextStart returns the index of the first part that holds text of the host's, or the number of parts.
func (f *File) hostTextStart() int {
	for i, p := range f.parts {
		if p.id == "" && p.text != "" && p.text != textfile.BOM {
			return i
		}
	}
	return len(f.parts)
}

// EndsInMidLine reports whether the file's last line has no line end.
func (f *File) EndsInMidLine() bool { return endsInMidLine(f.parts) }

func endsInMidLine(parts []part) bool {
	for _, p := range slices.Backward(parts) {
		if p.text != "" {
			return p.text != textfile.BOM && !strings.HasSuffix(p.text, "\n")
		}
	}
	return false
}

// Remove takes a block out. With addedLineEnd, and if the block ends the file,
// the line end that Set put before it goes too.
func (f *File) Remove(id string, addedLineEnd bool) {
	i := f.index(id)
	if i < 0 {
		return
	}
	f.parts = slices.Delete(f.parts, i, i+1)
	if !addedLineEnd || join(f.parts[i:]) != "" {
		return
	}
	for j, p := range slices.Backward(f.parts[:i]) {
		if p.text == "" {
			continue
		}
		if p.id == "" {
			f.parts[j].text = strings.TrimSuffix(p.text, "\n")
		}
		return
	}
}
