package apt

// WasDeclared returns the names of the packages that a surface of the release in place has asked for.
func (r *Release) WasDeclared(id string) (names []string) {
	for _, want := range r.was.Declared[id] {
		name, _ := nameIn(want)
		names = append(names, name)
	}
	return names
}
