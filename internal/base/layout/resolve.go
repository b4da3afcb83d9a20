package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own bound on links in one path.
const maxLinks = 40

// Resolve returns where an absolute path of the host really is, with every link
// on it followed and kept under the root. Parts that do not exist yet are kept
// as written. A link that belongs to neither root nor the running user is
// refused: its owner could aim holdfast's writes anywhere.
func (l Layout) Resolve(hostPath string) (string, error) { return l.resolve(hostPath, false) }

// Follow is Resolve through the links of any user. Its result is only to be looked at, and never written to.
func (l Layout) Follow(hostPath string) (string, error) { return l.resolve(hostPath, true) }

func (l Layout) resolve(hostPath string, anyOwner bool) (string, error) {
	done := "/"
	todo := strings.Split(hostPath, "/")
	links := 0
	for len(todo) > 0 {
		next := filepath.Join(done, todo[0])
		todo = todo[1:]
		info, err := os.Lstat(l.Path(next))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			done = next
			continue
		}
		uid := int(info.Sys().(*syscall.Stat_t).Uid)
		if !anyOwner && uid != 0 && uid != os.Geteuid() {
			return "", fmt.Errorf("%s is a symbolic link owned by user %d, "+
				"and only links of root or the running user are followed", next, uid)
		}
		links++
		if links > maxLinks {
			return "", &fs.PathError{Op: "resolve", Path: hostPath, Err: syscall.ELOOP}
		}
		target, err := os.Readlink(l.Path(next))
		if err != nil {
			return "", err
		}
		if filepath.IsAbs(target) {
			done = "/"
			target = l.HostPath(target)
		}
		todo = append(strings.Split(target, "/"), todo...)
	}
	return l.Path(done), nil
}
