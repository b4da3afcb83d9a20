// Package shipped holds the components that come with holdfast, which a release uses as holdfast/NAME.
//
// Each is a plain component with no file but its manifest. So a source that uses
// one can be planned and converged as it stands, with nothing to unpack first.
package shipped

import (
	"embed"
	"io/fs"
	"path"
)

//go:embed */manifest.yaml
var files embed.FS

// Names lists the components, sorted.
func Names() (names []string) {
	dirs, _ := fs.ReadDir(files, ".") // it is in the program
	for _, dir := range dirs {
		names = append(names, dir.Name())
	}
	return names
}

// Manifest returns the manifest of a component, or fs.ErrNotExist.
func Manifest(name string) ([]byte, error) { return files.ReadFile(path.Join(name, "manifest.yaml")) }
