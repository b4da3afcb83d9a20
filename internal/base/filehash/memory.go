package filehash

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
)

// A supervisor converges every minute, and would otherwise read every file each
// time. So it remembers a hash for as long as the file's stamp stays the same, and
// reads the file again daily, which finds the damage that no stamp shows.

const largeFile = 64 << 10

// RememberSmallFiles has Pairs remember small files too, which matter when they are many.
// It is for a process that lasts. A command would only pay for it.
func RememberSmallFiles() { memory.small.Store(true) }

// Remembered returns the hash of the file that st describes. It calls read, which returns ""
// if it fails, unless the file is large and has not changed since this process last read it.
func Remembered(st *unix.Stat_t, read func() string) string {
	if st.Size <= largeFile {
		return read()
	}
	return memory.hashOf(st, read)
}

type knownHash struct {
	stamp durable.Stamp
	sum   string
}

// hashes holds what this process has read since began.
type hashes struct {
	small atomic.Bool

	mutex sync.Mutex
	began time.Time
	known map[durable.Inode]knownHash
	// trusted says of each device whether its filesystem keeps change times.
	trusted map[uint64]bool
}

var memory hashes

func (h *hashes) hashOf(st *unix.Stat_t, read func() string) string {
	stamp := durable.StampOf(st)
	now := time.Now()
	if sum := h.recall(stamp, now); sum != "" {
		return sum
	}
	sum := read()
	if sum != "" && stamp.SettledAt(now) {
		h.mutex.Lock()
		defer h.mutex.Unlock()
		h.known[stamp.Inode] = knownHash{stamp: stamp, sum: sum}
	}
	return sum
}

func (h *hashes) recall(stamp durable.Stamp, now time.Time) string {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.known == nil || now.Sub(h.began) > durable.StampLifetime {
		h.known = map[durable.Inode]knownHash{}
		h.began = now
	}
	if known := h.known[stamp.Inode]; known.stamp == stamp {
		return known.sum
	}
	return ""
}

// trusts reports whether every write to a file shows in its stamp.
func (h *hashes) trusts(f *opened) bool {
	device := durable.StampOf(&f.stat).Device
	h.mutex.Lock()
	defer h.mutex.Unlock()
	trusted, asked := h.trusted[device]
	if !asked {
		if h.trusted == nil {
			h.trusted = map[uint64]bool{}
		}
		trusted = keepsChangeTimes(f.fd)
		h.trusted[device] = trusted
	}
	return trusted
}
