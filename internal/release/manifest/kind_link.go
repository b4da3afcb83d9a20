package manifest

// Link is the kind that keeps a symbolic link.
const Link = "link"

// LinkSpec holds the fields of a link surface.
type LinkSpec struct {
	// Target is written into the link as it stands, and need not exist.
	Target string `yaml:"target"`
}

var linkKind = Kind{
	Name:  Link,
	Out:   OutFile,
	Spec:  func() any { return &LinkSpec{} },
	Wants: func(s *Surface) []Want { return []Want{{Driver: Link, Target: s.Out}} },
	check: func(_ *checker, at place, s *Surface) {
		if target := s.Spec.(*LinkSpec).Target; need(at, s, "target", target) {
			plainPath(at, "target", target)
		}
		refuseSystemDir(at, s, "made a link")
	},
}
