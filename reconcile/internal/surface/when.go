package surface

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"holdfast/internal/base/proc"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
)

// Holds reports whether a condition is met. A nil one is.
func Holds(ctx context.Context, in *Inputs, when *manifest.When) (bool, error) {
	switch {
	case when == nil:
		return true, nil
	case when.Value != "":
		v, ok := in.Values.Lookup(when.Value)
		return ok && slices.Contains(when.In, v.Text), nil
	case when.Exists != "":
		path, err := in.Expand("when", when.Exists, false)
		if err == nil {
			_, err = os.Stat(in.System.Host.Path(path))
		}
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		return err == nil, err
	}
	// A command that gives no answer, by hanging or being killed, has not said no.
	err := in.System.Shell(ctx, in.Env, when.Command, 0, false)
	if err != nil && proc.ExitCode(err) < 0 {
		return false, driver.Unavailable{Err: fmt.Errorf("when: %w", err)}
	}
	return err == nil, nil
}
