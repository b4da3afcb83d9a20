// Package nopath hides PATH while the library that installs services is initialised.
//
// That library searches PATH for each init system that it knows whenever the program starts, which is a twentieth
// of a small converge. Go initialises a package as soon as its imports are, and this one needs far less than
// the library, so it comes first. If it did not, the only loss would be that time.
package nopath

import "os"

var path, hadPath = os.LookupEnv("PATH")

func init() { _ = os.Unsetenv("PATH") } // it fails only for a bad name

// Restore gives PATH back. The package that imports the library calls it from its own init.
func Restore() {
	if hadPath {
		_ = os.Setenv("PATH", path) // the value came from the environment
	}
}
