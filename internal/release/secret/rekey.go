package secret

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// Write encrypts a secret to the recipients that apply at path, and puts it there.
// A new file is armoured, which suits git, and one that is there keeps its form.
func Write(path string, plain []byte, to Recipients) error {
	old, _ := durable.ReadFile(path, FileLimit) // CheckReplaceable reports a failure
	armoured := !isEncrypted(old) || isArmoured(old)
	data, err := Encrypt(plain, to, armoured)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return replace(path, data)
}

// CheckReplaceable refuses a path at which Write would destroy a file that has nothing to do with secrets.
func CheckReplaceable(path string) error {
	old, err := durable.ReadFile(path, FileLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if len(old) == 0 || isEncrypted(old) || filepath.Ext(path) == ".age" {
		return nil
	}
	const hint = "to encrypt it, run: holdfast secret set %s <%s"
	err = fmt.Errorf("%s is there, and is not an encrypted file", path)
	return report.Hint(err, hint, report.Quote(path+".age"), report.Quote(path))
}

// replace writes through a link, and keeps a file's mode.
func replace(path string, data []byte) error {
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	return durable.WriteFile(path, data, mode)
}

// IsStale reports whether a file is known to be encrypted to other recipients than
// now apply to it. That cannot be known of one that the age command wrote.
func IsStale(path string, data []byte) bool {
	hash, _ := inspect(path, data)
	to, err := RecipientsFor(path)
	return err == nil && hash != "" && hash != to.hash
}

// Rekey re-encrypts each file below dir that is not known to have the
// recipients that now apply to it. It writes none unless it can open them all.
func Rekey(ctx context.Context, dir string, identities Identities) (changed []string, unchanged int, err error) {
	paths, err := EncryptedFiles(ctx, dir)
	if err != nil {
		return nil, 0, err
	}
	var faults []error
	fresh := map[string][]byte{}
	for _, path := range paths {
		if err := ctx.Err(); err != nil {
			return nil, 0, err
		}
		data, err := rekeyed(path, identities)
		if errors.Is(err, ErrForeign) {
			const hint = "give the identity of one of the file's present recipients, " +
				"or write it again with holdfast secret set"
			err = report.Hint(err, hint)
		}
		fresh[path] = data
		faults = append(faults, err)
	}
	if err := errors.Join(faults...); err != nil {
		return nil, 0, err
	}
	for _, path := range paths {
		if fresh[path] == nil {
			unchanged++
			continue
		}
		if err := replace(path, fresh[path]); err != nil {
			return changed, unchanged, report.Hint(err, "run the command again to do the rest")
		}
		changed = append(changed, path)
	}
	return changed, unchanged, nil
}

// rekeyed returns a file's new content, or nil if it needs none.
func rekeyed(path string, identities Identities) ([]byte, error) {
	data, err := durable.ReadFile(path, FileLimit)
	if err != nil {
		return nil, err
	}
	to, err := RecipientsFor(path)
	if err != nil {
		return nil, err
	}
	if hash, err := inspect(path, data); err != nil || hash == to.hash {
		return nil, err
	}
	plain, err := Decrypt(path, data, identities)
	if err != nil {
		return nil, err
	}
	return Encrypt(plain, to, isArmoured(data))
}

// EncryptedFiles lists the files below dir that are named or start as an encrypted one does.
func EncryptedFiles(ctx context.Context, dir string) (paths []string, err error) {
	// The slash follows a link at the top.
	err = filepath.WalkDir(strings.TrimSuffix(dir, "/")+"/", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return ctx.Err()
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		start, err := io.ReadAll(io.LimitReader(f, 256))
		if filepath.Ext(path) == ".age" || isEncrypted(start) {
			paths = append(paths, path)
		}
		return err
	})
	return paths, err
}
