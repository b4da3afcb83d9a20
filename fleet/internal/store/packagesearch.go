package store

import (
	"strings"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/host/apt"
)

// packageSearch is a package's name, and perhaps a condition on its version, as in openssl<3.0.17-1.
type packageSearch struct {
	name, version string
	// These say which versions are found: those before that one, that one itself, and those after it.
	earlier, same, later bool
}

func parsePackageSearch(given string) (packageSearch, error) {
	const signs = "<>=!"
	end := strings.IndexAny(given, signs)
	if end < 0 {
		end = len(given)
	}
	version := strings.TrimLeft(given[end:], signs)
	operator := strings.TrimSuffix(given[end:], version)
	s := packageSearch{name: strings.TrimSpace(given[:end]), version: strings.TrimSpace(version)}
	switch operator {
	case "":
		s.earlier = true
		s.same = true
		s.later = true
	case "<", "<<", "<=", "=", ">=", ">>", ">":
		s.earlier = strings.Contains(operator, "<")
		s.same = strings.Contains(operator, "=")
		s.later = strings.Contains(operator, ">")
	case "!=":
		s.earlier = true
		s.later = true
	}
	known := s.earlier || s.same || s.later
	validVersion := operator == "" || fleet.ValidPackageVersion(s.version)
	if !known || !validVersion || !fleet.ValidPackageName(s.name) {
		const message = "%.100q is no search for a package: give its name, and perhaps one of < <= = != >= > " +
			"and a version, as in openssl<3.0.17-1"
		return s, invalid(message, given)
	}
	s.name = strings.ToLower(s.name) // as dpkg stores it
	return s, nil
}

func (s packageSearch) accepts(version string) bool {
	order := apt.CompareVersions(version, s.version)
	switch {
	case order < 0:
		return s.earlier
	case order > 0:
		return s.later
	}
	return s.same
}
