package lockfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/release/debname"
)

const (
	// Heading begins every lock, and is followed by the number of its format.
	Heading = "holdfast-lock"
	format  = "1"
	// debLimit bounds one .deb.
	debLimit = 4 << 30
)

// Encode returns the lock's text. The same content always gives the same text.
func (l *Lock) Encode() []byte {
	const start = "%s %s\n# Renew this file with: holdfast lock DIR\nfor %s\n\n"
	text := fmt.Appendf(nil, start, Heading, format, l.Platform)
	keyword := "mirror"
	if l.Given {
		keyword = "source"
	}
	for _, line := range l.Sources {
		text = fmt.Appendf(text, "%s %s\n", keyword, line)
	}
	for _, name := range slices.Sorted(slices.Values(l.Installed)) {
		text = fmt.Appendf(text, "installed %s\n", name)
	}
	text = append(text, '\n')
	text = appendPackages(text, "package", l.Packages)
	text = appendPackages(text, "older", l.Older)
	return append(text, "end\n"...)
}

func appendPackages(text []byte, keyword string, packages []Package) []byte {
	inOrder := func(a, b Package) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version)) }
	for _, p := range slices.SortedFunc(slices.Values(packages), inOrder) {
		text = fmt.Appendf(text, "%s %s %s %s %s %d %s\n", keyword, p.Name, p.Version, p.Arch, p.SHA256, p.Size, p.URL)
		text = append(text, p.fieldLines("  ")...)
	}
	return text
}

// parser reads a lock line by line. Every converge does that, so it copies no text.
type parser struct {
	Lock
	// want is the platform that the file's name says.
	want Platform
	text string
	// last is the package that a field belongs to, and fieldsBegin is where its fields begin in the text.
	last        *Package
	fieldsBegin int
	// lines holds the line of each package by its name, of each older one by NAME=VERSION, and of each hash.
	lines        map[string]int
	begun, ended bool
}

// Parse reads the lock of a platform. name is for messages. An error is the release's fault.
func Parse[T textfile.Text](name string, platform Platform, data T) (*Lock, error) {
	p := parser{want: platform, text: string(textfile.TrimBOM(data))}
	count := strings.Count(p.text, "\npackage ")
	p.Packages = make([]Package, 0, count)
	p.lines = make(map[string]int, 2*count)
	number, end := 0, 0
	var err error
	for line := range strings.Lines(p.text) {
		number++
		end += len(line)
		if err = p.line(strings.TrimSpace(line), number, end); err != nil {
			break
		}
	}
	switch {
	case textfile.IsUTF16(data):
		err = errors.New("it is in UTF-16, and a lock is in UTF-8")
	case err != nil:
	case !p.ended:
		err = errors.New("it is cut short: its last line is not \"end\"")
	case p.Platform != platform:
		err = errors.New("it does not say which suite it is for")
	}
	if err != nil {
		err = fmt.Errorf("%s:%d: %w", name, max(number, 1), err)
		const next = "restore the file, or delete it and make it again with: holdfast lock DIR --for %s"
		return nil, report.BlameRelease(report.Hint(err, next, platform))
	}
	return &p.Lock, nil
}

// line takes in one line, which ends at that place in the text.
func (p *parser) line(line string, number, end int) (err error) {
	if line == "" || line[0] == '#' {
		return nil
	}
	keyword, rest := cutWord(line)
	if field, isField := strings.CutSuffix(keyword, ":"); isField && p.last != nil {
		if !slices.Contains(FieldNames, field) {
			return fmt.Errorf("%.40q is not a field that a lock has", field)
		}
		p.last.Fields = p.text[p.fieldsBegin:end]
		return nil
	}
	p.last = nil
	p.fieldsBegin = end
	if !p.begun {
		p.begun = true
		return checkHeading(keyword, rest)
	}
	if p.ended {
		return errors.New("something follows the line \"end\"")
	}
	switch keyword {
	case "package":
		p.Packages, err = p.add(p.Packages, rest, number, false)
	case "older":
		p.Older, err = p.add(p.Older, rest, number, true)
	case "installed":
		err = CheckName(rest)
		p.Installed = append(p.Installed, rest)
	case "mirror", "source":
		p.Sources = append(p.Sources, rest)
		p.Given = keyword == "source"
	case "for":
		p.Platform, err = ParsePlatform(rest)
		if err == nil && p.Platform != p.want {
			err = fmt.Errorf("the lock is for %s, and its file is named for %s", p.Platform, p.want)
		}
	case "end":
		p.ended = true
	default:
		err = fmt.Errorf("a lock has no line that begins with %.40q", keyword)
	}
	return err
}

func checkHeading(keyword, number string) error {
	if keyword != Heading {
		return fmt.Errorf("it is not a lock, which begins with %q", Heading)
	}
	if number != format {
		return fmt.Errorf("the lock has format %.10q, and this holdfast reads format %s", number, format)
	}
	return nil
}

// CheckName accepts NAME and NAME:ARCH.
func CheckName(text string) error {
	w, err := debname.Parse(text)
	if err == nil && w.Version != "" {
		return fmt.Errorf("%q has a version, and only a name belongs here", text)
	}
	return err
}

func cutWord(text string) (word, rest string) {
	word, _, _ = strings.Cut(text, " ")
	word, _, _ = strings.Cut(word, "\t")
	return word, strings.TrimSpace(text[len(word):])
}

// add appends the package that a line describes.
func (p *parser) add(list []Package, line string, number int, older bool) ([]Package, error) {
	one, err := parsePackage(line, p.want.Arch)
	if err != nil {
		return nil, err
	}
	key := one.Name
	if older {
		key += "=" + one.Version
	}
	if first := p.lines[key]; first != 0 {
		return nil, fmt.Errorf("this contradicts line %d, which locks %s too", first, key)
	}
	if first := p.lines[one.SHA256]; first != 0 {
		return nil, fmt.Errorf("this contradicts line %d, which gives the same hash to another package", first)
	}
	p.lines[key] = number
	p.lines[one.SHA256] = number
	list = append(list, one)
	p.last = &list[len(list)-1]
	return list, nil
}

func parsePackage(line, native string) (p Package, err error) {
	var size string
	for _, field := range []*string{&p.Name, &p.Version, &p.Arch, &p.SHA256, &size, &p.URL} {
		*field, line = cutWord(line)
	}
	if p.URL == "" || line != "" {
		return p, errors.New("a package needs a name, a version, an architecture, a SHA-256, a size and an address")
	}
	w, err := debname.Parse(p.Name + "=" + p.Version)
	if err != nil {
		return p, err
	}
	p.Version = w.Version
	_, foreign, isForeign := strings.Cut(p.Name, ":")
	fits := p.Arch == native || p.Arch == "all"
	if isForeign {
		fits = p.Arch == foreign && foreign != native
	}
	if !fits {
		return p, fmt.Errorf("%s is built for %.20q, and the lock is for %s", p.Name, p.Arch, native)
	}
	p.SHA256 = strings.ToLower(p.SHA256)
	if len(p.SHA256) != 64 || strings.Trim(p.SHA256, "0123456789abcdef") != "" {
		return p, fmt.Errorf("the SHA-256 of %s is not 64 hexadecimal digits", p.Name)
	}
	p.Size, err = strconv.ParseInt(size, 10, 64)
	if err != nil || p.Size <= 0 || p.Size > debLimit {
		return p, fmt.Errorf("the size of %s is not a number of bytes within the limit of 4 GiB", p.Name)
	}
	return p, nil
}
