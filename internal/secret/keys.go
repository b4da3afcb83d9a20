package secret

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

const (
	// RecipientsName is the file that lists who can open the encrypted files at and below it.
	RecipientsName = ".age-recipients"
	// IdentitiesDir holds a host's identities.
	IdentitiesDir = layout.EtcDir + "/identities"

	keyFileLimit = 4 << 20
	// recipientLimit leaves room for listStanza among the 1,024 stanzas that age reads.
	recipientLimit = 1000
	identityStart  = "AGE-SECRET-KEY-"
)

// eachKey visits the lines of a file of keys, less comments and the spaces around them.
func eachKey(path string, data []byte, visit func(key string) error) error {
	if bytes.IndexByte(data, 0) >= 0 {
		return report.Hint(fmt.Errorf("%s is UTF-16, or is not text", path), "save it as UTF-8")
	}
	number := 0
	for line := range strings.Lines(strings.TrimPrefix(string(data), bom)) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if err := visit(line); err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	return nil
}

// Recipients is one .age-recipients file.
type Recipients struct {
	Path string
	keys []age.Recipient
	hash string
}

// Len counts the recipients.
func (r Recipients) Len() int { return len(r.keys) }

// RecipientsFor reads the nearest .age-recipients at or above a file, which need not exist.
func RecipientsFor(file string) (Recipients, error) {
	dir, err := filepath.Abs(filepath.Dir(file))
	if err != nil {
		return Recipients{}, err
	}
	for ; ; dir = filepath.Dir(dir) {
		path := filepath.Join(dir, RecipientsName)
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return readRecipients(path)
		}
		if dir == "/" {
			return Recipients{}, report.Hint(fmt.Errorf("there is no %s at or above %s", RecipientsName, file),
				"make that file beside the manifest, with one line for each host: what holdfast identity prints there\nadd a recipient of your own, to be able to rekey")
		}
	}
}

func readRecipients(path string) (Recipients, error) {
	r, byText := Recipients{Path: path}, map[string]age.Recipient{}
	data, err := durable.ReadFile(path, keyFileLimit)
	if err != nil {
		return r, err
	}
	err = eachKey(path, data, func(key string) error {
		key = strings.ToLower(key)
		switch parsed, err := age.ParseRecipients(strings.NewReader(key)); {
		case strings.HasPrefix(key, strings.ToLower(identityStart)):
			return report.Hint(errors.New("this is an identity, which must stay secret, and not a recipient"), "list what this prints instead: age-keygen -y FILE")
		case err != nil:
			return report.Hint(errors.New("this is not an age recipient"), "give one on each line, starting with age1; SSH keys and plugins are not supported")
		case len(byText) == recipientLimit && byText[key] == nil:
			return report.Hint(fmt.Errorf("there are more recipients than the limit of %d", recipientLimit), "let hosts share an identity")
		default:
			byText[key] = parsed[0]
			return nil
		}
	})
	if err == nil && len(byText) == 0 {
		err = report.Hint(fmt.Errorf("%s lists no recipient", path), "add what holdfast identity prints on a host")
	}
	texts := slices.Sorted(maps.Keys(byText))
	for _, text := range texts {
		r.keys = append(r.keys, byText[text])
	}
	r.hash = fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(texts, "\n"))))
	return r, err
}

// Identities is a set of private keys.
type Identities struct {
	keys []age.Identity
	// Recipients holds the public half of each.
	Recipients []string
}

// Add reads a file of identities, as age-keygen writes it.
func (ids *Identities) Add(ctx context.Context, path string) error {
	data, err := durable.ReadSettled(ctx, path, keyFileLimit)
	if err != nil {
		return err
	}
	return ids.Parse(path, data)
}

// Parse is Add for a file that has been read.
func (ids *Identities) Parse(name string, data []byte) error {
	before := len(ids.keys)
	err := eachKey(name, data, func(text string) error {
		key, recipient := parseIdentity(text)
		if key == nil {
			return report.Hint(errors.New("this is not an age identity"), "one starts with %s, and has no passphrase", identityStart)
		}
		ids.keys, ids.Recipients = append(ids.keys, key), append(ids.Recipients, recipient)
		return nil
	})
	if err == nil && len(ids.keys) == before {
		return fmt.Errorf("%s holds no identity", name)
	}
	return err
}

func parseIdentity(text string) (key age.Identity, recipient string) {
	text = strings.ToUpper(text)
	if key, err := age.ParseX25519Identity(text); err == nil {
		return key, key.Recipient().String()
	}
	if key, err := age.ParseHybridIdentity(text); err == nil {
		return key, key.Recipient().String()
	}
	return nil, ""
}

// HostIdentities reads every file in the host's directory of identities. The
// error is about those that could not be read; the others are still returned.
func HostIdentities(ctx context.Context, host layout.Layout) (ids Identities, err error) {
	files, err := os.ReadDir(host.Path(IdentitiesDir))
	if errors.Is(err, fs.ErrNotExist) {
		return ids, nil
	}
	for _, file := range files {
		if !file.IsDir() {
			err = errors.Join(err, ids.Add(ctx, filepath.Join(host.Path(IdentitiesDir), file.Name())))
		}
	}
	return ids, err
}

// HostRecipient returns the recipient of the host's own identity, which it makes if there is none.
func HostRecipient(ctx context.Context, host layout.Layout) (string, error) {
	// Without the lock, two commands could each make and print a key, and only one would be kept.
	unlock, err := durable.Lock(ctx, host.Run("identity.lock"))
	if err != nil {
		return "", err
	}
	defer unlock()
	path := host.Path(IdentitiesDir + "/host.key")
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		key, err := age.GenerateX25519Identity()
		if err == nil {
			err = durable.MkdirAll(filepath.Dir(path), 0o700)
		}
		if err == nil {
			err = durable.WriteFile(path, fmt.Appendf(nil, "# public key: %s\n%s\n", key.Recipient(), key), 0o600)
		}
		if err != nil {
			return "", err
		}
	}
	var ids Identities
	if err := ids.Add(ctx, path); err != nil {
		return "", err
	}
	return ids.Recipients[0], nil
}

// HoldsIdentity reports whether there is a working identity anywhere in a stream.
func HoldsIdentity(r io.Reader) (bool, error) {
	// The two kinds of identity are 74 and 77 characters long.
	const short, long = 74, 77
	buf, kept := make([]byte, 64<<10), 0
	for {
		n, err := io.ReadFull(r, buf[kept:])
		text := buf[:kept+n]
		for _, start := range []string{identityStart, strings.ToLower(identityStart)} {
			for rest := text; bytes.Contains(rest, []byte(start)); rest = rest[1:] {
				rest = rest[bytes.Index(rest, []byte(start)):]
				for _, length := range []int{short, long} {
					if key, _ := parseIdentity(string(rest[:min(length, len(rest))])); key != nil {
						return true, nil
					}
				}
			}
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		kept = copy(buf, text[len(text)-long:])
	}
}
