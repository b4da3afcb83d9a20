// Package systemd holds the one unit, for the package and `holdfast service install` alike.
package systemd

import _ "embed"

// Unit is the text of holdfast.service.
//
//go:embed holdfast.service
var Unit string
