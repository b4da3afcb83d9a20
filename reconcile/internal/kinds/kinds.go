// Package kinds lists the drivers. Each family of kinds is a package below this one, and imports no other.
package kinds

import (
	"holdfast/internal/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/kinds/accounts"
	"holdfast/reconcile/internal/kinds/block"
	"holdfast/reconcile/internal/kinds/data"
	"holdfast/reconcile/internal/kinds/kernel"
	"holdfast/reconcile/internal/kinds/packages"
	"holdfast/reconcile/internal/kinds/paths"
)

// drivers has each driver under its name. The names are stored in journals and records, so they never change.
var drivers = map[string]func(driver.View) driver.Driver{
	driver.File:      paths.NewFile,
	driver.InPlace:   paths.NewInPlace,
	manifest.Link:    paths.NewLink,
	driver.Directory: paths.NewDirectory,
	manifest.Absent:  paths.NewAbsent,
	driver.Node:      paths.NewNodes,
	driver.Parents:   paths.NewParents,

	manifest.Block: block.New,

	manifest.Package: packages.New,
	packages.Guard:   packages.NewGuard,

	manifest.User:  accounts.NewUsers,
	manifest.Group: accounts.NewGroups,

	manifest.Data: data.New,

	manifest.Nftables: kernel.NewNftables,
	manifest.Sysctl:   kernel.NewSysctl,
}

// Drivers makes a new set of drivers, for one plan or for a recovery.
func Drivers(v driver.View) driver.Set {
	set := driver.Set{}
	for name, newDriver := range drivers {
		set.Add(name, newDriver(v))
	}
	return set
}
