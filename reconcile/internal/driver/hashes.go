package driver

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A supervisor converges every minute, and would otherwise read a large file each
// time. So it remembers the hash for as long as the file's stamp stays the same, and
// reads it again daily, which finds the damage that no stamp shows.
const (
	largeFile    = 64 << 10
	hashLifetime = 24 * time.Hour
)

type inode struct{ device, number uint64 }

type knownHash struct {
	// No program can set the change time, so any write shows in it.
	changed unix.Timespec
	size    int64
	read    time.Time
	sum     string
}

var knownHashes sync.Map

// rememberedHash returns the hash of the file that st describes, calling read unless it is known.
func rememberedHash(st *unix.Stat_t, read func() (string, error)) (string, error) {
	if st.Size <= largeFile {
		return read()
	}
	key := inode{device: st.Dev, number: st.Ino}
	now := time.Now()
	if found, ok := knownHashes.Load(key); ok {
		known := found.(knownHash)
		if known.changed == st.Ctim && known.size == st.Size && now.Sub(known.read) < hashLifetime {
			return known.sum, nil
		}
	}
	sum, err := read()
	if err != nil {
		return "", err
	}
	// A second write within one tick of the filesystem's clock would not move the stamp.
	tick := 20 * time.Millisecond
	if st.Ctim.Nsec == 0 {
		tick = 2 * time.Second
	}
	if age := now.Sub(time.Unix(st.Ctim.Unix())); age.Abs() <= tick {
		return sum, nil
	}
	_, replaced := knownHashes.Swap(key, knownHash{changed: st.Ctim, size: st.Size, read: now, sum: sum})
	if !replaced {
		time.AfterFunc(hashLifetime, func() { knownHashes.Delete(key) })
	}
	return sum, nil
}
