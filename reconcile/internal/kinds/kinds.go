// Package kinds lists the drivers. Each family of kinds is a package below this one, and imports no other.
package kinds

import (
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/kinds/accounts"
	"holdfast/reconcile/internal/kinds/block"
	"holdfast/reconcile/internal/kinds/data"
	"holdfast/reconcile/internal/kinds/images"
	"holdfast/reconcile/internal/kinds/kernel"
	"holdfast/reconcile/internal/kinds/packages"
	"holdfast/reconcile/internal/kinds/paths"
)

// constructor makes a driver for one plan, or for a recovery.
type constructor func(driver.View) driver.Driver

// drivers has each driver under its name. The names are stored in journals and records, so they never change.
var drivers = map[string]constructor{
	driver.File:      paths.NewFile,
	driver.InPlace:   paths.NewInPlace,
	manifest.Link:    paths.NewLink,
	driver.Directory: paths.NewDirectory,
	manifest.Absent:  paths.NewAbsent,
	driver.Node:      paths.NewNodes,
	driver.Parents:   paths.NewParents,

	driver.ExclusiveTree: paths.NewExclusiveTree,

	manifest.Block: block.New,

	manifest.Package: onLiveHost(packages.New, packages.Describe),
	packages.Guard:   packages.NewGuard,

	manifest.User:  onRealRoot(accounts.NewUsers, accounts.Describe),
	manifest.Group: onRealRoot(accounts.NewGroups, accounts.Describe),

	manifest.Data: data.New,

	manifest.Image:   onLiveHost(images.NewTags, images.Describe),
	images.OldImages: images.NewOldImages,

	manifest.Nftables: onLiveHost(kernel.NewNftables, kernel.Describe),
	manifest.Sysctl:   onLiveHost(kernel.NewSysctl, kernel.Describe),
}

// onLiveHost has a driver's surfaces skipped under --root and under --no-actions.
func onLiveHost(real constructor, describe func(*driver.Want) string) constructor {
	return skippedIf(func(v driver.View) bool { return !v.Sys.Live() }, real, describe)
}

// onRealRoot has a driver's surfaces skipped under --root.
func onRealRoot(real constructor, describe func(*driver.Want) string) constructor {
	return skippedIf(func(v driver.View) bool { return v.Sys.Host.Rooted() }, real, describe)
}

func skippedIf(skips func(driver.View) bool, real constructor, describe func(*driver.Want) string) constructor {
	return func(v driver.View) driver.Driver {
		// A recovery has no release. It needs the real driver, since an earlier converge wrote the journal.
		if v.Release() != nil && skips(v) {
			return driver.Skip(describe)
		}
		return real(v)
	}
}

// Drivers makes a new set of drivers, for one plan or for a recovery.
func Drivers(v driver.View) driver.Set {
	set := driver.Set{}
	for name, newDriver := range drivers {
		set.Add(name, newDriver(v))
	}
	return set
}
