package footprint

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"math"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
)

// entry is the state of one path. The zero value is that of a path which is not there.
type entry struct {
	// Mode holds the type and the permissions, as stat gives them.
	Mode uint32 `json:"mode,omitempty"`
	UID  int    `json:"uid,omitempty"`
	GID  int    `json:"gid,omitempty"`
	// Size and Modified are set for a regular file. They stand for its bytes where Sum is empty.
	Size     int64  `json:"size,omitempty"`
	Modified int64  `json:"modified,omitempty"`
	Sum      string `json:"sum,omitempty"`
	// Target is that of a link.
	Target string            `json:"target,omitempty"`
	Xattrs map[string][]byte `json:"xattrs,omitempty"`
}

func (e entry) exists() bool { return e.Mode != 0 }
func (e entry) kind() uint32 { return e.Mode & unix.S_IFMT }
func (e entry) isDir() bool  { return e.kind() == unix.S_IFDIR }
func (e entry) isFile() bool { return e.kind() == unix.S_IFREG }
func (e entry) isLink() bool { return e.kind() == unix.S_IFLNK }

// sameContent compares all but the owner, the mode and the extended attributes.
func (e entry) sameContent(other entry) bool {
	if e.kind() != other.kind() || e.Target != other.Target || e.Size != other.Size {
		return false
	}
	if e.Sum == "" || other.Sum == "" {
		return e.Modified == other.Modified
	}
	return e.Sum == other.Sum
}

func (e entry) same(other entry) bool {
	sameOwner := e.UID == other.UID && e.GID == other.GID
	sameAccess := e.Mode == other.Mode && maps.EqualFunc(e.Xattrs, other.Xattrs, bytes.Equal)
	return sameOwner && sameAccess && e.sameContent(other)
}

func (e entry) attrs() durable.Attrs {
	return durable.Attrs{Mode: e.Mode &^ unix.S_IFMT, UID: e.UID, GID: e.GID}
}

func sumOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// sumOfFile returns "" for a file that cannot be read.
func sumOfFile(path string) string {
	f, err := durable.Open(path, math.MaxInt64)
	if err != nil {
		return ""
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return ""
	}
	return hex.EncodeToString(sum.Sum(nil))
}
