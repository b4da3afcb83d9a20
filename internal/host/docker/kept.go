package docker

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/release/image"
)

// KeptKey returns the one spelling of a reference, under which Client.Kept has it.
func KeptKey(reference string) string {
	if _, digest, pinned := strings.Cut(reference, "@"); pinned {
		return "@" + digest
	}
	if strings.HasPrefix(reference, "sha256:") {
		return reference
	}
	return image.Familiar(reference)
}

// IsTag reports whether such a key is a name and a tag, which can move from one image to another.
func IsTag(key string) bool {
	return !strings.HasPrefix(key, "@") && !strings.HasPrefix(key, "sha256:")
}

// Recreated returns the containers of a service, and those that are recreated with it.
func Recreated(all []*Container, file, service string) []*Container {
	found := slices.DeleteFunc(slices.Clone(all), func(c *Container) bool {
		return c.Label("service") != service || !c.RunsFile(file)
	})
	for i := 0; i < len(found); i++ {
		for _, c := range all {
			if c.shares(found[i]) && c.Label("service") != "" && !slices.Contains(found, c) {
				found = append(found, c)
			}
		}
	}
	return found
}

// Up runs Compose's up. If the service's image is a kept one, Compose must not ask a registry for it.
// It would if pull_policy says always, or for a digest that Docker has forgotten, as it does when it loads an image.
func (cl *Client) Up(ctx context.Context, v Service, d Declaration, timeout time.Duration, args ...string) error {
	type override struct {
		Image      string `json:"image,omitempty"`
		PullPolicy string `json:"pull_policy,omitempty"`
	}
	var local override
	key := KeptKey(d.Image)
	if id := cl.Kept[key]; id != "" {
		if known, _ := Inspect(ctx, d.Image); known.ID != id {
			local.Image = id
		}
		if d.PullPolicy == "always" {
			local.PullPolicy = "never"
		}
	}
	if local != (override{}) {
		dir, remove, err := durable.Scratch()
		if err != nil {
			return err
		}
		defer remove()
		path := filepath.Join(dir, "kept-image.yaml")
		data, _ := json.Marshal(map[string]map[string]override{"services": {v.Name: local}}) // it holds only strings
		if err := durable.WriteFile(path, data, 0o600); err != nil {
			return err
		}
		v.Files = append(slices.Clone(v.Files), path)
	}
	_, err := cl.Compose(ctx, v, nil, timeout, append([]string{"up"}, args...)...)
	return err
}
