package release

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// usualLineLength is that of a hash and a short name.
const usualLineLength = 80

// ParseSums reads a checksum list in any of sha256sum's forms (text, binary
// and --tag), and maps each clean name to its hash in lower case.
func ParseSums(name string, data []byte) (map[string]string, error) {
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, notUTF8(name)
	}
	sums := make(map[string]string, len(data)/usualLineLength)
	number := 0
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	text = strings.ReplaceAll(text, "\r", "\n")
	for line := range strings.Lines(text) {
		number++
		// Lists are often joined with cat, so a mark can start any line.
		line = textfile.Trim(line)
		if line == "" || line[0] == '#' {
			continue
		}
		file, sum := splitSum(line)
		if file == "" || !isHash(sum) {
			err := fmt.Errorf("%s:%d: expected a SHA-256 of 64 hex digits and a file name", name, number)
			return nil, report.Hint(err, "write the list with: sha256sum FILE...")
		}
		file = path.Clean(file)
		if earlier, ok := sums[file]; ok && earlier != sum {
			err := fmt.Errorf("%s:%d: %q is listed again with another checksum", name, number, file)
			return nil, report.Hint(err, "remove the line that is out of date")
		}
		sums[file] = sum
	}
	return sums, nil
}

func splitSum(line string) (file, sum string) {
	line, escaped := strings.CutPrefix(line, `\`)
	if algorithm, rest, ok := strings.Cut(line, "("); ok && isSHA256(algorithm) {
		if end := strings.LastIndexByte(rest, ')'); end >= 0 {
			file = rest[:end]
			sum = strings.TrimLeft(rest[end+1:], " \t=")
		}
	} else if end := strings.IndexAny(line, " \t"); end >= 0 {
		sum, file = line[:end], line[end+1:]
		// Only a star right after the first blank marks binary mode; a later one is the name's.
		file = strings.TrimLeft(strings.TrimPrefix(file, "*"), " \t")
	}
	if escaped {
		file = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r").Replace(file)
	}
	return file, strings.ToLower(sum)
}

// isSHA256 knows the algorithm by its BSD name and by OpenSSL's.
func isSHA256(algorithm string) bool {
	algorithm = strings.ToUpper(strings.TrimSpace(algorithm))
	return algorithm == "SHA256" || algorithm == "SHA2-256"
}

// formatSums writes a list that sha256sum -c and ParseSums both read back exactly.
func formatSums(sums map[string]string) []byte {
	var out []byte
	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		spelled := escape.Replace(name)
		if spelled != name {
			out = append(out, '\\')
		}
		if strings.TrimSpace(name) == name {
			out = fmt.Appendf(out, "%s  %s\n", sums[name], spelled)
		} else {
			out = fmt.Appendf(out, "SHA256 (%s) = %s\n", spelled, sums[name])
		}
	}
	return out
}

func notUTF8(name string) error {
	return report.Hint(fmt.Errorf("%s is UTF-16 or binary, not UTF-8 text", name), "save it as UTF-8")
}
