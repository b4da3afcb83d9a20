package apt

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release/debname"
)

// A .deb is an ar archive of debian-binary, control.tar and data.tar. The name of
// either tar archive ends in that of its compression, if it has one.

// debPart is one of the two tar archives in a .deb.
type debPart struct {
	name string
	// option has dpkg-deb print it, without its compression.
	option string
}

var (
	controlPart = debPart{"control.tar", "--ctrl-tarfile"}
	dataPart    = debPart{"data.tar", "--fsys-tarfile"}
)

// arMember is where one member lies in an ar archive.
type arMember struct {
	name       string
	start, end int64
}

// arMembers returns the three members of a .deb, and fails for a file that is not a whole one.
func arMembers(f *os.File) (members [3]arMember, err error) {
	// Each has a header of 60 bytes, with its size in decimal at byte 48, and is padded to an even length.
	const magic = "!<arch>\ndebian-binary"
	header := make([]byte, 60)
	if n, _ := f.ReadAt(header, 0); !strings.HasPrefix(string(header[:n]), magic) {
		return members, report.BlameRelease(errors.New("it is not a Debian package"))
	}
	at := int64(len("!<arch>\n"))
	for i := range members {
		_, err := f.ReadAt(header, at)
		size, sizeErr := strconv.ParseUint(strings.TrimSpace(string(header[48:58])), 10, 63)
		m := arMember{name: strings.TrimRight(string(header[:16]), "/ "), start: at + 60, end: at + 60 + int64(size)}
		if err == nil && sizeErr == nil {
			_, err = f.ReadAt(header[:1], m.end-1)
		}
		badSize := err == nil && sizeErr != nil
		if errors.Is(err, io.EOF) || badSize {
			return members, report.BlameRelease(errors.New("it is a Debian package that is cut short or damaged"))
		}
		if err != nil {
			return members, err
		}
		members[i] = m
		at = m.end + m.end%2
	}
	return members, nil
}

// memberVisitor is given the path, the header and the content of something in a .deb.
type memberVisitor func(path string, header *tar.Header, content io.Reader)

// eachMember visits all that is in one part of a .deb.
func eachMember(ctx context.Context, deb string, part debPart, visit memberVisitor) error {
	f, err := durable.Open(deb, debLimit)
	if err != nil {
		return err
	}
	defer f.Close()
	members, _ := arMembers(f) // dpkg-deb says what is wrong with the file
	for _, m := range members {
		// Without compression, the content that is not asked for need not be read.
		if m.name == part.name {
			return walkTar(ctx, io.NewSectionReader(f, m.start, m.end-m.start), visit)
		}
	}

	reader, writer := io.Pipe()
	unpack := command(downloadTimeout, "dpkg-deb", part.option, deb)
	unpack.Stdout = writer
	ended := make(chan error, 1)
	go func() {
		ended <- unpack.Run(ctx)
		_ = writer.Close() // it never fails
	}()
	err = walkTar(ctx, reader, visit)
	_, _ = io.Copy(io.Discard, reader) // the padding, without which dpkg-deb would fail
	return errors.Join(<-ended, err)
}

func walkTar(ctx context.Context, r io.Reader, visit memberVisitor) error {
	archive := tar.NewReader(r)
	for {
		member, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		report.Step(ctx, "reading a package", downloadTimeout)
		if path := filepath.Join("/", member.Name); path != "/" {
			visit(path, member, archive)
		}
	}
}

// controlFiles returns the control file, the scripts and the lists of a .deb, by name.
// It writes nothing, since a rollback has to read them on a full disk too.
func controlFiles(ctx context.Context, deb string) (map[string]string, error) {
	texts := map[string]string{}
	left := int64(databaseLimit)
	err := eachMember(ctx, deb, controlPart, func(path string, _ *tar.Header, content io.Reader) {
		text, _ := io.ReadAll(io.LimitReader(content, left)) // eachMember reports the failure
		left -= int64(len(text))
		texts[strings.TrimPrefix(path, "/")] = string(text)
	})
	return texts, err
}

func controlIn(texts map[string]string) stanza { return stanza(debname.AsDpkgWrites(texts["control"])) }

// control returns the control file of a .deb.
func control(ctx context.Context, deb string) (stanza, error) {
	texts, err := controlFiles(ctx, deb)
	return controlIn(texts), err
}

// debName returns the name that the cache gives to the package with this control file.
func (s stanza) debName() string {
	state := State{Version: debname.PlainVersion(s.field("Version")), Arch: s.field("Architecture")}
	return debName(s.field("Package"), state)
}

// isDamaged reports whether a part of a .deb cannot be unpacked.
// Only a decompressor's verdict counts, since dpkg-deb also fails on a host that is short of something.
func isDamaged(ctx context.Context, deb string) bool {
	skip := func(string, *tar.Header, io.Reader) {}
	err := eachMember(ctx, deb, controlPart, skip)
	if err == nil {
		err = eachMember(ctx, deb, dataPart, skip)
	}
	if failure, ran := errors.AsType[*proc.Error](err); ran {
		verdict := regexp.MustCompile(`(gzip read|bzip2 read|lzma|zstd) error`)
		ofTheHost := regexp.MustCompile(`(?i)memory|allocat|input/output error`)
		return verdict.MatchString(failure.Output) && !ofTheHost.MatchString(failure.Output)
	}
	return errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF)
}
