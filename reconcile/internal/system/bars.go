package system

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"holdfast/internal/durable"
	"holdfast/internal/report"
)

// A bar is a drop-in that keeps a unit from starting while its data changes, even
// after a power cut. Its condition names its own file, so it ends with that file.

// controlDir holds the drop-ins that programs make, apart from those of the administrator and of releases.
const controlDir = "/etc/systemd/system.control"

// barKey tells the bars of one data directory from those of another.
func barKey(dir string) string {
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("%x", sum[:4])
}

func barPath(unit, key string) string {
	return filepath.Join(controlDir, unit+".d", "holdfast-data-"+key+".conf")
}

// bar keeps units, and this converge's actions on compose services, from starting on the data in dir.
func bar(ctx context.Context, s *System, dir string, names, services []string) error {
	s.Barred[dir] = services
	written := false
	for _, unit := range names {
		path := barPath(unit, barKey(dir))
		if durable.Exists(path) {
			continue
		}
		err := durable.MkdirAll(filepath.Dir(path), 0o755)
		if written = true; err == nil {
			err = durable.WriteFile(path, []byte("# holdfast is changing this unit's data.\n[Unit]\nConditionPathExists=!"+path+"\n"), 0o644)
		}
		if durable.Full(err) || errors.Is(err, syscall.EROFS) {
			s.Note(report.Warnf("data-unguarded", "after a power cut, %s could have started before its data was whole: %v", unit, err))
		} else if err != nil {
			return err
		}
	}
	if !written {
		return nil
	}
	return s.Units.ReloadFiles(ctx)
}

// serviceBarred reports whether a compose service's data is half changed, as it is after an undo that failed.
func serviceBarred(s *System, name string) bool {
	for _, services := range s.Barred {
		if slices.Contains(services, name) {
			return true
		}
	}
	return false
}

// removeBars takes "*" for any unit, or for any key.
func removeBars(unit, key string) error {
	bars, _ := filepath.Glob(barPath("*", key)) // the pattern is sound
	for _, path := range bars {
		if dir := filepath.Dir(path); unit == "*" || filepath.Base(dir) == unit+".d" {
			if err := errors.Join(durable.Delete(path), durable.RemoveEmptyDir(dir), durable.RemoveEmptyDir(controlDir)); err != nil {
				return err
			}
		}
	}
	return nil
}
