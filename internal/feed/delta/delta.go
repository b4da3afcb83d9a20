// Package delta describes one tree of files by its difference from another.
//
// A delta names only the files that changed. It describes each as literal bytes
// and as stretches of an old file with a few edits in them. That suits compiled
// programs, in which one added line shifts addresses all through the file.
//
// The file is the line "holdfast delta 1", four DEFLATE streams, the packed length
// of each as 8 bytes big-endian, and the SHA-256 that sums up the new tree.
// Numbers in the streams are varints, and a name is its length and its bytes.
//
//	literals  the bytes that no old file has
//	control   for each file that changed, an operation and its name, and then:
//	          opRemove  nothing
//	          opCopy    executable (0 or 1), and the name of an old file with the same bytes
//	          opPatch   executable, the name of an old file or none, and the size. Then,
//	                    until the size is reached: a count of literals, how far to move in
//	                    the old file, and the length of the stretch to take from there.
//	gaps      how many bytes of stretches lie unchanged before each edit
//	edits     what to add to the next 4 bytes, read as a little-endian number,
//	          or to as many as the stretch has left
//
// Applying a delta reads all of these as streams, so its memory does not grow
// with the size of the files.
package delta

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
)

const magic = "holdfast delta 1\n"

// The streams, in the order in which they are stored.
const (
	literals = iota
	control
	gaps
	edits
	streamCount
)

const (
	opRemove = iota
	opCopy
	opPatch
)

const (
	editWidth   = 4
	trailerSize = 8*streamCount + sha256.Size
)

// content is what counts of a file, besides its name.
type content struct {
	sum        [sha256.Size]byte
	executable bool
}

// treeSum sums up the names, the bytes and the executable bits of a tree.
func treeSum(files map[string]content) []byte {
	h := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		fmt.Fprintf(h, "%x %t %d %s\n", files[name].sum, files[name].executable, len(name), name)
	}
	return h.Sum(nil)
}

// word reads up to editWidth bytes as a little-endian number.
func word(b []byte) (w uint32) {
	for i, c := range b {
		w |= uint32(c) << (8 * i)
	}
	return w
}

// putWord writes as much of a little-endian number as b has room for.
func putWord(b []byte, w uint32) {
	for i := range b {
		b[i] = byte(w >> (8 * i))
	}
}
