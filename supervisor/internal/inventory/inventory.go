// Package inventory finds out what a host tells the fleet server of itself: which machine it is,
// and which packages it has. It only reads files and asks the kernel, and starts no program.
package inventory

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/host/apt"
)

// Reader reads a host's facts. It keeps the hash of the packages for as long as
// dpkg's database stays the same. The zero value is ready, and is not for concurrent use.
type Reader struct {
	database fs.FileInfo
	hash     string
}

// Facts returns how the host stands now.
func (r *Reader) Facts(host layout.Layout) fleet.Facts {
	f := machine(host)
	var err error
	if f.Packages, err = r.packagesHash(host); err != nil {
		f.NoPackages = err.Error()
	}
	return f
}

func (r *Reader) packagesHash(host layout.Layout) (string, error) {
	now, err := os.Stat(host.Path(apt.StatusFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", errors.New("the host has no dpkg")
	}
	if err != nil {
		return "", err
	}
	if r.database != nil && unchanged(r.database, now) {
		return r.hash, nil
	}
	list, err := Packages(host)
	if err != nil {
		return "", err
	}
	r.database = now
	r.hash = list.Hash()
	return r.hash, nil
}

func unchanged(was, now fs.FileInfo) bool {
	return os.SameFile(was, now) && was.ModTime().Equal(now.ModTime()) && was.Size() == now.Size()
}

// Packages returns the host's list, unless a server would refuse it.
func Packages(host layout.Layout) (list fleet.PackageList, _ error) {
	installed, err := apt.List(host.Path(apt.StatusFile))
	if err != nil {
		return list, err
	}
	for _, p := range installed {
		list.Packages = append(list.Packages, fleet.Package(p))
	}
	if err := list.Check(); err != nil {
		return list, fmt.Errorf("%s: %w", apt.StatusFile, err)
	}
	data, _ := json.Marshal(list) // strings always encode
	if len(data) > fleet.PackageListLimit {
		return list, &durable.LimitError{Name: "the list of packages", Limit: fleet.PackageListLimit}
	}
	return list, nil
}
