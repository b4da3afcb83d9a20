package apt

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

// A rollback needs a .deb of each version that is replaced. If no mirror has it, it is made from the installed files.

// installedDeb is a package as it is on the disk.
type installedDeb struct {
	dpkgEntry
	// control is its control file, and infos names the other files that dpkg has kept of it, such as "postrm".
	control string
	infos   []string
	// content lists its paths, each after its directory.
	content []string
	// diverted maps each of its paths that another package has diverted to where the file is.
	diverted map[string]string
	// conffiles holds those that the .deb is to have, and omitted those that it is not. dpkg would take
	// one that the host has changed for the package's own, and overwrite it at the next upgrade.
	conffiles, omitted []string
}

// installedAs returns a package with its conffiles sorted out, and with no content yet.
func installedAs(r dpkgEntry) installedDeb {
	d := installedDeb{dpkgEntry: r, diverted: divertedFrom(r.field("Package"))}
	for _, c := range r.conffiles() {
		onDisk := conffile{path: d.place(c.path), sum: c.sum}
		if c.obsolete || onDisk.changed() {
			d.omitted = append(d.omitted, c.path)
		} else {
			d.conffiles = append(d.conffiles, c.path)
		}
	}
	return d
}

// whole returns all of an installed package.
func whole(r dpkgEntry) installedDeb {
	d := installedAs(r)
	d.control = r.controlFile()
	d.content = r.paths()
	files, _ := filepath.Glob(r.info("*")) // the pattern is sound
	for _, file := range files {
		name := strings.TrimPrefix(file, r.info(""))
		ofAnotherPackage := strings.Contains(name, ".")
		ofTheDatabase := name == "list" || name == "conffiles" || strings.HasSuffix(name, "-new")
		if !ofAnotherPackage && !ofTheDatabase {
			d.infos = append(d.infos, name)
		}
	}
	return d
}

// pack writes the package as a .deb at path. work is a directory that only root can read.
func (d installedDeb) pack(ctx context.Context, work, path string) error {
	control, err := d.controlArchive()
	if err != nil {
		return err
	}
	// The size of the files' archive comes before it.
	dataFile := filepath.Join(work, d.exact())
	made, pipe := io.Pipe()
	defer made.Close()
	go func() { pipe.CloseWithError(d.writeFiles(ctx, pipe)) }()
	if err := durable.Append(dataFile, made, 0o600); err != nil {
		return err
	}
	data, err := durable.Open(dataFile, debLimit)
	if err != nil {
		return err
	}
	defer data.Close()
	deb := io.MultiReader(
		strings.NewReader("!<arch>\n"),
		member("debian-binary", 4, strings.NewReader("2.0\n")),
		member("control.tar", int64(len(control)), bytes.NewReader(control)),
		member("data.tar.gz", durable.SizeOf(dataFile), data),
	)
	if err := durable.Replace(path, deb, 0o600); err != nil {
		return err
	}
	return durable.Remove(dataFile)
}

// member returns one member of an ar archive, as deb(5) describes it.
func member(name string, size int64, content io.Reader) io.Reader {
	header := fmt.Sprintf("%-16s%-12d%-6d%-6d%-8s%-10d`\n", name, 0, 0, 0, "100644", size)
	padding := strings.Repeat("\n", int(size%2))
	return io.MultiReader(strings.NewReader(header), content, strings.NewReader(padding))
}

func (d installedDeb) place(path string) string {
	if to := d.diverted[path]; to != "" {
		return to
	}
	return path
}

// controlArchive returns the control file, the maintainer scripts, and all else that dpkg has kept of the package.
func (d installedDeb) controlArchive() ([]byte, error) {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	add := func(name, text string, mode fs.FileMode) error {
		header := &tar.Header{Name: "./" + name, Size: int64(len(text)), Mode: int64(mode), ModTime: time.Now()}
		return writeMember(archive, header, strings.NewReader(text))
	}
	err := add("control", d.control, 0o644)
	if len(d.conffiles) > 0 {
		err = errors.Join(err, add("conffiles", strings.Join(d.conffiles, "\n")+"\n", 0o644))
	}
	for _, name := range d.infos {
		info, statErr := os.Stat(d.info(name))
		text, readErr := readText(d.info(name))
		if statErr != nil || readErr != nil {
			return nil, errors.Join(statErr, readErr)
		}
		err = errors.Join(err, add(name, text, info.Mode().Perm()))
	}
	err = errors.Join(err, archive.Close())
	return buffer.Bytes(), err
}

// controlFile returns the package's entry without the fields that only dpkg's database has.
func (r dpkgEntry) controlFile() string {
	ofTheDatabase := []string{"Status", "Conffiles", "Config-Version", "Triggers-Pending", "Triggers-Awaited"}
	var text strings.Builder
	keep := false
	for line := range strings.SplitSeq(strings.Trim(string(r.stanza), "\n"), "\n") {
		if !strings.HasPrefix(line, " ") {
			field, _, _ := strings.Cut(line, ":")
			keep = !slices.Contains(ofTheDatabase, field)
		}
		if keep {
			text.WriteString(line + "\n")
		}
	}
	return text.String()
}

// writeFiles writes the archive of the package's files, with a compression that is quick on a small host.
func (d installedDeb) writeFiles(ctx context.Context, w io.Writer) error {
	buffered := bufio.NewWriterSize(w, 256<<10)
	zipped, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // the level is sound
	files := fileArchive{Writer: tar.NewWriter(zipped), linked: map[string]string{}}
	directories := map[string]bool{}
	for _, path := range d.content {
		directories[filepath.Dir(path)] = true
	}
	if err := files.add("/", "/", true); err != nil {
		return err
	}
	for _, path := range d.content {
		report.Step(ctx, "packing an installed package", downloadTimeout)
		var err error
		switch {
		case slices.Contains(d.omitted, path):
		case slices.Contains(d.conffiles, path) && !durable.Present(d.place(path)):
			// As long as dpkg knows of a conffile that the host has deleted, it does not bring it back.
			err = files.addEmpty(path)
		default:
			err = files.add(path, d.place(path), directories[path])
		}
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	err := files.Close()
	err = errors.Join(err, zipped.Close())
	return errors.Join(err, buffered.Flush())
}

// fileArchive is the archive of a package's files.
type fileArchive struct {
	*tar.Writer
	// linked holds the first name of each file that has several, by its device and inode.
	linked map[string]string
}

func (a fileArchive) addEmpty(path string) error {
	return writeMember(a.Writer, &tar.Header{Name: "." + path, Mode: 0o644, ModTime: time.Now()}, nil)
}

// add adds what is at real under the name path. What is missing is left out, as the documentation is on a small host.
// A directory of the package may be a link on the host, as /lib is.
func (a fileArchive) add(path, real string, isDirectory bool) error {
	stat := os.Lstat
	if isDirectory {
		stat = os.Stat
	}
	info, err := stat(real)
	if isDirectory && release.Absent(err) {
		return writeMember(a.Writer, &tar.Header{Typeflag: tar.TypeDir, Name: "." + path, Mode: 0o755}, nil)
	}
	if release.Absent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	target, _ := os.Readlink(real) // only a link has one
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name = "." + path
	if !info.Mode().IsRegular() {
		return writeMember(a.Writer, header, nil)
	}
	if stat := info.Sys().(*syscall.Stat_t); stat.Nlink > 1 {
		inode := fmt.Sprint(stat.Dev, " ", stat.Ino)
		if first := a.linked[inode]; first != "" {
			header.Typeflag = tar.TypeLink
			header.Linkname = first
			header.Size = 0
			return writeMember(a.Writer, header, nil)
		}
		a.linked[inode] = header.Name
	}
	f, err := durable.Open(real, info.Size())
	if err != nil {
		return err
	}
	defer f.Close()
	return writeMember(a.Writer, header, f)
}

// writeMember writes in GNU's format, since dpkg does not read that of POSIX. content may be nil.
func writeMember(archive *tar.Writer, header *tar.Header, content io.Reader) error {
	header.Format = tar.FormatGNU
	header.ModTime = header.ModTime.Truncate(time.Second)
	header.AccessTime = time.Time{}
	header.ChangeTime = time.Time{}
	if err := archive.WriteHeader(header); err != nil || content == nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}
