package locks

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/textfile"
	"holdfast/internal/release/debname"
	"holdfast/internal/release/lockfile"
)

// installedLimit bounds a list of installed packages.
const installedLimit = 256 << 20

// ReadInstalled returns the names in a list of packages, or those that are installed by dpkg's status file.
// file is for messages.
func ReadInstalled(file string, r io.Reader) (names []string, err error) {
	data, err := io.ReadAll(durable.Limit(r, file, installedLimit))
	if err != nil {
		return nil, err
	}
	if textfile.IsUTF16(data) {
		return nil, fmt.Errorf("%s is in UTF-16; save it as UTF-8", file)
	}
	text := strings.ReplaceAll(textfile.TrimBOM(string(data)), "\r\n", "\n")
	if strings.HasPrefix(strings.TrimSpace(text), "Package:") {
		names = namesInStatus(text)
	} else if names, err = namesInList(file, text); err != nil {
		return nil, err
	}
	// A command that was to write the list may have failed, and the lock must not lose its names for that.
	if len(names) == 0 {
		return nil, errors.New(file + " names no installed package")
	}
	return names, nil
}

// namesInStatus gives an architecture only to a name that has another one than dpkg itself.
func namesInStatus(text string) (names []string) {
	var native lockfile.Platform
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		entry := debname.Stanza(strings.TrimSpace(paragraph))
		name := entry.Field("Package")
		status := entry.Field("Status")
		if name == "dpkg" {
			native.Arch = entry.Field("Architecture")
		}
		isGone := strings.HasSuffix(status, " not-installed") || strings.HasSuffix(status, " config-files")
		if name != "" && name != debname.Own && !isGone {
			names = append(names, strings.TrimSuffix(name+":"+entry.Field("Architecture"), ":"))
		}
	}
	for i, name := range names {
		names[i] = canonical(name, native)
	}
	return names
}

// namesInList also reads what dpkg-query -W, dpkg --get-selections and apt list print.
func namesInList(file, text string) (names []string, err error) {
	for i, line := range strings.Split(strings.ToLower(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 || words[0] == "listing..." {
			continue
		}
		if len(words) > 1 && slices.Contains([]string{"deinstall", "purge"}, words[1]) {
			continue
		}
		if len(words) > 1 && describesFirst(words[1]) {
			words = words[:1]
		}
		for _, word := range words {
			name, _, _ := strings.Cut(word, "=")
			name, _, _ = strings.Cut(name, "/")
			if base, _, _ := strings.Cut(name, ":"); base == debname.Own {
				continue
			}
			if err := lockfile.CheckName(name); err != nil {
				return nil, fmt.Errorf("%s:%d: %w", file, i+1, err)
			}
			names = append(names, name)
		}
	}
	return names, nil
}

// describesFirst reports whether the second word of a line is a version or a selection, and not a further name.
func describesFirst(word string) bool {
	return word == "install" || word == "hold" || (word[0] >= '0' && word[0] <= '9')
}
