// Package textfile deals with the byte-order mark, which some editors put at the start of a text file.
package textfile

import "strings"

// BOM is the byte-order mark in UTF-8.
const BOM = "\ufeff"

// Text is a file's content, in either form.
type Text interface{ string | []byte }

// HasBOM reports whether text starts with UTF-8's byte-order mark.
func HasBOM[T Text](text T) bool { return startsWith(text, BOM) }

// TrimBOM returns text without the byte-order mark at its start, if it has one.
func TrimBOM[T Text](text T) T {
	if HasBOM(text) {
		return text[len(BOM):]
	}
	return text
}

// Trim returns the content of a file that holds one value, without a byte-order mark or the space around it.
func Trim[T Text](text T) string { return strings.TrimSpace(string(TrimBOM(text))) }

// IsUTF16 reports whether text starts with one of the two byte-order marks of UTF-16.
func IsUTF16[T Text](text T) bool { return IsUTF16LE(text) || startsWith(text, "\xfe\xff") }

// IsUTF16LE reports whether text starts with the mark of little-endian UTF-16, which is what Windows writes.
func IsUTF16LE[T Text](text T) bool { return startsWith(text, "\xff\xfe") }

func startsWith[T Text](text T, mark string) bool {
	return len(text) >= len(mark) && string(text[:len(mark)]) == mark
}
