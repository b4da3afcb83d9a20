package adopt

import (
	"fmt"
	"os/user"
	"strconv"
	"strings"

	"holdfast/internal/release/manifest"
)

const head = `# Check it with:    holdfast lint .
# See its changes:  holdfast plan --from .
# Put it in charge: holdfast deliver . --version 1 --wait
manifest_version: 1
release_tag: "@RELEASE_TAG@"

# What every surface has. To reload a service when its files change, write
# notify: [nginx] here, and take the # from that action below.
x-common: &common
  notify: []

actions:
  # nginx: {verify: nginx -t, reload_unit: nginx.service}

# A change that makes one of these fail is undone.
health:
  checks:
    # - {id: web, http: "http://127.0.0.1/"}

# What {{NAME}} gives in a template, unless the host sets NAME.
values:
  # LISTEN_PORT: {default: "8080"}

surfaces:
`

const sampleSurface = `  # - id: motd
  #   <<: *common
  #   kind: render_from_state
  #   template: motd.tpl
  #   out: /etc/motd
`

// manifest is written as text, since it is for a person to edit. Go's quoted
// strings are YAML's too, for the names that visit lets through.
func (a *adoption) manifest() []byte {
	text := []byte(head)
	if len(a.files) == 0 {
		return append(text, sampleSurface...)
	}
	for i, f := range a.files {
		if i > 0 {
			text = append(text, '\n')
		}
		text = fmt.Appendf(text, "  - id: %s\n    <<: *common\n", scalar(f.out[1:]))
		field := func(name, value string) { text = fmt.Appendf(text, "    %s: %s\n", name, scalar(value)) }
		switch {
		case f.target != "":
			field("kind", manifest.Link)
			field("out", f.out)
			field("target", f.target)
			continue
		case f.isDir:
			field("kind", manifest.Directory)
		case f.synced:
			field("kind", manifest.SyncVerified)
			field("source", f.name())
		default:
			field("kind", manifest.RenderFromState)
			field("template", f.name())
		}
		field("out", f.out)
		text = fmt.Appendf(text, "    mode: \"%04o\"\n", f.stat.Mode&0o7777)
		owner, group := a.accounts(f)
		field("owner", owner)
		field("group", group)
	}
	return text
}

// accounts prefers names, which mean the same on the next host. Under a root
// this machine's names are not the host's.
func (a *adoption) accounts(f *file) (owner, group string) {
	owner = strconv.Itoa(int(f.stat.Uid))
	group = strconv.Itoa(int(f.stat.Gid))
	if a.host.Rooted() {
		return owner, group
	}
	if u, err := user.LookupId(owner); err == nil {
		owner = u.Username
	}
	if g, err := user.LookupGroupId(group); err == nil {
		group = g.Name
	}
	return owner, group
}

func scalar(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-"
	if strings.Trim(text, plain) == "" && text[0] != '-' && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(text)
}
