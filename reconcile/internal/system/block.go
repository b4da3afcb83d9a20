package system

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// While its data changes, a unit is blocked: a drop-in keeps it from starting, even after
// a power cut. The drop-in's condition names its own file, so the block ends with that file.

// controlDir holds the drop-ins that programs make, apart from those of the administrator and of releases.
const controlDir = "/etc/systemd/system.control"

// blockKey tells the drop-ins of one data directory from those of another.
func blockKey(dir string) string {
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("%x", sum[:4])
}

func blockPath(unit, key string) string {
	return filepath.Join(controlDir, unit+".d", "holdfast-data-"+key+".conf")
}

// block keeps units, and this converge's actions on compose services, from starting on the data in dir.
func block(ctx context.Context, s *System, dir string, names, services []string) error {
	s.blocked[dir] = services
	written := false
	for _, unit := range names {
		path := blockPath(unit, blockKey(dir))
		if durable.Exists(path) {
			continue
		}
		written = true
		err := writeBlock(path)
		if durable.Full(err) || errors.Is(err, syscall.EROFS) {
			const unguarded = "after a power cut, %s could have started before its data was whole: %v"
			s.Note(report.Warnf("data-unguarded", unguarded, unit, err))
		} else if err != nil {
			return err
		}
	}
	if !written {
		return nil
	}
	return s.Units.ReloadFiles(ctx)
}

func writeBlock(path string) error {
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	text := "# holdfast is changing this unit's data.\n[Unit]\nConditionPathExists=!" + path + "\n"
	return durable.WriteFile(path, []byte(text), 0o644)
}

// serviceBlocked reports whether a compose service's data is half changed, as it is after an undo that failed.
func serviceBlocked(s *System, name string) bool {
	for _, services := range s.blocked {
		if slices.Contains(services, name) {
			return true
		}
	}
	return false
}

// removeBlocks takes "*" for any unit, or for any key.
func removeBlocks(unit, key string) error {
	paths, _ := filepath.Glob(blockPath("*", key)) // the pattern is sound
	for _, path := range paths {
		dir := filepath.Dir(path)
		if unit != "*" && filepath.Base(dir) != unit+".d" {
			continue
		}
		if err := durable.Delete(path); err != nil {
			return err
		}
		if err := durable.RemoveEmptyDir(dir); err != nil {
			return err
		}
		if err := durable.RemoveEmptyDir(controlDir); err != nil {
			return err
		}
	}
	return nil
}
