package apt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// debLimit bounds one .deb.
const debLimit = 4 << 30

// Identify returns a hash of the part of a .deb that holds its name and version.
// It starts no program, reads none of the package's files, and fails for a file that is not a whole .deb.
func Identify(file string) (string, error) {
	f, err := durable.Open(file, debLimit)
	if err != nil {
		return "", err
	}
	defer f.Close()
	// A .deb is an ar archive of debian-binary, control.tar and data.tar. Each has a
	// header of 60 bytes, with its size in decimal at byte 48, and is padded to an even length.
	const magic = "!<arch>\ndebian-binary"
	header := make([]byte, 60)
	if n, _ := f.ReadAt(header, 0); !strings.HasPrefix(string(header[:n]), magic) {
		return "", report.BlameRelease(errors.New("it is not a Debian package"))
	}
	var ends [3]int64
	at := int64(len("!<arch>\n"))
	for i := range ends {
		_, err := f.ReadAt(header, at)
		size, sizeErr := strconv.ParseUint(strings.TrimSpace(string(header[48:58])), 10, 63)
		ends[i] = at + 60 + int64(size)
		if err == nil && sizeErr == nil {
			_, err = f.ReadAt(header[:1], ends[i]-1)
		}
		badSize := err == nil && sizeErr != nil
		if errors.Is(err, io.EOF) || badSize {
			return "", report.BlameRelease(errors.New("it is a Debian package that is cut short or damaged"))
		}
		if err != nil {
			return "", err
		}
		at = ends[i] + ends[i]%2
	}
	sum := sha256.New()
	_, err = io.Copy(sum, io.NewSectionReader(f, 0, ends[1]))
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// wantOfDeb returns the want that a .deb of the release stands for. The ledger
// remembers it, so that a converge with nothing to change starts no dpkg-deb.
func (r *Release) wantOfDeb(ctx context.Context, file string) (Want, error) {
	id, err := Identify(file)
	if err != nil {
		return Want{}, err
	}
	text := r.was.Debs[id]
	if text == "" {
		if text, err = r.found.inspect(ctx, file); err != nil {
			return Want{}, err
		}
	}
	w, err := ParseWant(text)
	if err != nil {
		return Want{}, report.BlameRelease(err)
	}
	w.file = file
	if err := r.checkBuild(ctx, w); err != nil {
		return Want{}, err
	}
	r.debs[id] = text
	return w, nil
}

// inspect returns a .deb's NAME=VERSION, and refuses one that this host cannot install.
func (s *database) inspect(ctx context.Context, file string) (string, error) {
	fields, err := control(ctx, file)
	if proc.ExitCode(err) > 0 {
		return "", report.BlameRelease(fmt.Errorf("dpkg cannot read it: %w", err))
	}
	if err != nil {
		return "", err
	}
	arch := fields.field("Architecture")
	foreign, err := readText(dpkgDir + "/arch")
	if err != nil {
		return "", err
	}
	if arch != "all" && arch != s.native && !slices.Contains(strings.Fields(foreign), arch) {
		err := fmt.Errorf("it is built for the architecture %q, and this host is %s", arch, s.native)
		const hint = "give each architecture a surface of its own, and choose between them with `when`"
		return "", report.BlameRelease(report.Hint(err, hint))
	}
	return s.key(fields.field("Package"), arch) + "=" + fields.field("Version"), nil
}

// control returns some fields of a .deb's control file.
func control(ctx context.Context, file string) (stanza, error) {
	// Asking by name makes dpkg-deb spell the fields in the usual way.
	fields := []string{
		"Package", "Version", "Architecture", "Installed-Size",
		"Pre-Depends", "Depends", "Provides", "Replaces",
	}
	read := command(queryTimeout, append([]string{"dpkg-deb", "--field", file}, fields...)...)
	// It unpacks the control files, and a rollback has to read them on a full disk too.
	read.Env = append(slices.Clone(read.Env), "TMPDIR=/run")
	out, err := read.Output(ctx)
	return stanza(out), err
}
