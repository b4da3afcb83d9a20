//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release/overrides"
)

const (
	// overridesLockWait is how long a change to an override waits for a converge to end.
	overridesLockWait = 15 * time.Minute
	overridesApplied  = "  the supervisor applies it; without one, run: holdfast converge"
)

func (o *overridesApp) editCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "edit PATH",
		Short: "Edit an override, starting from the release's file",
		Long: `Open the override, or a copy of the release's file, in $VISUAL, $EDITOR or vi,
and install the result with the right owner and mode. Saving a change clears a
stale flag. If the editor fails or changes nothing, nothing is written.`,
		Example: "  holdfast overrides edit nginx/site.conf.tpl\n  holdfast overrides edit /etc/nginx/conf.d/site.conf",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.edit(cmd.Context(), args[0])
		},
	}
}

func (o *overridesApp) edit(ctx context.Context, typed string) error {
	d, err := o.draft(ctx, typed)
	if err != nil {
		return err
	}
	// Nobody should type a change that cannot be saved.
	if err := unix.Access(o.host.Etc(), unix.W_OK); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "write", Path: o.host.Etc(), Err: err}
	}
	// The editor works on a copy, so that no converge meets its swap files or half a save.
	dir, remove, err := durable.Scratch()
	if err != nil {
		return err
	}
	file := filepath.Join(dir, filepath.Base(d.Path))
	edited, err := runEditor(file, d.Own)
	if err != nil {
		remove()
		return err
	}
	if bytes.Equal(edited, d.Own) && !d.FromCheckout {
		remove()
		if d.Stale {
			say("%s is unchanged, and so still stale", d.Path)
			say("  to keep it as it is, make any change, such as a comment")
		} else {
			say("%s is unchanged", d.Path)
		}
		return nil
	}
	// Ctrl-C in the editor reaches this process too, and must not cost the edit.
	err = o.change(context.WithoutCancel(ctx), func(set *overrides.Set) ([]overrides.Write, error) {
		return set.Save(d, edited)
	})
	if err != nil {
		return report.Hint(err, "your edit is kept in %s", file)
	}
	remove()
	say("saved the override %s\n%s", d.Path, overridesApplied)
	return nil
}

func runEditor(file string, text []byte) ([]byte, error) {
	if err := durable.WriteFile(file, text, 0o600); err != nil {
		return nil, err
	}
	visual := os.Getenv("VISUAL")
	plain := os.Getenv("EDITOR")
	editor := cmp.Or(visual, plain, "vi")
	if err := proc.Interactive(proc.Shell(editor+` "$@"`, file)...); err != nil {
		return nil, report.Hint(fmt.Errorf("the editor %s failed, and nothing was changed: %w", editor, err),
			"choose another with EDITOR=PROGRAM")
	}
	return durable.ReadFile(file, overrides.SizeLimit)
}

func (o *overridesApp) mergeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "merge PATH",
		Short: "Bring the release's changes into a stale override",
		Long: `Merge into the override what the release has changed since it was made, and clear
its stale flag. On a conflict the override is left untouched. This needs git.`,
		Example: "  holdfast overrides merge nginx/site.conf.tpl",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := o.draft(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case !d.Exists:
				return noOverride(d.Path)
			case !d.Stale:
				say("%s is not stale: there is nothing to merge", d.Path)
				return nil
			}
			merged, err := d.Merge(cmd.Context())
			if err != nil {
				return err
			}
			var kept overrides.Write
			err = o.change(cmd.Context(), func(set *overrides.Set) ([]overrides.Write, error) {
				if kept, err = set.Keep(d.Path, d.Own); err != nil {
					return nil, err
				}
				writes, err := set.Save(d, merged)
				return append([]overrides.Write{kept}, writes...), err
			})
			if err != nil {
				return err
			}
			say("merged the release's changes into the override %s", d.Path)
			say("  the old one is saved as %s", kept.Path)
			say(overridesApplied)
			return nil
		},
	}
}

func (o *overridesApp) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove PATH",
		Short:   "Go back to the release's file, keeping a copy of the override",
		Example: "  holdfast overrides remove nginx/site.conf.tpl",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var name string
			var writes []overrides.Write
			err := o.change(cmd.Context(), func(set *overrides.Set) (_ []overrides.Write, err error) {
				name, err = set.Name(args[0])
				if err != nil {
					return nil, err
				}
				writes, err = set.Remove(name)
				return writes, err
			})
			if err != nil {
				return err
			}
			say("removed the override %s", name)
			if !writes[0].Remove {
				say("  it is saved as %s", writes[0].Path)
			}
			say(overridesApplied)
			return nil
		},
	}
}

// change decides and writes under the converge's lock, since a converge writes the record too.
func (o *overridesApp) change(ctx context.Context, decide func(*overrides.Set) ([]overrides.Write, error)) error {
	waiting, cancel := context.WithTimeout(ctx, overridesLockWait)
	defer cancel()
	unlock, err := durable.Lock(waiting, o.host.ConvergeLock())
	if err != nil {
		return err
	}
	defer unlock()
	set, err := o.open(ctx, false)
	if err != nil {
		return err
	}
	writes, err := decide(set)
	if err != nil {
		return err
	}
	for _, w := range writes {
		if err := o.write(w); err != nil {
			return err
		}
	}
	return nil
}

func (o *overridesApp) write(w overrides.Write) error {
	if w.Remove {
		return durable.Delete(w.Path)
	}
	if saved := o.host.State("saved"); layout.Within(w.Path, saved) {
		if err := durable.MkdirAll(saved, 0o700); err != nil {
			return err
		}
	}
	if err := durable.MkdirAll(filepath.Dir(w.Path), 0o755); err != nil {
		return err
	}
	return durable.WriteFile(w.Path, w.Data, w.Mode)
}
