package rehearse

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
)

// offer puts a package into the hosts' repository in dir, and returns its entry for that repository's list.
//
// Most of a host's time would go to undoing the same compression again, so the cache keeps each package without it.
// What dpkg unpacks is the same, byte for byte.
func (r *rehearsal) offer(ctx context.Context, deb string, p archive.Package, dir string) (string, error) {
	name := p.SHA256 + ".deb"
	plain := filepath.Join(r.place.Cache, "uncompressed", name)
	sum, err := durable.ReadFile(plain+".sha256", 64)
	if err != nil || !durable.Present(plain) {
		if sum, err = r.uncompress(ctx, deb, plain); err != nil {
			return "", fmt.Errorf("the package %s: %w", p.Name, err)
		}
	}
	if err := durable.Link(plain, filepath.Join(dir, name)); err != nil {
		return "", err
	}
	ofFile := regexp.MustCompile(`(?mi)^(Filename|Size|MD5sum|SHA\d+):.*\n`)
	entry := ofFile.ReplaceAllString(strings.TrimSpace(p.Control)+"\n", "")
	return fmt.Sprintf("%sFilename: %s\nSize: %d\nSHA256: %s\n\n", entry, name, durable.SizeOf(plain), sum), nil
}

// uncompress writes a package again at path, and its hash beside it. Two runs that do so at once write the same bytes.
func (r *rehearsal) uncompress(ctx context.Context, deb, path string) (sum []byte, err error) {
	members := []io.Reader{strings.NewReader("!<arch>\n"), member("debian-binary", strings.NewReader("2.0\n"), 4)}
	for _, part := range [][2]string{{"control.tar", "--ctrl-tarfile"}, {"data.tar", "--fsys-tarfile"}} {
		// A member begins with its size, so its content goes to a file first.
		scratch := filepath.Join(r.place.Dir, filepath.Base(path)+"."+part[0])
		extract := proc.Shell(`dpkg-deb "$1" "$2" >"$3"`, part[1], deb, scratch)
		if err := (proc.Command{Args: extract, Timeout: convergeLimit}).Run(ctx); err != nil {
			return nil, err
		}
		content, err := os.Open(scratch)
		if err != nil {
			return nil, err
		}
		defer content.Close()
		members = append(members, member(part[0], content, durable.SizeOf(scratch)))
		if err := durable.Remove(scratch); err != nil {
			return nil, err
		}
	}
	whole := filepath.Join(r.place.Dir, filepath.Base(path))
	if err := writeFrom(whole, io.MultiReader(members...), 0o644); err != nil {
		return nil, err
	}
	hash, err := release.HashFile(whole)
	if err != nil {
		return nil, err
	}
	if err := durable.WriteWithDirs(path+".sha256", []byte(hash), 0o644); err != nil {
		return nil, err
	}
	return []byte(hash), durable.Rename(whole, path)
}

// member returns a member of an ar archive. Its content must have an even size, as a tar archive has.
func member(name string, content io.Reader, size int64) io.Reader {
	header := fmt.Appendf(nil, "%-16s%-12d%-6d%-6d%-8s%-10d`\n", name, 0, 0, 0, "100644", size)
	return io.MultiReader(bytes.NewReader(header), content)
}
