package apt

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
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
	members, err := arMembers(f)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, io.NewSectionReader(f, 0, members[1].end))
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
	// dpkg-deb judges the control file as dpkg will. It unpacks that, and a rollback has to work on a full disk too.
	read := command(queryTimeout, "dpkg-deb", "--field", file, "Package", "Version", "Architecture")
	read.Env = append(slices.Clone(read.Env), "TMPDIR=/run")
	out, err := read.Output(ctx)
	if proc.ExitCode(err) > 0 {
		return "", report.BlameRelease(fmt.Errorf("dpkg cannot read it: %w", err))
	}
	if err != nil {
		return "", err
	}
	fields := stanza(out)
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
