package durable

import "errors"

// Only a Linux host has data to take snapshots of.

// Mirror copies nothing on macOS.
type Mirror struct {
	From, To string
	Skip     []string
	Progress func() error
}

func (*Mirror) Approach() error                        { return errors.ErrUnsupported }
func (*Mirror) Finish(func(string, Inode) error) error { return errors.ErrUnsupported }
func SyncFilesystem(string) error                      { return errors.ErrUnsupported }
func MatchDir(_, _ string) error                       { return errors.ErrUnsupported }
func Reflinks(string) bool                             { return false }
func InodeAt(string) (Inode, bool)                     { return Inode{}, false }
