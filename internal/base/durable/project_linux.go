package durable

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// On XFS and ext4, a directory quota works through a project: a number that a directory
// hands down to all that is made in it. Nothing of another project can be renamed into it.

// These are from linux/fs.h, and golang.org/x/sys lacks them.
const (
	getFileAttrs    = 0x801c581f // FS_IOC_FSGETXATTR
	setFileAttrs    = 0x401c5820 // FS_IOC_FSSETXATTR
	projectInherits = 0x200      // FS_XFLAG_PROJINHERIT
)

// fileAttrs is the kernel's struct fsxattr.
type fileAttrs struct {
	flags   uint32
	_       [2]uint32
	project uint32
	_       [3]uint32
}

// Project is a directory's project. The zero value is none.
type Project struct {
	Number uint32
	// Inherited is set if the directory hands the number down.
	Inherited bool
}

// ProjectOf returns the project of a directory. A filesystem without projects has none.
func ProjectOf(dir string) (p Project) {
	_ = inDir(dir, "read", dir, func(fd int) error {
		p = attrsOf(fd).asProject()
		return nil
	})
	return p
}

// SetProject gives a directory a project. What is in it already keeps its own.
func SetProject(dir string, p Project) error {
	if ProjectOf(dir) == p {
		return nil
	}
	return step("set-project", dir, func() error {
		return inDir(dir, "set the project of", dir, func(fd int) error { return setProject(fd, p) })
	})
}

func setProject(fd int, p Project) error {
	attrs := attrsOf(fd)
	if attrs.asProject() == p {
		return nil
	}
	attrs.project = p.Number
	attrs.flags &^= projectInherits
	if p.Inherited {
		attrs.flags |= projectInherits
	}
	return attrs.call(fd, setFileAttrs)
}

func attrsOf(fd int) (attrs fileAttrs) {
	_ = attrs.call(fd, getFileAttrs) // this fails where there are no projects
	return attrs
}

func (a fileAttrs) asProject() Project {
	return Project{Number: a.project, Inherited: a.flags&projectInherits != 0}
}

func (a *fileAttrs) call(fd int, request uintptr) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(a)))
	if errno != 0 {
		return errno
	}
	return nil
}
