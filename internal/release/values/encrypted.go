package values

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
	"holdfast/internal/release/secret"
)

// decryptedLimit bounds all the plain text that one converge holds.
const decryptedLimit = 32 << 20

// encryptedFiles is what a Set knows of the release's encrypted files.
type encryptedFiles struct {
	// identities are read when the first file is opened.
	identities    *secret.Identities
	identitiesErr error
	opened        map[string]opened
	size          int
	// hidden holds the forms of every text that has been opened, in order.
	hidden []string
	// sealed holds the files of the encrypted values that commands get.
	sealed []secret.Sealed
	// reported holds the keys whose failure to open has already failed a surface.
	reported map[string]bool
}

// opened is the outcome of decrypting one file of the release.
type opened struct {
	file []byte
	text string
	err  error
}

// addEncrypted gives each encrypted key its file's text, unless the host itself has the key.
// It comes last, so that a path may use any other value.
func (s *Set) addEncrypted(ctx context.Context) {
	for _, key := range slices.Sorted(maps.Keys(s.manifest.Values)) {
		pattern := s.manifest.Values[key].Encrypted
		if pattern == "" || slices.Contains([]string{fromEnvironment, fromSecret, fromState}, s.all[key].Source) {
			continue
		}
		name, err := s.encryptedPath(pattern)
		var file opened
		if err == nil {
			file = s.decrypt(ctx, name)
			err = file.err
		}
		_, noPath := errors.AsType[*render.UnresolvedError](err)
		noFile := errors.Is(err, fs.ErrNotExist) && strings.Contains(pattern, "{{")
		if noPath || noFile {
			// The release has no file for this host, so the value is simply missing.
			s.whyMissing[key] = report.BlameHost(err)
			continue
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", key, err)
		} else if reachesCommands(key, file.text) {
			s.sealed = append(s.sealed, secret.Sealed{Key: key, File: file.file})
		}
		s.all[key] = Value{Text: file.text, Source: fromEncrypted, Secret: true, Err: err}
	}
}

// encryptedPath fills in a path's placeholders, each of which may stand for no more than one name.
func (s *Set) encryptedPath(pattern string) (string, error) {
	var refused error
	lookup := func(key string) (string, bool) {
		v, ok := s.Lookup(key)
		if v.Secret || !isPlainName(v.Text) {
			const format = "the path %s needs %s to be a plain name, with no slash, and not a secret"
			refused = fmt.Errorf(format, pattern, key)
		}
		return v.Text, ok
	}
	filled, err := render.Template(nil, pattern, []byte(pattern), render.Options{Lookup: lookup})
	if unresolved, ok := errors.AsType[*render.UnresolvedError](err); ok {
		text := fmt.Sprintf("its path %s needs a value for %s", pattern, unresolved.Missing[0].Key)
		return "", report.Reword(err, text)
	}
	if err != nil || refused != nil {
		return "", errors.Join(report.BlameRelease(err), refused)
	}
	name := "."
	for part := range strings.SplitSeq(string(filled), "/") {
		// SITE may be in any letter case, as it may for the files in sites/.
		if _, err := os.Lstat(s.release.Path(path.Join(name, part))); err != nil && string(filled) != pattern {
			files, _ := os.ReadDir(s.release.Path(name)) // the caller finds that there is no such file
			part = spelledIn(files, part)
		}
		name = path.Join(name, part)
	}
	return name, nil
}

// isPlainName reports whether text, as a part of a path, stays in its directory.
func isPlainName(text string) bool {
	return text != ".." && !strings.Contains(text, "/") && !strings.ContainsFunc(text, unicode.IsControl)
}

// decrypt opens a file of the release, whose text from then on is among the hidden ones.
func (s *Set) decrypt(ctx context.Context, name string) opened {
	name = path.Clean(name)
	o, done := s.opened[name]
	if done {
		return o
	}
	o.file, o.err = s.release.ReadFile(name, secret.FileLimit)
	switch {
	case o.err == nil && s.guessing:
		o.text = standIn
		o.err = report.BlameRelease(secret.Check(name, o.file))
	case o.err == nil:
		o.text, o.err = s.open(ctx, name, o.file)
	case !errors.Is(o.err, fs.ErrPermission):
		o.err = report.BlameRelease(o.err)
	}
	if o.err != nil && o.file != nil {
		o.file = []byte{} // the content is not needed, only the fact that the file exists
	}
	s.opened[name] = o
	return o
}

func (s *Set) open(ctx context.Context, name string, file []byte) (string, error) {
	if s.identities == nil {
		identities, err := secret.HostIdentities(ctx, s.host)
		s.identities = &identities
		s.identitiesErr = err
	}
	plain, err := secret.Decrypt(name, file, *s.identities)
	if errors.Is(err, secret.ErrForeign) {
		return "", report.BlameHost(errors.Join(s.foreign(name), s.identitiesErr))
	}
	if err != nil {
		return "", report.BlameRelease(err)
	}
	s.size += len(plain)
	if s.size > decryptedLimit {
		err := &durable.LimitError{Name: "the sum of the release's decrypted files", Limit: decryptedLimit}
		return "", report.BlameRelease(err)
	}
	// A binary secret, such as a keytab, is kept byte for byte.
	text := string(plain)
	if utf8.Valid(plain) && !strings.Contains(text, "\x00") {
		text, _ = secretText(name, plain) // it refuses only what is not UTF-8
	}
	s.hidden = append(s.hidden, hiddenForms(text)...)
	return text, nil
}

// Decrypted returns the part of Hidden that comes from encrypted files. A render may add to its end.
func (s *Set) Decrypted() []string { return s.hidden }

// Sealed returns the encrypted values that commands get, still encrypted, so that they may be stored.
func (s *Set) Sealed() []secret.Sealed { return s.sealed }

// Reopen returns stored values as a command's variables, and hides them from
// then on. One that no longer opens is left out, since an undo has to go on.
func (s *Set) Reopen(ctx context.Context, values []secret.Sealed) (env []string) {
	for _, v := range values {
		s.size = 0 // they were within the limit when they were stored
		if text, err := s.open(ctx, v.Key, v.File); err == nil {
			env = append(env, v.Key+"="+text)
		}
		// With no release at hand, a secret that another release generated must not take this one's place.
		if s.all[v.Key].Source == fromGenerate && s.manifest.Values[v.Key].Generate == "" {
			delete(s.all, v.Key)
		}
	}
	return env
}

// foreign is the error for a file that is encrypted to other hosts.
func (s *Set) foreign(name string) error {
	const next = "to the release's " + secret.RecipientsName +
		", run holdfast secret rekey, and deliver the release again"
	if len(s.identities.Recipients) == 0 {
		err := report.Reword(secret.ErrForeign, "this host has no identity to open "+name+" with")
		return report.Hint(err, "make one with: holdfast identity; then add what that prints %s", next)
	}
	recipients := strings.Join(s.identities.Recipients, " or ")
	text := fmt.Sprintf("%s is not encrypted to this host, whose recipient is %s", name, recipients)
	return report.Hint(report.Reword(secret.ErrForeign, text), "add that recipient %s", next)
}

// unopened returns the errors of encrypted values that no template used. They still stop a
// converge, because a secret surface's commands get every secret. But if some secret surface has
// a when, a value may be meant for other hosts, and failing to open it is only a warning.
func (s *Set) unopened() (errs []error) {
	secretsDifferByHost := slices.ContainsFunc(s.manifest.Surfaces, func(s *manifest.Surface) bool {
		return s.Secret && (s.When != nil || !s.IsWired())
	})
	for _, key := range slices.Sorted(maps.Keys(s.manifest.Values)) {
		err := s.all[key].Err
		if err == nil || s.reported[key] || errors.Is(err, ErrNotGenerated) {
			continue
		}
		forOtherHosts := errors.Is(err, secret.ErrForeign)
		if forOtherHosts && s.Elsewhere {
			continue
		}
		if forOtherHosts && secretsDifferByHost && !slices.Contains(s.manifest.Schema.RequiredKeys, key) {
			err = fmt.Errorf("no template on this host uses %w", err)
			s.Findings = append(s.Findings, report.FromError(report.Warning, "encrypted-unopened", err))
			continue
		}
		errs = append(errs, err)
	}
	return errs
}

// Use is Lookup for a template. Its error is that of an encrypted value which could not be opened.
func (s *Set) Use(key string) (Value, bool, error) {
	v, ok := s.Lookup(key)
	if v.Err != nil {
		s.reported[key] = true
	}
	return v, ok, v.Err
}
