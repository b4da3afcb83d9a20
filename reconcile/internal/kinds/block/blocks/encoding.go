package blocks

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"holdfast/internal/base/textfile"
)

// ErrBlockEncoding is in the error of a block that is itself in the wrong encoding.
var ErrBlockEncoding = errors.New("the block is not UTF-8")

// An encoding is as much as the bytes of a text can tell.
type encoding string

const (
	ascii   encoding = "ASCII"
	unicode encoding = "UTF-8"
	legacy  encoding = "Latin-1 or another old encoding"
	wide    encoding = "UTF-16, UTF-32 or binary"
)

func encodingOf(text string) encoding {
	switch {
	case textfile.IsUTF16(text), strings.Contains(text, "\x00"):
		return wide
	case !utf8.ValidString(text):
		return legacy
	case utf8.RuneCountInString(text) < len(text):
		return unicode
	}
	return ascii
}

// hostText returns all of the file that is outside the blocks.
func (f *File) hostText() string {
	var text strings.Builder
	for _, p := range f.parts {
		if p.id == "" {
			text.WriteString(p.text)
		}
	}
	return text.String()
}

// CheckEncoding refuses a block that would leave the file in two encodings.
// An error that is not ErrBlockEncoding reads on from the file's name.
func (f *File) CheckEncoding(block string) error {
	host := encodingOf(f.hostText())
	own := encodingOf(block)
	switch {
	case host == wide:
		return fmt.Errorf("is %s, so a block cannot go into it", host)
	case own == wide, own == legacy && host != legacy:
		return fmt.Errorf("%w, but %s", ErrBlockEncoding, own)
	case own == unicode && host == legacy:
		return fmt.Errorf("is in %s, and the block has letters in %s", host, own)
	}
	return nil
}

// WithLineEnds returns a block with the line ends that the host's first line has, if the host has any line.
func (f *File) WithLineEnds(block string) string {
	for _, p := range f.parts {
		line, _, whole := strings.Cut(p.text, "\n")
		if p.id != "" || !whole {
			continue
		}
		block = strings.ReplaceAll(block, "\r\n", "\n")
		if strings.HasSuffix(line, "\r") {
			return strings.ReplaceAll(block, "\n", "\r\n")
		}
		return block
	}
	return block
}
