package config

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
)

const (
	zoneFile  = "/etc/localtime"
	zoneLimit = 1 << 20
)

// Zone returns the host's time zone as it is now. time.Local is read only once, and a release or
// an operator may set the zone at any time. As in the C library, a zone that cannot be read is UTC.
func Zone(host layout.Layout) *time.Location {
	name, set := os.LookupEnv("TZ")
	name = strings.TrimPrefix(name, ":")
	switch {
	case !set && durable.Exists(host.Path(zoneFile)):
		return readZone(host.Path(zoneFile))
	case !set:
		// A directory that stands in for a host may have no zone of its own.
		return readZone(zoneFile)
	case filepath.IsAbs(name):
		return readZone(name)
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return time.UTC
	}
	return zone
}

func readZone(path string) *time.Location {
	data, err := durable.ReadFile(path, zoneLimit)
	if err != nil {
		return time.UTC
	}
	zone, err := time.LoadLocationFromTZData(path, data)
	if err != nil {
		return time.UTC
	}
	return zone
}
