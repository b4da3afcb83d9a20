package apt

import (
	"archive/tar"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// dpkg knows a package by its version alone. A .deb that was rebuilt with other content
// under the installed version would never be installed, so it is refused.

// debBuild identifies a .deb of the release that has been compared with the installed package.
type debBuild struct {
	// File changes whenever the file may have, so that a converge with nothing to change need not read it.
	File string `json:"file"`
	Sum  string `json:"sum"`
}

// checkBuild refuses a .deb whose version is installed with other content.
func (r *Release) checkBuild(ctx context.Context, w Want) error {
	f, err := durable.Open(w.file, debLimit)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	known := r.was.Builds[w.String()]
	inode := info.Sys().(*syscall.Stat_t).Ino
	now := debBuild{File: fmt.Sprint(w.file, " ", info.Size(), info.ModTime().UnixNano(), inode)}
	if now.File == known.File {
		r.builds[w.String()] = known
		return nil
	}
	report.Step(ctx, "checking a package", downloadTimeout)
	now.Sum = digest(sha256.New(), f)
	if installed := r.found.packages[w.Name]; installed.is(w.Version) && now.Sum != known.Sum {
		differing, err := r.firstDifference(ctx, installed, w, now.Sum)
		if err != nil {
			return err
		}
		// A release that has passed here already is not to fail for this.
		accepted := r.RollingBack || (r.Repairing && known.Sum == "")
		if differing != "" {
			problem := fmt.Errorf("%s %s is installed already, from a build in which %s differs",
				w.Name, w.Version, differing)
			problem = report.Hint(problem, "give the changed package a new version number")
			if !accepted {
				return report.BlameRelease(problem)
			}
			r.Note(report.FromError(report.Warning, "package-rebuilt", problem))
		}
	}
	r.builds[w.String()] = now
	return nil
}

func digest(h hash.Hash, content io.Reader) string {
	_, _ = io.Copy(h, content) // a sum of less than all equals no other
	return hex.EncodeToString(h.Sum(nil))
}

// firstDifference names something in which a .deb differs from the installed package, or returns "".
// Two builds of the same content, which differ in their times or their compression, are the same.
func (r *Release) firstDifference(ctx context.Context, installed dpkgEntry, w Want, sum string) (string, error) {
	cached := r.cached(w.Name, State{Version: installed.version, Arch: installed.arch})
	if hasSum(ctx, cached, "SHA256:"+sum) {
		return "", nil
	}
	differing, err := scriptDifference(ctx, installed, w.file)
	if differing != "" || err != nil {
		return differing, err
	}
	// dpkg records no modes and no targets of links, but the .deb that it installed has them.
	shapeOf := func(m *tar.Header) string { return fmt.Sprint(m.Typeflag, m.Mode&0o7777, m.Uid, m.Gid, m.Linkname) }
	shapes := map[string]string{}
	// The cache need not have it.
	_ = eachMember(ctx, cached, dataPart, func(path string, m *tar.Header, _ io.Reader) {
		if m.Typeflag != tar.TypeDir {
			shapes[path] = shapeOf(m)
		}
	})
	sums := installed.sums()
	listed := map[string]bool{}
	for _, path := range installed.paths() {
		listed[path] = true
	}
	for _, f := range installed.conffiles() {
		sums[f.path] = f.sum
		listed[f.path] = !f.obsolete
	}
	err = eachMember(ctx, w.file, dataPart, func(path string, m *tar.Header, content io.Reader) {
		isNew := !listed[path] && !durable.Present(path)
		otherShape := shapes[path] != "" && shapes[path] != shapeOf(m)
		otherBytes := m.Typeflag == tar.TypeReg && sums[path] != "" && sums[path] != digest(md5.New(), content)
		if isNew || otherShape || otherBytes {
			differing = path
		}
		delete(listed, path)
	})
	for path, current := range listed {
		// A directory that an earlier version had stays in dpkg's list for as long as it is not empty.
		if current && (sums[path] != "" || shapes[path] != "") {
			differing = path
		}
	}
	return differing, err
}

// scriptDifference compares the maintainer scripts and the dependencies.
func scriptDifference(ctx context.Context, installed dpkgEntry, deb string) (differing string, err error) {
	texts := map[string]string{}
	scripts := []string{"preinst", "postinst", "prerm", "postrm"}
	err = eachMember(ctx, deb, controlPart, func(path string, _ *tar.Header, content io.Reader) {
		if name := strings.TrimPrefix(path, "/"); slices.Contains(scripts, name) {
			text, _ := io.ReadAll(io.LimitReader(content, databaseLimit)) // eachMember reports the failure
			texts[name] = string(text)
		}
	})
	if err != nil {
		return "", err
	}
	for _, name := range scripts {
		if text, _ := readText(installed.info(name)); text != texts[name] {
			return "the script " + name, nil
		}
	}
	fields, err := control(ctx, deb)
	needs := func(s stanza) [][]relation { return s.relations("Pre-Depends", "Depends") }
	if err == nil && !reflect.DeepEqual(needs(fields), needs(installed.stanza)) {
		return "the list of dependencies", nil
	}
	return "", err
}
