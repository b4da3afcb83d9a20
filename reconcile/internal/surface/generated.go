package surface

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
)

// GeneratedLimit bounds the file that a generate command writes.
const GeneratedLimit = textLimit

// UngeneratedFile is the error of a surface whose generate command has yet to run.
//
// What the command writes is kept in the state directory until a converge that installs it stands. So the next try
// after an undo installs the same key, which a service may have used by then.
type UngeneratedFile struct {
	Surface *manifest.Surface
	// Path is the real path at which the file is to be kept.
	Path string
}

func (u UngeneratedFile) Error() string { return u.Surface.Out + " " + u.Unwrap().Error() }
func (u UngeneratedFile) Unwrap() error { return values.ErrNotGenerated }

// readGenerated returns what a surface's generate command has written, and where that is kept.
func readGenerated(in *Inputs, s *manifest.Surface) (data []byte, path string, err error) {
	path = in.System.Host.State("generated", generatedName(in, s))
	data, err = durable.ReadFile(path, GeneratedLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", UngeneratedFile{Surface: s, Path: path}
	}
	return data, path, err
}

// generatedName sums up what a file is generated from: the command, the files of the release that it names, and
// the values that these name. A release that mends any of them does not get the file that has failed.
func generatedName(in *Inputs, s *manifest.Surface) string {
	// The surface may move to another component meanwhile.
	recipe := s.Component.AsWritten(in.Release.WithScripts(s.Persisted().Generate))
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q", s.Out, recipe)
	for _, variable := range in.Values.Public() {
		if key, _, _ := strings.Cut(variable, "="); strings.Contains(recipe, key) {
			fmt.Fprintf(sum, " %q", variable)
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}
