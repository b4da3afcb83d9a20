// Package paths holds the drivers of files, links, directories and paths that must be absent.
package paths

import (
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
)

// NewFile returns the driver of regular files.
func NewFile(v driver.View) driver.Driver { return file{node.New(v)} }

// NewInPlace returns the driver that writes over a file, where NewFile's replaces it.
func NewInPlace(v driver.View) driver.Driver { return node.InPlace{Base: node.New(v)} }

// NewLink returns the driver of symbolic links.
func NewLink(v driver.View) driver.Driver { return link{Base: node.New(v), copied: map[string]bool{}} }

// NewDirectory returns the driver of the directories that surfaces declare.
func NewDirectory(v driver.View) driver.Driver { return newDirectory(v) }

// NewAbsent returns the driver that keeps a path empty.
func NewAbsent(v driver.View) driver.Driver { return absent{node.New(v)} }

// NewNodes returns the driver that makes every change in which a link or a directory takes part.
func NewNodes(v driver.View) driver.Driver { return nodes{node.New(v)} }

// NewParents returns the driver of the directories that holdfast makes only to hold files.
func NewParents(v driver.View) driver.Driver { return parents{View: v} }

// NewExclusiveTree returns the driver that clears a copied directory of all that the release does not have.
func NewExclusiveTree(v driver.View) driver.Driver { return newExclusiveTree(v) }
