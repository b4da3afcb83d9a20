package manifest

import "strings"

// Absent is the kind that keeps a path empty.
const Absent = "absent"

// AbsentSpec holds the fields of an absent surface.
type AbsentSpec struct {
	// Recursive allows the removal of a directory that has content.
	Recursive bool `yaml:"recursive"`
}

var absentKind = Kind{
	Name:  Absent,
	Out:   OutFile,
	Spec:  func() any { return &AbsentSpec{} },
	Wants: func(s *Surface) []Want { return []Want{{Driver: Absent, Target: s.Out}} },
	check: func(_ *checker, at place, s *Surface) {
		// A directory is often written with a slash at its end.
		if len(s.Out) > 1 {
			s.Out = strings.TrimRight(s.Out, "/")
		}
		refuseSystemDir(at, s, "removed")
	},
}
