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
	texts, err := controlFiles(ctx, w.file)
	if err != nil {
		return "", err
	}
	if differing := scriptDifference(installed, texts); differing != "" {
		return differing, nil
	}
	// dpkg records no modes and no targets of links, but the .deb that it installed has them.
	shapes := map[string]string{}
	// The cache need not have it.
	_ = eachMember(ctx, cached, dataPart, func(path string, m *tar.Header, _ io.Reader) {
		if m.Typeflag != tar.TypeDir {
			shapes[path] = shapeOf(m)
		}
	})
	return fileDifference(ctx, installed, w.file, shapes)
}

func shapeOf(m *tar.Header) string {
	return fmt.Sprint(m.Typeflag, m.Mode&0o7777, m.Uid, m.Gid, m.Linkname)
}

// fileDifference reads all files of a .deb. shapes holds those of the installed paths, as far as they are known.
func fileDifference(
	ctx context.Context, installed dpkgEntry, deb string, shapes map[string]string,
) (differing string, err error) {
	sums := installed.sums()
	listed := map[string]bool{}
	for _, path := range installed.paths() {
		listed[path] = true
	}
	for _, f := range installed.conffiles() {
		sums[f.path] = f.sum
		listed[f.path] = !f.obsolete
	}
	err = eachMember(ctx, deb, dataPart, func(path string, m *tar.Header, content io.Reader) {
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

// scriptDifference compares the maintainer scripts and the dependencies with those in the control files of a .deb.
func scriptDifference(installed dpkgEntry, texts map[string]string) string {
	for _, name := range []string{"preinst", "postinst", "prerm", "postrm"} {
		if text, _ := readText(installed.info(name)); text != texts[name] {
			return "the script " + name
		}
	}
	needs := func(s stanza) [][]relation { return s.relations("Pre-Depends", "Depends") }
	if !reflect.DeepEqual(needs(controlIn(texts)), needs(installed.stanza)) {
		return "the list of dependencies"
	}
	return ""
}

// putsBack reports whether a .deb of the installed version is whole, and of the installed build.
// checked says that it has just been found to have its mirror's checksum, so that its own list of sums can be trusted.
func putsBack(ctx context.Context, deb string, installed dpkgEntry, checked bool) bool {
	if _, err := Identify(deb); err != nil {
		return false
	}
	if installed.broken() {
		return true // dpkg's records may be of two versions
	}
	texts, err := controlFiles(ctx, deb)
	if err != nil || scriptDifference(installed, texts) != "" {
		return false
	}
	if sums, _ := readText(installed.info("md5sums")); checked && sums != "" && sums == texts["md5sums"] {
		return true
	}
	differing, err := fileDifference(ctx, installed, deb, nil)
	return differing == "" && err == nil
}
