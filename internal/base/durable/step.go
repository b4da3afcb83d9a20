//go:build !faults

package durable

import "holdfast/internal/base/signals"

// Parallel is how many files to write and sync at once. The kernel merges
// their journal commits, which syncfs would do only by waiting for the whole disk.
const Parallel = 32

// step runs one disk-changing step. Programs built with the faults tag number
// the steps here, and fail the chosen one.
func step(_, _ string, do func() error) error {
	signals.Catch()
	return do()
}
