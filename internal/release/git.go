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

	"holdfast/internal/proc"
)

// logTimeout bounds reading a repository's whole past.
const logTimeout = 10 * time.Minute

// ErrNoGit says that git cannot answer for a directory.
var ErrNoGit = errors.New("not in a git repository")

// git prepares a command that only reads the repository around dir. That may be
// another user's, so its configuration must not make root run or fetch anything.
func git(dir string, args ...string) (proc.Command, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	for top := dir; err == nil; top = filepath.Dir(top) {
		// Naming the repository lifts git's refusal of other users', in every version of git.
		if _, err := os.Stat(filepath.Join(top, ".git")); err == nil {
			return proc.Command{
				Dir: dir,
				Env: []string{"GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none"},
				Args: append([]string{
					"git", "--git-dir", filepath.Join(top, ".git"), "--work-tree", top, "--no-replace-objects",
					"-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null",
				}, args...),
			}, nil
		}
		if top == "/" {
			err = fmt.Errorf("%s is %w", dir, ErrNoGit)
		}
	}
	return proc.Command{}, err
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
	cmd.Stdin, cmd.Stdout, cmd.Timeout = bytes.NewReader(input), w, logTimeout
	done := make(chan error)
	go func() {
		err := read(bufio.NewReader(r))
		_, _ = io.Copy(io.Discard, r) // so that git ends, and its own error is heard
		done <- err
	}()
	err = cmd.Run(ctx)
	_ = w.Close()
	if err = cmp.Or(err, <-done); err != nil {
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
	return err == nil, err == nil || proc.ExitCode(err) == 1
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
	names := map[string][]string{} // by blob
	var blobs []byte
	err = gitStream(ctx, dir, commits, func(r *bufio.Reader) error {
		for {
			// Each change is ":OLDMODE MODE OLDBLOB BLOB STATUS", then the name.
			change, err := r.ReadString(0)
			if err != nil {
				return nil // the pipe's only error is its end
			}
			name, _ := r.ReadString(0)
			if f := strings.Fields(change); len(f) == 5 && strings.HasPrefix(f[1], "100") {
				if names[f[3]] == nil {
					blobs = append(blobs, f[3]+"\n"...)
				}
				names[f[3]] = append(names[f[3]], strings.TrimSuffix(name, "\x00"))
			}
		}
	}, "diff-tree", "--stdin", "--root", "-r", "-m", "-z", "--no-renames", "--no-commit-id", "--relative")
	if err != nil {
		return nil, err
	}
	h := History{}
	return h, gitStream(ctx, dir, blobs, func(r *bufio.Reader) error {
		for range names {
			var blob string
			var size int64
			if _, err := fmt.Fscanf(r, "%s blob %d\n", &blob, &size); err != nil {
				return fmt.Errorf("the repository lacks the object %s; is it a partial clone?", blob)
			}
			sum, err := HashReader(io.LimitReader(r, size))
			if _, end := r.ReadByte(); cmp.Or(err, end) != nil {
				return cmp.Or(err, end)
			}
			for _, name := range names[blob] {
				h.add(name, sum)
			}
		}
		return nil
	}, "cat-file", "--batch")
}
