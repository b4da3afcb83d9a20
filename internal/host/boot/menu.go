package boot

import (
	"path"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
)

// parseMenu returns the entries of a grub.cfg as update-grub writes it, in order. Their files have only names.
// An entry that boots no kernel of /boot has no files.
func parseMenu(text string) (entries []Entry) {
	for line := range strings.Lines(text) {
		command, rest := cutWord(line)
		if command == "menuentry" {
			entries = append(entries, Entry{})
		}
		if len(entries) == 0 {
			continue
		}
		e := &entries[len(entries)-1]
		switch {
		case command == "linux":
			file, args := cutWord(rest)
			release, isKernel := strings.CutPrefix(path.Base(file), "vmlinuz-")
			if dir := path.Dir(file); isKernel && (dir == "/" || dir == bootDir) {
				*e = Entry{Kernel: release, Files: []File{{Name: path.Base(file)}}, Args: args}
			}
		case command == "initrd" && len(e.Files) > 0:
			// Where two branches of an if each have both commands, the later one counts.
			e.Files = e.Files[:1]
			for file := range strings.FieldsSeq(rest) {
				e.Files = append(e.Files, File{Name: path.Base(file)})
			}
		}
	}
	return entries
}

func cutWord(text string) (word, rest string) {
	text = strings.TrimSpace(text)
	end := strings.IndexAny(text, " \t")
	if end < 0 {
		return text, ""
	}
	return text[:end], strings.TrimSpace(text[end:])
}

// bootsFirstEntry reports whether a menu's default is its first entry, given GRUB's environment block.
func bootsFirstEntry(menu, environment string) bool {
	saved := !strings.Contains(environment, "\nsaved_entry=")
	for _, first := range []string{"\nsaved_entry=\n", "\nsaved_entry=0\n"} {
		saved = saved || strings.Contains(environment, first)
	}
	for line := range strings.Lines(menu) {
		value, sets := strings.CutPrefix(strings.TrimSpace(line), "set default=")
		value = strings.Trim(value, `"'`)
		isFirst := value == "0" || (value == "${saved_entry}" && saved)
		if sets && !isFirst && value != "${next_entry}" {
			return false
		}
	}
	return true
}

// firstStaying returns the entry that GRUB's own menu will boot once the leaving packages are gone,
// and whether it is the first already.
func firstStaying(entries []Entry, leaving []string) (e Entry, isFirst bool) {
	for i, e := range entries {
		isLeaving := func(name string) bool { return BelongsTo(name, e.Kernel) && strings.HasPrefix(name, imagePrefix) }
		if !slices.ContainsFunc(leaving, isLeaving) {
			return e, i == 0
		}
	}
	return Entry{}, false
}

// entryOf returns the first entry that boots a kernel, or an empty one.
func entryOf(entries []Entry, kernel string) Entry {
	for _, e := range entries {
		if e.Kernel == kernel {
			return e
		}
	}
	return Entry{}
}

func (h *Host) menu() []Entry { return parseMenu(h.read(grubMenu)) }

func (h *Host) bootsFirstEntry() bool {
	return bootsFirstEntry(h.read(grubMenu), h.read(grubDir+"/grubenv"))
}

// menuHas reports whether the menu has an entry for a kernel, and that entry's files are there.
func (h *Host) menuHas(kernel string) bool {
	files := entryOf(h.menu(), kernel).Files
	missing := func(f File) bool { return !durable.Exists(h.path(f)) }
	return len(files) > 0 && !slices.ContainsFunc(files, missing)
}

// cmdlineWords undoes what GRUB does to the words that it passes to a kernel: it
// puts double quotes around one that has a space, and a backslash before a quote or a backslash.
func cmdlineWords(cmdline string) []string { return splitWords(cmdline, `"`) }

// scriptWords splits a line of a GRUB script that has no variables.
func scriptWords(line string) []string { return splitWords(line, `"'`) }

func splitWords(text, quotes string) (words []string) {
	var word []byte
	var quote byte
	end := func() {
		if len(word) > 0 {
			words = append(words, string(word))
		}
		word = nil
	}
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c == '\\' && quote != '\'' && i+1 < len(text):
			i++
			word = append(word, text[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && strings.IndexByte(quotes, c) >= 0:
			quote = c
		case quote == 0 && (c == ' ' || c == '\t'):
			end()
		default:
			word = append(word, c)
		}
	}
	end()
	return words
}

// quoteWords spells words for a GRUB script, so that nothing in them is expanded.
func quoteWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
