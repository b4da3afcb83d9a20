package durable

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// StampLifetime is how long a stamp may stand for a file's bytes. A disk can damage those and leave the stamp.
const StampLifetime = 24 * time.Hour

// Stamp changes whenever a file is written to, since no program can set the change time.
type Stamp struct {
	Inode
	size, changed int64
}

// StampOf returns the stamp of the file that st describes.
func StampOf(st *unix.Stat_t) Stamp {
	device := uint64(st.Dev) //nolint:unconvert // 32 bits on macOS
	return Stamp{Inode: Inode{Device: device, Number: st.Ino}, size: st.Size, changed: st.Ctim.Nano()}
}

// SettledAt reports whether the stamp stands for what was read from then on.
// A second write within one tick of the filesystem's clock would not move it.
func (s Stamp) SettledAt(then time.Time) bool {
	tick := 20 * time.Millisecond
	if s.changed%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return then.Sub(time.Unix(0, s.changed)).Abs() > tick
}

// keptFile is a file's bytes, as they were read at one time.
type keptFile struct {
	path  string
	stamp Stamp
	read  time.Time
	data  []byte
}

// kept holds the last few files that ReadKept has read, the latest last.
var kept struct {
	sync.Mutex
	files []keptFile
}

// ReadKept is ReadFile for a file that a supervisor reads at every converge. A large one
// stays in memory until its stamp changes, so the caller must not change the bytes.
func ReadKept(path string, limit int64) ([]byte, error) {
	const smallest, largest, count = 64 << 10, 64 << 20, 4
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Size < smallest || st.Size > min(largest, limit) {
		return ReadFile(path, limit)
	}
	now := keptFile{path: path, stamp: StampOf(&st), read: time.Now()}
	kept.Lock()
	defer kept.Unlock()
	if i := slices.IndexFunc(kept.files, func(f keptFile) bool { return f.path == path }); i >= 0 {
		was := kept.files[i]
		kept.files = slices.Delete(kept.files, i, i+1)
		if was.stamp == now.stamp && now.read.Sub(was.read) < StampLifetime {
			kept.files = append(kept.files, was)
			return was.data, nil
		}
	}
	data, err := ReadFile(path, limit)
	if err == nil && now.stamp.SettledAt(now.read) {
		now.data = slices.Clip(data)
		kept.files = append(kept.files, now)
		kept.files = slices.Delete(kept.files, 0, max(0, len(kept.files)-count))
	}
	return data, err
}
