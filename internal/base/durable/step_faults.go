//go:build faults

package durable

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/signals"
)

// Parallel is 1 so that a step has the same number in every run.
const Parallel = 1

var faultErrors = map[string]unix.Errno{"EIO": unix.EIO, "ENOSPC": unix.ENOSPC}

// step numbers every step of every process in the file HOLDFAST_FAULT_LOG, one
// "OP PATH" a line, and applies HOLDFAST_FAULT to them:
//
//	N:kill     the process dies before step N
//	N:EIO      step N fails, and so with ENOSPC
//	N+:ENOSPC  from step N on, every step that needs space fails
//
// HOLDFAST_FAULT_SKIP=OP,OP takes those kinds of step out, to show that tests miss it.
func step(op, path string, do func() error) error {
	signals.Catch()
	log := os.Getenv("HOLDFAST_FAULT_LOG")
	if log == "" {
		return do()
	}
	n := count(log, op+" "+path)
	when, fault, _ := strings.Cut(os.Getenv("HOLDFAST_FAULT"), ":")
	when, onward := strings.CutSuffix(when, "+")
	first, err := strconv.Atoi(when)
	stillFull := onward && n > first && needsSpace(op)
	if err == nil && (n == first || stillFull) {
		if fault == "kill" {
			_ = unix.Kill(os.Getpid(), unix.SIGKILL)
			select {}
		}
		return &fs.PathError{Op: op, Path: path, Err: faultErrors[fault]}
	}
	if slices.Contains(strings.Split(os.Getenv("HOLDFAST_FAULT_SKIP"), ","), op) {
		return nil
	}
	return do()
}

// needsSpace leaves out create and rename, which succeed on a full filesystem.
func needsSpace(op string) bool { return op == "write" || op == "mkdir" }

func count(log, line string) int {
	unlock, err := Lock(context.Background(), log)
	if err != nil {
		panic(err)
	}
	defer unlock()
	lines, err := os.ReadFile(log)
	if err == nil {
		lines = fmt.Appendln(lines, line)
		err = os.WriteFile(log, lines, 0o600)
	}
	if err != nil {
		panic(err)
	}
	return bytes.Count(lines, []byte("\n"))
}
