package secret

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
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
	for line := range strings.Lines(textfile.TrimBOM(string(data))) {
		number++
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if line == "" {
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
	for {
		path := filepath.Join(dir, RecipientsName)
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return readRecipients(path)
		}
		if dir == "/" {
			const hint = "make that file beside the manifest, with one line for each host: " +
				"what holdfast identity prints there\nadd a recipient of your own, to be able to rekey"
			return Recipients{}, report.Hint(fmt.Errorf("there is no %s at or above %s", RecipientsName, file), hint)
		}
		dir = filepath.Dir(dir)
	}
}

func readRecipients(path string) (Recipients, error) {
	r := Recipients{Path: path}
	byText := map[string]age.Recipient{}
	data, err := durable.ReadFile(path, keyFileLimit)
	if err != nil {
		return r, err
	}
	err = eachKey(path, data, func(key string) error {
		key = strings.ToLower(key)
		recipient, err := parseRecipient(key)
		if err != nil {
			return err
		}
		if len(byText) == recipientLimit && byText[key] == nil {
			err := fmt.Errorf("there are more recipients than the limit of %d", recipientLimit)
			return report.Hint(err, "let hosts share an identity")
		}
		byText[key] = recipient
		return nil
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

// parseRecipient reads a key in lower case.
func parseRecipient(key string) (age.Recipient, error) {
	if strings.HasPrefix(key, strings.ToLower(identityStart)) {
		err := errors.New("this is an identity, which must stay secret, and not a recipient")
		return nil, report.Hint(err, "list what this prints instead: age-keygen -y FILE")
	}
	parsed, err := age.ParseRecipients(strings.NewReader(key))
	if err != nil {
		const hint = "give one on each line, starting with age1; SSH keys and plugins are not supported"
		return nil, report.Hint(errors.New("this is not an age recipient"), hint)
	}
	return parsed[0], nil
}
