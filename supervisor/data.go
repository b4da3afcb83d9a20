//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/release/manifest"
	"holdfast/internal/versions"
	"holdfast/reconcile"
)

// dataLockLimit is how long data remove and data label wait for a converge.
const dataLockLimit = 30 * time.Minute

func init() { register(dataCommand) }

func dataCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:   "data",
		Short: "List, restore and remove snapshots of data",
		Long: `Before a release migrates the directory of a data surface, holdfast takes a
snapshot. When it restores one, it first sets the newer data aside. These commands
show and handle both sorts of copy. ID is the surface's id, or its directory.`,
		Example: "  holdfast data list\n  holdfast data restore db",
		GroupID: groupHost,
	}, dataListCommand(a), dataRestoreCommand(a), dataRemoveCommand(a), dataLabelCommand(a))
}

// listedData and listedCopy are the JSON of data list.
type listedData struct {
	ID   string   `json:"id"`
	Out  string   `json:"out"`
	Also []string `json:"also,omitempty"`
	// MovedTo is set if a migration has taken the data out of this directory.
	MovedTo string `json:"moved_to,omitempty"`
	snapshot.Schema
	// OnTrial is set until the release that migrated the data has come through its trial.
	OnTrial bool         `json:"on_trial"`
	Copies  []listedCopy `json:"copies"`
}

type listedCopy struct {
	Number int    `json:"number"`
	Why    string `json:"why"`
	snapshot.Schema
	Time    time.Time       `json:"time"`
	Path    string          `json:"path"`
	Also    []snapshot.Part `json:"also,omitempty"`
	Bytes   uint64          `json:"bytes"`
	Missing bool            `json:"missing,omitempty"`
	// Written is set if the copy may hold a service's writes, so that only a person deletes it.
	Written bool `json:"written"`
}

// listData describes one data directory. It goes on after a copy that it cannot measure.
func (a *app) listData(d *snapshot.Data) (item listedData, unread error) {
	item = listedData{
		ID:      d.ID,
		Out:     d.Out,
		Also:    d.Also,
		Schema:  d.Schema,
		OnTrial: a.dataOnTrial(d),
		Copies:  []listedCopy{},
	}
	if d.Moved != nil {
		item.MovedTo = d.Moved.To
	}
	for _, c := range d.Copies {
		listed := listedCopy{
			Number:  c.Number,
			Why:     c.Why,
			Schema:  c.Schema,
			Time:    c.Time,
			Path:    a.host.Path(c.Path),
			Written: c.HoldsWrites(),
		}
		for _, part := range c.Also {
			listed.Also = append(listed.Also, snapshot.Part{Dir: part.Dir, Path: a.host.Path(part.Path)})
		}
		var err error
		listed.Bytes, err = d.Usage(c)
		listed.Missing = errors.Is(err, fs.ErrNotExist)
		if !listed.Missing {
			unread = errors.Join(unread, err)
		}
		item.Copies = append(item.Copies, listed)
	}
	return item, unread
}

func dataListCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:     "list [ID]",
		Short:   "Show each data directory's schema, snapshot and set-aside copies",
		Example: "  holdfast data list\n  holdfast data list db --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			all, unread := a.findData(args...)
			listed := []listedData{}
			for _, d := range all {
				item, err := a.listData(d)
				listed = append(listed, item)
				unread = errors.Join(unread, err)
			}
			if unread != nil && len(all) == 0 {
				return unread
			}
			if a.json {
				return errors.Join(unread, printJSON(struct {
					Data []listedData `json:"data"`
				}{listed}))
			}
			printData(listed)
			return unread
		},
	})
}

func printData(listed []listedData) {
	if len(listed) == 0 {
		say("no data surface has been converged on this host")
	}
	for _, d := range listed {
		about := fmt.Sprintf("%s has schema %d", d.Out, d.Number)
		if d.ReadableBy != d.Number {
			about += fmt.Sprintf(", and is readable by %d", d.ReadableBy)
		}
		if d.MovedTo != "" {
			about = fmt.Sprintf("the data in %s has moved to %s", d.Out, d.MovedTo)
		}
		if d.OnTrial {
			about += "; its migration is on trial"
		}
		fmt.Println(paint(bold, d.ID+":"), report.Printable(about))
		for _, c := range d.Copies {
			c.print()
		}
	}
}

func (c listedCopy) print() {
	size := snapshot.Size(c.Bytes)
	written := ""
	if c.Missing {
		size = "missing"
	}
	if c.Written {
		written = "written"
	}
	date := snapshot.Copy{Time: c.Time}.Date()
	say("  %3d  %-12s  schema %-3d  %s  %10s  %-7s  %s", c.Number, c.Why, c.Schema.Number, date, size, written, c.Path)
	for _, part := range c.Also {
		say("       with %s in %s", part.Dir, part.Path)
	}
}

func dataRestoreCommand(a *app) *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:   "restore ID [COPY]",
		Short: "Set the data aside, and put its snapshot or another copy in its place",
		Long: `Restore stops the data's users, sets the present data aside, and moves the
snapshot, or the copy with that number, into its place. It converges the selected
release in the same change, all or nothing, and starts the users again.

It refuses a copy that the selected release cannot run on, so roll back first.`,
		Example: "  holdfast-rollback; holdfast data restore db\n  holdfast data restore db 4",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			which := "snapshot"
			if len(args) > 1 {
				which = args[1]
			}
			number, err := copyNumber(which)
			if err != nil {
				return err
			}
			d, err := a.oneData(args[0])
			if err != nil {
				return err
			}
			err = a.apply(cmd.Context(), from, func(o *reconcile.Options) {
				o.RestoreData = map[string]int{d.Out: number}
			})
			if err != nil || from != "" || a.json {
				return err
			}
			if o, _, _ := a.options(versions.On(a.host).Read()); o.Release == "" {
				say("only the data was restored; now converge the release that goes with it: " +
					"holdfast converge --from DIR")
			}
			return nil
		},
	}
	fromFlag(cmd, &from)
	return a.reports(cmd)
}

func dataRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "remove ID COPY",
		Short: "Delete a snapshot or a set-aside copy",
		Long: `Remove deletes the copy with that number, or the snapshot if COPY is "snapshot".
It never touches the data itself, and refuses a snapshot that a trial may still need.`,
		Example: "  holdfast data remove db 4\n  holdfast data remove db snapshot",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			number, err := copyNumber(args[1])
			if err != nil {
				return err
			}
			return a.betweenConverges(cmd.Context(), func() error { return a.removeCopy(args[0], number) })
		},
	}
}

func (a *app) betweenConverges(ctx context.Context, do func() error) error {
	limited, cancel := context.WithTimeout(ctx, dataLockLimit)
	defer cancel()
	unlock, err := durable.Lock(limited, a.host.ConvergeLock())
	if err != nil {
		return err
	}
	defer unlock()
	return do()
}

func dataLabelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "label ID SCHEMA",
		Short: "Say which schema the files in a data directory have",
		Long: `Label is for data that holdfast does not recognise, such as a backup from before
the data had a label. The next converge migrates it from SCHEMA. With 0, it counts as
new data. No file changes but the label.`,
		Example: "  holdfast data label db 2",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			schema, err := strconv.ParseInt(strings.TrimSpace(args[1]), 10, 64)
			if err != nil || schema < 0 {
				return usagef("SCHEMA is a whole number from 0, and %q is not", args[1])
			}
			return a.betweenConverges(cmd.Context(), func() error { return a.labelData(args[0], schema) })
		},
	}
}

func (a *app) labelData(id string, schema int64) error {
	d, err := a.oneData(id)
	if err != nil && filepath.IsAbs(id) && schema > 0 && !manifest.HoldsOwnFiles(filepath.Clean(id)) {
		// A directory that no release has declared yet has no id.
		d, err = snapshot.Open(a.host, filepath.Clean(id))
		if d.ID == "" {
			d.ID = filepath.Base(d.Out)
		}
	}
	if err != nil {
		return err
	}
	if d.Unfinished {
		return interruptedChange(d)
	}
	if err := d.SetSchema(schema); err != nil {
		return err
	}
	say("%s now has schema %d; go on with: holdfast converge", d.Out, schema)
	return nil
}

func interruptedChange(d *snapshot.Data) error {
	return report.Hint(fmt.Errorf("a change to %s was interrupted", d.Out),
		"finish or undo it first with: holdfast converge")
}

func (a *app) removeCopy(id string, number int) error {
	d, err := a.oneData(id)
	if err != nil {
		return err
	}
	c, err := d.Choose(number, 0)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", d.ID, err)
	case d.Unfinished:
		return interruptedChange(d)
	case c.Why == snapshot.BeforeMigration && a.dataOnTrial(d):
		return report.Hint(fmt.Errorf("the migration of %s is still on trial, and a rollback needs its snapshot", d.ID),
			"follow the trial with: holdfast status")
	}
	if err := d.Remove(c); err != nil {
		return err
	}
	say("removed copy %d of %s, from %s", c.Number, d.ID, c.Date())
	return nil
}

// copyNumber reads a COPY argument. The snapshot is 0.
func copyNumber(arg string) (int, error) {
	arg = strings.TrimSpace(arg)
	if strings.EqualFold(arg, "snapshot") {
		return 0, nil
	}
	number, err := strconv.Atoi(arg)
	if err != nil || number < 1 {
		return 0, usagef("COPY is \"snapshot\" or a number from holdfast data list, and %q is neither", arg)
	}
	return number, nil
}

func (a *app) dataOnTrial(d *snapshot.Data) bool {
	return d.OnTrial(snapshot.TrialState{LastTrial: versions.On(a.host).LastTrial()})
}

// findData returns the data directories with the given id or path, or all of them.
func (a *app) findData(id ...string) ([]*snapshot.Data, error) {
	all, err := snapshot.All(a.host)
	if len(id) == 0 {
		return all, err
	}
	var ids []string
	for _, d := range all {
		ids = append(ids, d.ID)
	}
	moved := manifest.SuccessorAmong(ids)(id[0]) // a script may have the id from before it got a component's prefix
	all = slices.DeleteFunc(all, func(d *snapshot.Data) bool {
		return d.ID != moved && !d.Named(strings.TrimSuffix(id[0], "/"))
	})
	if len(all) > 0 {
		return all, nil
	}
	if errors.Is(err, os.ErrPermission) {
		return nil, err
	}
	unknown := fmt.Errorf("no data surface is named %q on this host", id[0])
	return nil, errors.Join(err, report.Hint(unknown, "see them with: holdfast data list"))
}

func (a *app) oneData(id string) (*snapshot.Data, error) {
	all, err := a.findData(id)
	if err != nil {
		return nil, err
	}
	if len(all) > 1 {
		return nil, report.Hint(fmt.Errorf("both %s and %s have been named %s", all[0].Out, all[1].Out, id),
			"give the directory in place of the id")
	}
	return all[0], nil
}
