package manifest

import "slices"

// Image is the kind that gives Docker the images in an archive of the release.
const Image = "image"

// ImageSpec holds the fields of an image surface.
type ImageSpec struct {
	// Archive is a clean path in the release.
	Archive string `yaml:"archive"`
}

// Archive returns the archive of an image surface. It is empty for any other kind.
func (s *Surface) Archive() string { return specOf[ImageSpec](s).Archive }

// ShipsImages reports whether a file of the release is the archive of an image surface.
func (m *Manifest) ShipsImages(name string) bool {
	return slices.ContainsFunc(m.Surfaces, func(s *Surface) bool { return s.Kind == Image && s.Archive() == name })
}

// Its targets are the tags in the archive.
var imageKind = Kind{
	Name: Image,
	Spec: func() any { return &ImageSpec{} },
	check: func(_ *checker, at place, s *Surface) {
		spec := s.Spec.(*ImageSpec)
		if need(at, s, "archive", spec.Archive) {
			spec.Archive = releasePath(at, "archive", spec.Archive)
		}
	},
}
