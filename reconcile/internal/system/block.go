package system

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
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
// It also removes what a kill in the middle of writing one has left.
func removeBlocks(unit, key string) error {
	dirs, _ := filepath.Glob(filepath.Join(controlDir, "*.d")) // the pattern is sound
	for _, dir := range dirs {
		if unit != "*" && filepath.Base(dir) != unit+".d" {
			continue
		}
		if err := removeBlocksIn(dir, key); err != nil {
			return err
		}
	}
	if !durable.Present(controlDir) {
		return nil
	}
	return durable.RemoveEmptyDir(controlDir)
}

func removeBlocksIn(dir, key string) error {
	entries, _ := os.ReadDir(dir) // what cannot be listed is not holdfast's
	// The name of a temporary file has a dot before it, and a number after it.
	pattern := "*" + filepath.Base(blockPath("", key)) + "*"
	for _, entry := range entries {
		if isBlock, _ := filepath.Match(pattern, entry.Name()); !isBlock {
			continue
		}
		if err := durable.Delete(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return durable.RemoveEmptyDir(dir)
}
