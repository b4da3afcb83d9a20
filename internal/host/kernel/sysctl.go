package kernel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/observer"
	"holdfast/internal/base/report"
)

// Writing one kernel setting can move others: ip_forward moves each interface's
// forwarding, and dirty_bytes zeroes dirty_ratio. No list of these exists, so each
// write is measured. What it moved is kept in movesFile, and is put back when the
// setting returns to the value that it had. The file is in /run, because a reboot
// resets the settings too.
const movesFile = "sysctl-moves.json"

// moves holds, under "KEY=VALUE", the settings that moved when KEY left that value.
type moves map[string]map[string]move

// move is a setting's value before and after. After is nil if holdfast was killed before it could look.
type move struct {
	Before string  `json:"before"`
	After  *string `json:"after,omitempty"`
}

// Setting is a value for a kernel setting.
type Setting struct{ Key, Value string }

// ErrUnreadable says that a setting exists, but can only be written.
var ErrUnreadable = errors.New("the setting cannot be read")

// swapDots turns a key into a path, or back, as sysctl(8) does for "net.ipv4.conf.eth0/100.forwarding".
var swapDots = strings.NewReplacer(".", "/", "/", ".").Replace

// settingPath returns a setting's file.
// In a rehearsal, a plain file stands in for one that the container cannot change.
func settingPath(key string) string {
	path := "/proc/sys/" + swapDots(key)
	standIn, rehearsing := observer.Path(observer.KernelDir + "/" + swapDots(key))
	if rehearsing && unix.Access(path, unix.W_OK) != nil && durable.Present(standIn) {
		return standIn
	}
	return path
}

// Sysctl returns a kernel setting, with single spaces between its fields.
func Sysctl(key string) (string, error) {
	data, err := durable.ReadFile(settingPath(key), 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("this kernel has no setting %s: %w", key, fs.ErrNotExist)
		return "", report.Hint(err, "load its module in prepare, or give the surface a when")
	}
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.EIO) || errors.Is(err, unix.EINVAL) {
		err = ErrUnreadable
	}
	return strings.Join(strings.Fields(string(data)), " "), err
}

// SetSysctls gives every setting its value, and returns the failures by key.
// Settings can move and limit each other, so it goes over them until none changes.
func SetSysctls(ctx context.Context, host layout.Layout, settings []Setting) map[string]error {
	history := moves{}
	if data, err := durable.ReadFile(host.Run(movesFile), 64<<20); err == nil && json.Unmarshal(data, &history) != nil {
		history = moves{}
	}
	// held is how each setting read once it was set, since the kernel spells numbers its own way.
	held := map[string]string{}
	failures := map[string]error{}
	for range len(settings) + 1 {
		progress := false
		for _, w := range settings {
			report.Step(ctx, "changing kernel settings", time.Minute)
			now, err := Sysctl(w.Key)
			spelled, set := held[w.Key]
			stillHeld := set && now == spelled
			asWanted := err == nil && now == w.Value
			if stillHeld || asWanted {
				delete(failures, w.Key)
				continue
			}
			if err := setSysctl(host, history, w, now); err != nil {
				failures[w.Key] = err
				continue
			}
			delete(failures, w.Key)
			held[w.Key], _ = Sysctl(w.Key)
			progress = true
		}
		if !progress {
			break
		}
	}
	return failures
}

// setSysctl writes one setting, notes what that moves, and puts back what moved when it left this value.
func setSysctl(host layout.Layout, history moves, w Setting, from string) error {
	before := neighbours(w.Key)
	left := map[string]move{}
	for key, value := range before {
		left[key] = move{Before: value}
	}
	past, returning := history[w.Key+"="+w.Value]
	history[w.Key+"="+from] = left
	saveMoves(host, history)
	err := writeSysctl(w.Key, w.Value)
	if returning {
		wanted := maps.Clone(before)
		for key, m := range past {
			// One that someone has changed since keeps their value.
			if m.After == nil || *m.After == before[key] {
				wanted[key] = m.Before
			}
		}
		restoreNeighbours(w, wanted)
	}
	// The kernel refuses to set dirty_bytes to 0, but does so itself once dirty_ratio is back.
	if now, unreadable := Sysctl(w.Key); unreadable == nil && now == w.Value {
		err = nil
	}
	after := neighbours(w.Key)
	for key, m := range left {
		if after[key] == m.Before {
			delete(left, key)
		} else {
			left[key] = move{Before: m.Before, After: new(after[key])}
		}
	}
	if err == nil {
		delete(history, w.Key+"="+w.Value)
	} else if len(left) == 0 {
		delete(history, w.Key+"="+from)
	}
	saveMoves(host, history)
	return err
}

// restoreNeighbours sets those that differ, twice, because they may move each other in turn.
// One may also move the setting itself, which has the last word.
func restoreNeighbours(w Setting, wanted map[string]string) {
	keys := slices.Sorted(maps.Keys(wanted))
	for _, key := range slices.Concat(keys, keys) {
		if now, err := Sysctl(key); err == nil && now != wanted[key] {
			_ = writeSysctl(key, wanted[key]) // the kernel may refuse a value that it chose itself
		}
	}
	if now, err := Sysctl(w.Key); err == nil && now != w.Value {
		_ = writeSysctl(w.Key, w.Value) // the caller reads it again
	}
}

// neighbours returns the other writable settings of the same subsystem, such as vm or net.ipv4.
func neighbours(key string) map[string]string {
	dir, rest, _ := strings.Cut(swapDots(key), "/")
	if protocol, _, deeper := strings.Cut(rest, "/"); dir == "net" && deeper {
		dir += "/" + protocol
	}
	values := map[string]string{}
	_ = filepath.WalkDir("/proc/sys/"+dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil || entry.Name() == "binfmt_misc" { // looking inside would mount it
			return fs.SkipDir
		}
		other := swapDots(strings.TrimPrefix(path, "/proc/sys/"))
		// ns_last_pid moves with every new process.
		if other == key || entry.Name() == "ns_last_pid" || !isWritableFile(entry) {
			return nil
		}
		if value, err := Sysctl(other); err == nil {
			values[other] = value
		}
		return nil
	})
	return values
}

func isWritableFile(entry fs.DirEntry) bool {
	info, err := entry.Info()
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o200 != 0
}

// saveMoves ignores a failure: a full /run must not keep a setting from going back.
func saveMoves(host layout.Layout, history moves) {
	data, _ := json.Marshal(history) // it holds only strings
	_ = durable.WriteFile(host.Run(movesFile), data, 0o600)
}

func writeSysctl(key, value string) error {
	fd, err := unix.Open(settingPath(key), unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("set %s: %w", key, err)
	}
	defer func() { _ = unix.Close(fd) }()
	if _, err := unix.Write(fd, []byte(value+"\n")); err != nil {
		return report.BlameRelease(fmt.Errorf("the kernel refused the value of %s: %w", key, err))
	}
	return nil
}
