package lint

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release/image"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
)

// A composeText is what one surface makes of the manifest's compose_file, as far as lint can tell.
type composeText struct {
	surface *manifest.Surface
	text    string
	// varies says that a site or a host may get another text.
	varies bool
}

// compose holds the Compose file against the images that the release ships and the services that it recreates.
func (l *linter) compose() {
	if l.Manifest.ComposeFile == "" {
		return
	}
	var texts []composeText
	for _, s := range l.Manifest.Surfaces {
		if s.IsWired() && s.Out == l.Manifest.ComposeFile {
			texts = append(texts, l.composeTextOf(s))
		}
	}
	l.unshippedTags(texts)
	if len(texts) == 1 {
		l.unknownServices(texts[0])
	}
}

func (l *linter) composeTextOf(s *manifest.Surface) composeText {
	if rendered, ok := l.renderedCompose[s]; ok && s.Kind != manifest.PersistRendered {
		return rendered
	}
	// Any file that cannot be read has been reported.
	var text []byte
	switch s.Kind {
	case manifest.SyncVerified:
		text, _ = l.ReadFile(s.Synced().Source, render.SizeLimit)
	case manifest.RenderFromState:
		text, _ = l.templateText(s)
	}
	return composeText{surface: s, text: string(text)}
}

// images returns the references that the services have, and those that are only in a comment.
func (c composeText) images() (named, commented []string) {
	tags := c.surface.Persisted().Images
	for _, repository := range slices.Sorted(maps.Keys(tags)) {
		named = append(named, image.Familiar(repository+":"+tags[repository]))
	}
	imageKey := regexp.MustCompile(`(?:^|[\s{,#"'])image["']?[ \t]*:[ \t]*["']?((?:\{\{.*?\}\}|[^\s"',}])+)`)
	for line := range strings.Lines(c.text) {
		for _, at := range imageKey.FindAllStringSubmatchIndex(line, -1) {
			reference := image.Familiar(line[at[2]:at[3]])
			if strings.Contains(line[:at[2]], "#") {
				commented = append(commented, reference)
			} else {
				named = append(named, reference)
			}
		}
	}
	return named, commented
}

// unshippedTags finds a service that has a shipped repository with another tag. A host that still has
// that image would pass its trial on it, and any other would wait for a registry.
func (l *linter) unshippedTags(texts []composeText) {
	var mentioned []string
	for _, c := range texts {
		named, commented := c.images()
		mentioned = slices.Concat(mentioned, named, commented)
	}
	for _, c := range texts {
		named, _ := c.images()
		slices.Sort(named)
		for _, reference := range slices.Compact(named) {
			l.unshippedTag(c, reference, mentioned)
		}
	}
}

func (l *linter) unshippedTag(c composeText, reference string, mentioned []string) {
	if strings.ContainsAny(reference, "{$@") || slices.Contains(l.shippedTags, reference) {
		return
	}
	repository := reference[:strings.LastIndex(reference, ":")+1]
	var shipped []string
	for _, tag := range l.shippedTags {
		if rest, ok := strings.CutPrefix(tag, repository); ok && !strings.Contains(rest, "/") {
			shipped = append(shipped, tag)
		}
	}
	if len(shipped) == 0 {
		return
	}
	mayBeShipped := func(other string) bool {
		known := strings.IndexAny(other, "{$")
		if known < 0 {
			return slices.Contains(shipped, other)
		}
		return slices.ContainsFunc(shipped, func(tag string) bool { return strings.HasPrefix(tag, other[:known]) })
	}
	severity := report.Error
	if c.varies || slices.ContainsFunc(mentioned, mayBeShipped) {
		severity = report.Warning
	}
	const differs = "the Compose file names the image %s, but the release ships %s"
	const next = "correct the tag, or save that image into an archive of the release"
	err := l.errorAt(c.surface.Line, differs, report.OneLine(reference), strings.Join(shipped, " and "))
	l.add(c.surface, severity, "image-unshipped", report.Hint(err, next))
}

// unknownServices finds an action on a service that the Compose file lacks. It only warns, since
// a host may have a further file in the project.
func (l *linter) unknownServices(c composeText) {
	services := c.services()
	if len(services) == 0 || l.hasFurtherComposeFile() {
		return
	}
	check := func(s *manifest.Surface, line int, name string) {
		if name == "" || strings.Contains(name, "{{") || slices.Contains(services, name) {
			return
		}
		err := l.errorAt(line, "the Compose file has no service %q", name)
		l.add(s, report.Warning, "service-absent", report.Hint(err, "%s", yamlfile.Suggest(name, services)))
	}
	for _, s := range l.Manifest.Surfaces {
		if s.ForEach == "" {
			check(s, s.Line, s.ComposeService)
		}
	}
	for _, name := range l.Manifest.ActionOrder {
		action := l.Manifest.Actions[name]
		check(nil, action.Line, action.ComposeService)
	}
}

// services returns the names of the file's services, or nothing if the text does not show them all.
func (c composeText) services() []string {
	var file struct {
		Services map[string]yaml.Node
		Include  yaml.Node
	}
	if yaml.Unmarshal([]byte(c.text), &file) != nil || !file.Include.IsZero() || c.varies {
		return nil
	}
	names := slices.Sorted(maps.Keys(file.Services))
	if strings.Contains(strings.Join(names, " "), "{") {
		return nil
	}
	return names
}

// hasFurtherComposeFile reports whether the release puts other YAML beside the Compose file, such as an override.
func (l *linter) hasFurtherComposeFile() bool {
	file := l.Manifest.ComposeFile
	return slices.ContainsFunc(l.Manifest.Surfaces, func(s *manifest.Surface) bool {
		isYAML := path.Ext(s.Out) == ".yml" || path.Ext(s.Out) == ".yaml"
		return isYAML && s.Out != file && path.Dir(s.Out) == path.Dir(file)
	})
}

// noteCompose keeps what a Jinja template has rendered without any stand-in, if that is the Compose file.
func (l *linter) noteCompose(s *manifest.Surface, data []byte, varies bool) {
	if s.Out != l.Manifest.ComposeFile {
		return
	}
	text := string(data)
	if tag, ok := l.standIns.Lookup(manifest.TagKey); ok && tag.Text != "" {
		// The release gets its real tag when it is built.
		inImageTag := regexp.MustCompile(`:[\w.-]*` + regexp.QuoteMeta(tag.Text))
		text = inImageTag.ReplaceAllLiteralString(text, ":{{"+manifest.TagKey+"}}")
	}
	l.renderedCompose[s] = composeText{surface: s, text: text, varies: varies}
}
