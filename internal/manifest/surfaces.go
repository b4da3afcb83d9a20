package manifest

import (
	"path"
	"slices"
	"strings"

	"holdfast/internal/yamlfile"
)

func (c *checker) surfaces(list place) {
	place := func(i int) place {
		at := list.Index(i).About(c.Surfaces[i].ID)
		if !c.Surfaces[i].IsWired() {
			return at.Lenient()
		}
		return at
	}
	files := make(map[string]*Surface, len(c.Surfaces))
	// Wired surfaces go first, so that a clash with an unwired one is the latter's fault.
	for _, wired := range []bool{true, false} {
		for i, s := range c.Surfaces {
			if s.IsWired() != wired {
				continue
			}
			if c.surface(place(i), s); s.Out != "" && !s.IsDirectory() && files[s.Out] == nil {
				files[s.Out] = s
			}
		}
	}
	for i, s := range c.Surfaces {
		c.nesting(place(i), s, files)
	}
}

func (c *checker) surface(at place, s *Surface) {
	if checkID(at, s.ID) {
		c.claim(at, "id", "id", s.ID, nil)
	}
	checkWhen(at, s.When)
	c.forms(at, &s.Forms)
	if s.Gate && s.FailSoft {
		at.Key("fail_soft").Lenient().Errorf("a gate fails closed, so fail_soft has no effect on it")
	}
	for i, name := range s.Notify {
		if _, ok := c.Actions[name]; !ok {
			next := "define it under actions"
			if len(c.actionNames) > 0 {
				next = yamlfile.Suggest(name, c.actionNames)
			}
			at.Key("notify").Index(i).Errorf("no action is named %q\n%s", name, next)
		}
	}
	if s.Template != "" {
		if s.Template = releasePath(at, "template", s.Template); strings.HasSuffix(s.Template, "/") {
			at.Key("template").Errorf("template must be a file\na directory is kept by sync_verified")
		}
	}
	switch s.Kind {
	case RenderFromState:
		c.rendered(at, s)
	case PersistRendered:
		persisted(at, s)
	case SyncVerified:
		synced(at, s)
	case NetworkApply:
		c.network(at, s)
	default:
		kinds := []string{RenderFromState, PersistRendered, SyncVerified, NetworkApply}
		if s.Kind == "" {
			at.Key("kind").Errorf("kind is missing\n%s", yamlfile.Suggest("", kinds))
		} else {
			at.Key("kind").Errorf("unknown kind %q\n%s", s.Kind, yamlfile.Suggest(s.Kind, kinds))
		}
		return
	}
	applicable(at, s)
	if s.Kind != NetworkApply && need(at, s, "out", s.Out) {
		c.out(at, s)
	}
}

// applicable refuses the fields that would have no effect on this surface.
func applicable(at place, s *Surface) {
	only := func(applies bool, field string, set bool) {
		if set && !applies {
			at.Key(field).Errorf("%s does not apply to %s", field, s.Kind)
		}
	}
	file, sync := s.Kind != NetworkApply, s.Kind == SyncVerified
	only(file, "out", s.Out != "")
	only(file, "mode", s.Mode != nil)
	only(file, "owner", s.Owner != "")
	only(file, "group", s.Group != "")
	only(file, "in_place", s.InPlace)
	only(!file, "applier", s.Applier != "")
	only(!file, "scope", s.Scope != "")
	only(!sync, "template", s.Template != "")
	only(!sync, "renderer", s.Renderer != "")
	only(!sync, "placeholder_completeness", s.Completeness != nil)
	only(sync, "source", s.Source != "")
	only(sync, "checksum_source", s.ChecksumSource != "")
	only(sync, "accept", s.Accept != nil)
	only(sync, "writable_copy", s.WritableCopy)
	only(s.Kind == RenderFromState, "sha_key", s.SHAKey != "")
	only(s.Kind == PersistRendered, "images", s.Images != nil)
	only(s.Kind == PersistRendered, "patch_only", s.PatchOnly != nil)
	if !sync && s.Kind != RenderFromState && s.Template == "" && (s.Renderer != "" || s.Completeness != nil) {
		at.Key("template").Errorf("renderer and placeholder_completeness need a template")
	}
}

func need(at place, s *Surface, field, value string) bool {
	if value == "" {
		at.Key(field).Errorf("%s needs %s", s.Kind, field)
	}
	return value != ""
}

func (c *checker) out(at place, s *Surface) {
	s.Out = hostPath(at, "out", s.Out)
	out := path.Clean(s.Out)
	switch {
	case s.IsDirectory() && s.Kind != SyncVerified:
		at.Key("out").Errorf("out ends in a slash, but %s writes one file", s.Kind)
	case IsReserved(out):
		at.Key("out").Errorf("out %s is inside holdfast's own files\nof those, a release may manage only /etc/holdfast/keys/ and /etc/holdfast/config.yaml", out)
	case c.IsUnmanaged(out):
		at.Key("out").Errorf("out %s is listed as unmanaged", out)
	}
	c.claim(at, "out", "out", out, s.When)
	account := func(field, name string) {
		if name != "" && (strings.ContainsAny(name, ":{\r\n") || name[0] == '-') {
			at.Key(field).Errorf("%s must be one name or number, and %q is not", field, name)
		}
	}
	account("owner", s.Owner)
	account("group", s.Group)
}

func (c *checker) rendered(at place, s *Surface) {
	need(at, s, "template", s.Template)
	if s.SHAKey == "" {
		return
	}
	checkKey(at.Key("sha_key"), s.SHAKey)
	if _, hasValue := c.Values[s.SHAKey]; hasValue || s.SHAKey == TagKey {
		at.Key("sha_key").Errorf("sha_key %q is a key that already has a value", s.SHAKey)
	}
	c.claim(at, "sha_key", "sha_key", s.SHAKey, s.When)
}

func persisted(at place, s *Surface) {
	if !s.Secret {
		at.Key("secret_surface").Errorf("%s needs secret_surface: true", s.Kind)
	}
	if slices.ContainsFunc(s.PatchOnly, func(what string) bool { return what != "image_tags" }) {
		at.Key("patch_only").Errorf("patch_only takes only image_tags")
	}
	for repository, entry := range at.Key("images").Entries() {
		if tag := s.Images[repository]; repository == "" || strings.ContainsAny(path.Base(repository), ":@") || strings.Contains(repository, "{{") {
			entry.Errorf("%q must be a repository, with no tag, digest or placeholder", repository)
		} else if !strings.Contains(tag, "{{") && !ValidImageTag(tag) {
			entry.Errorf("%q is not a valid image tag", tag)
		}
	}
}

// ValidImageTag reports whether a registry would accept tag.
func ValidImageTag(tag string) bool {
	return madeOf(tag, "_.-") && tag[0] != '.' && tag[0] != '-' && len(tag) <= 128
}

func synced(at place, s *Surface) {
	if need(at, s, "source", s.Source) && !IsURL(s.Source) {
		s.Source = releasePath(at, "source", s.Source)
		// One slash is enough to say that both are directories.
		if s.Out != "" && (s.IsDirectory() || strings.HasSuffix(s.Source, "/")) {
			s.Source, s.Out = clean(s.Source+"/"), s.Out+"/"
		}
	} else if s.Out != "" && strings.HasSuffix(s.Source, "/") {
		s.Out += "/"
	}
	if s.ChecksumSource == "" {
		at.Key("checksum_source").Errorf("%s needs checksum_source\nfor files of the release, that is SHA256SUMS, which delivery writes", s.Kind)
	} else if !IsURL(s.ChecksumSource) {
		s.ChecksumSource = path.Clean(releasePath(at, "checksum_source", s.ChecksumSource))
	}
	if len(s.Accept) > 0 && (!s.IsDirectory() || IsURL(s.Source)) {
		at.Key("accept").Errorf("accept applies only to a directory of the release\nend source and out with a slash")
	}
	for i, pattern := range s.Accept {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			at.Key("accept").Index(i).Errorf("%q is not a valid pattern", pattern)
		}
	}
}

func (c *checker) network(at place, s *Surface) {
	if !need(at, s, "applier", s.Applier) {
		return
	}
	if s.Applier != Nftables && s.Applier != Sysctl {
		if lower := strings.ToLower(s.Applier); lower == Nftables || lower == Sysctl || lower == "nft" {
			at.Key("applier").Errorf("applier %q would be run as a command\nthe built-in ones are nftables and sysctl", s.Applier)
		}
		if s.Template == "" && s.Validate != "" {
			at.Key("validate").Errorf("validate needs a template, to have something to judge")
		}
		return
	}
	need(at, s, "template", s.Template)
	if !need(at, s, "scope", s.Scope) {
		return
	}
	if s.Applier == Sysctl {
		if s.Scope = strings.TrimSuffix(s.Scope, "."); !madeOf(s.Scope, "._-/") {
			at.Key("scope").Errorf("scope must be a prefix of keys, such as net.ipv4")
		}
		return
	}
	words := strings.Fields(s.Scope)
	if len(words) != 2 || !slices.Contains([]string{"ip", "ip6", "inet", "arp", "bridge", "netdev"}, words[0]) ||
		!madeOf(words[1], "_.-") || strings.ContainsAny(words[1][:1], "0123456789.-") {
		at.Key("scope").Errorf("scope must be a family and a table, such as \"inet app\"")
		s.Scope = "" // so that lint does not hold the rules to it
		return
	}
	s.Scope = strings.Join(words, " ")
	c.claim(at, "scope", "table", s.Scope, s.When)
}
