//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/secret"
	"holdfast/internal/release/values"
	"holdfast/reconcile"
)

func init() { register(renderCommand) }

func renderCommand(a *app) *cobra.Command {
	var from, site, out string
	cmd := &cobra.Command{
		Use:   "render [SURFACE...]",
		Short: "Print the files that a converge would write",
		Long: `Render prints the files of the named surfaces, or of all, with this host's values
and overrides. One file is printed bare, and several each under its path.

A secret or overridden file is never printed. --out writes it, for its owner alone to read.`,
		Example: "  holdfast render site\n" +
			"  DOMAIN=example.org holdfast render --from ./my-release --out ./rendered\n" +
			"  holdfast render --from ./my-release --site lisbon",
		GroupID: groupRelease,
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, ids []string) error {
			o, err := a.previewSite(from, site)
			if err != nil {
				return err
			}
			if o.Release == "" {
				return report.Hint(errors.New("no release is selected"), "name a release source with --from DIR")
			}
			files, err := reconcile.Render(cmd.Context(), o)
			if err != nil {
				return err
			}
			files, err = filesOf(ids, files)
			if err != nil {
				return err
			}
			return renderFiles(files, out)
		},
	}
	fromFlag(cmd, &from)
	siteFlag(cmd, &site)
	cmd.Flags().StringVarP(&out, "out", "o", "", "write the files below `DIR`")
	return cmd
}

// filesOf returns the files of the named surfaces, or all if none is named.
func filesOf(ids []string, all []reconcile.File) (files []reconcile.File, err error) {
	if len(ids) == 0 {
		return all, nil
	}
	found := map[string]bool{}
	for _, f := range all {
		named := false
		for _, id := range ids {
			// An id may be that of a for_each or of a component.
			if f.Surface == id || manifest.DeclaredID(f.Surface) == id || strings.HasPrefix(f.Surface, id+"/") {
				found[id] = true
				named = true
			}
		}
		if named {
			files = append(files, f)
		}
	}
	for _, id := range ids {
		if !found[id] {
			err := fmt.Errorf("no surface %q writes a file on this host", id)
			return nil, report.Hint(err, "name a surface's id, and give a directory with --from")
		}
	}
	return files, nil
}

// remark goes to standard error, since standard output may hold a file.
func remark(text string) { fmt.Fprintln(os.Stderr, report.Printable("holdfast: "+text)) }

func siteFlag(cmd *cobra.Command, site *string) {
	cmd.Flags().StringVar(site, "site", "", "show what a host of the site `SITE` would get")
}

// previewSite is preview for a command that has --site.
func (a *app) previewSite(from, site string) (reconcile.Options, error) {
	o, _, err := a.preview(from)
	o.Site = site
	if err != nil || site == "" {
		return o, err
	}
	if strings.Contains(site, "/") {
		return o, usagef("--site takes a site's name, such as lisbon for sites/lisbon.yaml")
	}
	if !hasSite(o.Release, site) {
		remark("the release has no file in sites/ for " + site + ", so it gets the defaults")
	}
	return o, nil
}

// hasSite reports whether a release has a file for a site. The command itself reports what is wrong with either.
func hasSite(dir, name string) bool {
	rel, err := release.Open(dir)
	if err != nil {
		return true
	}
	sites, _ := values.ReadSites(rel)
	site, _ := sites.Find(name)
	return !site.IsEmpty()
}

// renderFiles writes the files below out or, if that is "", prints them.
func renderFiles(files []reconcile.File, out string) error {
	var written outputs
	for _, f := range files {
		if out == "" && len(files) > 1 {
			fmt.Println(paint(bold, "==> "+f.Path+" <=="))
		}
		if err := renderFile(f, out, &written); err != nil {
			return errors.Join(err, written.sync())
		}
	}
	return written.sync()
}

// outputs writes files side by side. Its zero value is ready for use.
type outputs struct {
	files durable.Batch
	// dirs holds the directory of each new file.
	dirs []string
}

func (o *outputs) write(path string, content io.Reader, perm fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := durable.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if durable.Present(path) {
		return durable.Replace(path, content, perm)
	}
	o.dirs = append(o.dirs, dir)
	return o.files.Create(path, content, durable.Perm(perm))
}

func (o *outputs) sync() error {
	if err := o.files.Wait(); err != nil {
		return err
	}
	slices.Sort(o.dirs)
	return durable.SyncDirs(slices.Compact(o.dirs))
}

func renderFile(f reconcile.File, out string, written *outputs) error {
	if f.Private && out == "" {
		remark(f.Path + " holds a secret or an override, so only --out writes it")
		return nil
	}
	content, err := f.Open()
	if errors.Is(err, fs.ErrNotExist) {
		remark(f.Path + " is not downloaded yet")
		return nil
	}
	if errors.Is(err, secret.ErrForeign) {
		remark(f.Path + " is left out, since this host cannot open that site's secrets")
		return nil
	}
	if errors.Is(err, values.ErrNotGenerated) {
		remark(f.Path + " is left out until a converge has generated its secret")
		return nil
	}
	if err != nil {
		return err
	}
	defer content.Close()
	if out == "" {
		_, err = io.Copy(os.Stdout, content)
		return err
	}
	perm := fs.FileMode(0o644)
	if f.Private {
		perm = 0o600
	}
	return written.write(filepath.Join(out, f.Path), content, perm)
}
