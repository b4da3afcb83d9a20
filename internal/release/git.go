package release

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"holdfast/internal/base/proc"
)

// logTimeout bounds reading a repository's whole past.
const logTimeout = 10 * time.Minute

// ErrNoGit says that git cannot answer for a directory.
var ErrNoGit = errors.New("not in a git repository")

// git prepares a command that only reads the repository around dir. That may be
// another user's, so its configuration must not make root run or fetch anything.
func git(dir string, args ...string) (proc.Command, error) {
	dir, err := realDir(dir)
	if err != nil {
		return proc.Command{}, err
	}
	top, err := repositoryAround(dir)
	if err != nil {
		return proc.Command{}, err
	}
	// Naming the repository lifts git's refusal of other users', in every version of git.
	options := []string{
		"git", "--git-dir", filepath.Join(top, ".git"), "--work-tree", top, "--no-replace-objects",
		"-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null",
	}
	return proc.Command{
		Dir:  dir,
		Env:  []string{"GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none"},
		Args: append(options, args...),
	}, nil
}

// repositoryAround returns the nearest directory at or above dir that has a .git.
func repositoryAround(dir string) (string, error) {
	for top := dir; ; top = filepath.Dir(top) {
		if _, err := os.Stat(filepath.Join(top, ".git")); err == nil {
			return top, nil
		}
		if top == "/" {
			return "", fmt.Errorf("%s is %w", dir, ErrNoGit)
		}
	}
}

func gitOutput(ctx context.Context, dir string, args ...string) ([]byte, error) {
	cmd, err := git(dir, args...)
	if err != nil {
		return nil, err
	}
	out, err := cmd.Output(ctx)
	if err != nil {
		return nil, fmt.Errorf("git %s in %s: %w", args[0], dir, err)
	}
	return out, nil
}

// gitStream hands git's output, which may be larger than memory, to read.
func gitStream(ctx context.Context, dir string, input []byte, read func(*bufio.Reader) error, args ...string) error {
	cmd, err := git(dir, args...)
	if err != nil {
		return err
	}
	r, w := io.Pipe()
	cmd.Stdin = bytes.NewReader(input)
	cmd.Stdout = w
	cmd.Timeout = logTimeout
	done := make(chan error)
	go func() {
		err := read(bufio.NewReader(r))
		_, _ = io.Copy(io.Discard, r) // so that git ends, and its own error is heard
		done <- err
	}()
	runErr := cmd.Run(ctx)
	_ = w.Close()
	readErr := <-done
	if err := cmp.Or(runErr, readErr); err != nil {
		return fmt.Errorf("git %s in %s: %w", args[0], dir, err)
	}
	return nil
}

// head returns the commit that dir is checked out at, or "" if git cannot say.
func head(ctx context.Context, dir string) string {
	out, _ := gitOutput(ctx, dir, "rev-parse", "--verify", "--quiet", "HEAD")
	return strings.TrimSpace(string(out))
}

// AtOrBehind reports whether the checkout's HEAD is revision or an ancestor of
// it. That is not known without git, or if the repository lacks the revision.
func AtOrBehind(ctx context.Context, checkout, revision string) (behind, known bool) {
	if revision == "" {
		return false, false
	}
	_, err := gitOutput(ctx, checkout, "merge-base", "--is-ancestor", "HEAD", revision)
	if err == nil {
		return true, true
	}
	return false, proc.ExitCode(err) == 1
}

// Committed returns the checkout's file at name as its HEAD has it.
func Committed(ctx context.Context, checkout, name string) ([]byte, error) {
	return gitOutput(ctx, checkout, "cat-file", "blob", "HEAD:./"+name)
}

// gitHistory returns every version that a commit up to HEAD holds of a file below dir.
func gitHistory(ctx context.Context, dir string) (History, error) {
	commits, err := gitOutput(ctx, dir, "rev-list", "--full-history", "--ignore-missing", "HEAD", "--", ".")
	if err != nil {
		return nil, err
	}
	found := blobs{names: map[string][]string{}}
	err = gitStream(ctx, dir, commits, found.readChanges,
		"diff-tree", "--stdin", "--root", "-r", "-m", "-z", "--no-renames", "--no-commit-id", "--relative")
	if err != nil {
		return nil, err
	}
	h := History{}
	readContents := func(r *bufio.Reader) error { return found.hashInto(h, r) }
	err = gitStream(ctx, dir, found.ids, readContents, "cat-file", "--batch")
	return h, err
}

// blobs are the versions of files that git holds.
type blobs struct {
	// ids has a line for each blob, and names the paths that each has had.
	ids   []byte
	names map[string][]string
}

// readChanges takes in the output of git diff-tree.
func (b *blobs) readChanges(r *bufio.Reader) error {
	for {
		// Each change is ":OLDMODE MODE OLDBLOB BLOB STATUS", then the name.
		change, err := r.ReadString(0)
		if err != nil {
			return nil // the pipe's only error is its end
		}
		name, _ := r.ReadString(0)
		fields := strings.Fields(change)
		isRegularFile := len(fields) == 5 && strings.HasPrefix(fields[1], "100")
		if !isRegularFile {
			continue
		}
		id := fields[3]
		if b.names[id] == nil {
			b.ids = append(b.ids, id+"\n"...)
		}
		b.names[id] = append(b.names[id], strings.TrimSuffix(name, "\x00"))
	}
}

// hashInto adds each blob in the output of git cat-file to a history.
func (b *blobs) hashInto(h History, r *bufio.Reader) error {
	for range len(b.names) {
		var id string
		var size int64
		if _, err := fmt.Fscanf(r, "%s blob %d\n", &id, &size); err != nil {
			return fmt.Errorf("the repository lacks the object %s; is it a partial clone?", id)
		}
		sum, err := HashReader(io.LimitReader(r, size))
		if err != nil {
			return err
		}
		// A newline follows the content.
		if _, err := r.ReadByte(); err != nil {
			return err
		}
		for _, name := range b.names[id] {
			h.add(name, sum)
		}
	}
	return nil
}
