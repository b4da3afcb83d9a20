package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/durable"
	"holdfast/internal/report"
)

// composeTimeout leaves room for a pull, or for a long stop_grace_period.
const composeTimeout = 10 * time.Minute

// service is one compose service as it ran before a change. Compose labels each
// container with how its project was started.
type service struct {
	Name     string   `json:"name"`
	Project  string   `json:"project,omitempty"`
	Dir      string   `json:"dir"`
	Files    []string `json:"files"`
	EnvFiles []string `json:"env_files,omitempty"`
	V1       bool     `json:"v1,omitempty"`
	// Count is how many containers it had, and Declared how many its files asked for.
	Count    int  `json:"count"`
	Declared int  `json:"declared"`
	Stopped  bool `json:"stopped,omitempty"`
}

// declaration is what the compose files say of one service.
type declaration struct {
	Image      string
	Build      any
	PullPolicy string `yaml:"pull_policy"`
	Profiles   []string
	Scale      *int
	Deploy     struct{ Replicas *int }
}

func (d declaration) scale() int { return *cmp.Or(d.Scale, d.Deploy.Replicas, new(1)) }

// files returns the project's compose files and env files.
func (c *container) files() (files, envFiles []string) {
	find := func(label string) (found []string) {
		for name := range strings.SplitSeq(c.label(label), ",") {
			// Compose v1 keeps a name as it was typed, and not the directory that it was typed in.
			dir := c.label("project.working_dir")
			places := []string{name}
			if !filepath.IsAbs(name) {
				first, _, _ := strings.Cut(c.label("project.config_files"), ",")
				places = []string{filepath.Join(strings.TrimSuffix(dir, "/"+filepath.Dir(first)), name), filepath.Join(dir, name), filepath.Join(dir, filepath.Base(name))}
			}
			if i := slices.IndexFunc(places, exists); name != "" && i >= 0 {
				found = append(found, places[i])
			} else if filepath.IsAbs(name) {
				found = append(found, name)
			}
		}
		return found
	}
	return find("project.config_files"), find("project.environment_file")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func indexOfFile(files []string, file string) int {
	return slices.IndexFunc(files, func(f string) bool { return f == file || durable.SameFile(f, file) })
}

// servicesOf returns what an action must recreate: its service in each project
// that runs its file, and then the services that share a namespace with it. It
// returns nothing if no project runs the file.
func (s *System) servicesOf(ctx context.Context, a Action, all []*container) (services []service) {
	var members []*container
	add := func(like *container, name string) {
		v := service{Name: name, Project: like.label("project"), Dir: like.label("project.working_dir"), V1: strings.HasPrefix(like.label("version"), "1.")}
		if slices.ContainsFunc(services, func(o service) bool { return o.Project == v.Project && o.Name == name }) {
			return
		}
		v.Files, v.EnvFiles = like.files()
		own := v.among(all)
		members, v.Count = append(members, own...), len(own)
		declared, _ := s.declarations(ctx, v, nil)
		// One that the files lack was stopped when a release dropped it, and starts when one brings it back.
		if d, ok := declared[name]; ok {
			v.Declared, v.Stopped = d.scale(), len(own) > 0 && !slices.ContainsFunc(own, func(c *container) bool { return !c.stopped() })
		}
		services = append(services, v)
	}
	var users []*container
	for _, c := range all {
		if files, _ := c.files(); indexOfFile(files, a.File) >= 0 {
			users = append(users, c)
		}
	}
	for _, c := range users {
		if c.label("service") == a.Name {
			add(c, a.Name)
		}
	}
	if len(services) == 0 && len(users) > 0 {
		add(users[0], a.Name)
	}
	for i := 0; i < len(members); i++ {
		for _, c := range all {
			if !c.shares(members[i]) {
				continue
			}
			if c.label("service") != "" {
				add(c, c.label("service"))
			} else {
				s.Note(report.Warnf("container-cut-off", "the container %s shares a namespace with %s, which is recreated, and Compose does not manage it", c.Name, members[i].Name).Then("create it again"))
			}
		}
	}
	return services
}

func (v service) among(all []*container) []*container {
	return slices.DeleteFunc(slices.Clone(all), func(c *container) bool { return c.label("project") != v.Project || c.label("service") != v.Name })
}

// unstarted returns the service as `docker compose up` in the file's directory would start it.
func unstarted(a Action) []service {
	v := service{Name: a.Name, Dir: filepath.Dir(a.File), Files: []string{a.File}}
	if stem := strings.TrimSuffix(a.File, filepath.Ext(a.File)); slices.Contains([]string{"compose", "docker-compose"}, filepath.Base(stem)) {
		v.Files = append(v.Files, stem+".override.yml", stem+".override.yaml")
	}
	return []service{v}
}

// compose runs Compose on the service's project. staged maps a path to the file to read in its place.
func (s *System) compose(ctx context.Context, v service, staged map[string]string, timeout time.Duration, args ...string) ([]byte, error) {
	if s.composers == nil {
		if _, err := s.docker(ctx, 0, "docker", "compose", "version"); err == nil {
			s.composers = append(s.composers, []string{"docker", "compose"})
		}
		if path, err := exec.LookPath("docker-compose"); err == nil {
			s.composers = append(s.composers, []string{path})
		}
	}
	if len(s.composers) == 0 {
		return nil, errNoCompose
	}
	program := s.composers[0]
	if v.V1 { // the two name containers differently
		program = s.composers[len(s.composers)-1]
	}
	line := append(slices.Clone(program), "--project-directory="+v.Dir)
	if v.Project != "" {
		line = append(line, "--project-name="+v.Project)
	}
	paths := slices.Sorted(maps.Keys(staged))
	pass := func(flag string, files []string) {
		for _, file := range files {
			if i := indexOfFile(paths, file); i >= 0 {
				file = staged[paths[i]]
			}
			if exists(file) {
				line = append(line, flag+file)
			}
		}
	}
	if pass("--file=", v.Files); !strings.HasPrefix(line[len(line)-1], "--file=") {
		return nil, fmt.Errorf("%s: %w", strings.Join(v.Files, ", "), fs.ErrNotExist)
	}
	if env := filepath.Join(v.Dir, ".env"); len(v.EnvFiles) == 0 && indexOfFile(paths, env) >= 0 {
		v.EnvFiles = []string{env}
	}
	pass("--env-file=", v.EnvFiles)
	return s.docker(ctx, cmp.Or(timeout, composeTimeout), append(line, args...)...)
}

var errNoCompose = errors.New("neither docker compose nor docker-compose is installed")

func (s *System) declarations(ctx context.Context, v service, staged map[string]string) (map[string]declaration, error) {
	out, err := s.compose(ctx, v, staged, 0, "--profile=*", "config")
	if err != nil {
		return nil, err
	}
	var config struct{ Services map[string]declaration }
	if yaml.Unmarshal(out, &config) != nil { // its error may quote a secret
		return nil, report.BlameHost(errors.New("cannot read the output of Compose's config command"))
	}
	return config.Services, nil
}

// PullImages fetches the images that the actions will need and the host lacks.
// staged maps each path that is about to change to its new file. A failure is the host's.
func (s *System) PullImages(ctx context.Context, actions []Action, before map[string]UnitState, staged map[string]string) error {
	for _, a := range actions {
		if a.Op != OpCompose || a.Dir != "" || !s.Live() {
			continue
		}
		services := before[wholeHost].Services[a.Name]
		if len(services) == 0 {
			services = unstarted(a)
		}
		up := regexp.MustCompile(`compose.* up\b`)
		whole := slices.ContainsFunc(actions, func(a Action) bool { return a.Op == OpRun && up.MatchString(a.Command) })
		for _, v := range services {
			// Files that Compose cannot read yet are judged by the action, once they are all in place.
			declared, _ := s.declarations(ctx, v, staged)
			for _, name := range slices.Sorted(maps.Keys(declared)) {
				if d := declared[name]; name == v.Name || whole && len(d.Profiles) == 0 {
					if err := s.pull(ctx, v, staged, name, d); err != nil {
						return err
					}
				}
			}
		}
	}
	return ctx.Err()
}

func (s *System) pull(ctx context.Context, v service, staged map[string]string, name string, d declaration) error {
	if d.Image == "" || d.Build != nil || d.PullPolicy == "never" {
		return nil
	}
	_, err := s.docker(ctx, 0, "docker", "image", "inspect", "--format={{.Id}}", "--", d.Image)
	if err != nil || d.PullPolicy == "always" && !s.Undoing {
		_, err = s.compose(ctx, v, staged, 0, "pull", "--quiet", "--", name)
	}
	if err != nil {
		return report.BlameHost(fmt.Errorf("cannot pull the image %s: %w", s.Hider.Hide(d.Image), err))
	}
	return nil
}

// recreate replaces one service's containers, and those that share their namespaces.
func (s *System) recreate(ctx context.Context, a Action, before map[string]UnitState) error {
	services, surveyed := before[wholeHost].Services[a.Name]
	if len(services) == 0 { // an earlier action may have started the project since
		all, err := s.containers(ctx)
		if err != nil {
			return err
		}
		services = s.servicesOf(ctx, a, all)
		for i := range services {
			if surveyed {
				services[i].Count, services[i].Stopped = 0, false
			}
		}
	}
	if len(services) == 0 {
		services = unstarted(a)
	}
	for _, v := range services {
		if v.Name != a.Name && !s.Undoing {
			s.Note(report.Infof("container-follows", "the service %s shares a namespace with %s, so it is recreated too", v.Name, a.Name))
		}
		if err := s.recreateService(ctx, a, v); err != nil {
			return err
		}
	}
	return nil
}

func (s *System) recreateService(ctx context.Context, a Action, v service) error {
	declared, err := s.declarations(ctx, v, nil)
	d, listed := declared[v.Name]
	gone := err == nil && !listed || errors.Is(err, fs.ErrNotExist)
	switch {
	case s.Undoing && v.Count == 0: // the change that is being undone made it
		return s.endContainers(ctx, v, "rm", "--force")
	case gone && (s.Undoing || a.Dir != "" || v.Name != a.Name): // not removed, which would lose its anonymous volumes
		return s.endContainers(ctx, v, "stop")
	case errors.Is(err, errNoCompose):
		return err
	case err != nil:
		return report.BlameRelease(err)
	}
	if err := s.pull(ctx, v, nil, v.Name, d); err != nil {
		return err
	}
	args := []string{"up", "--no-deps", "--detach", "--force-recreate"}
	if v.Stopped {
		args[2] = "--no-start"
	}
	if a.Dir != "" { // only an earlier release asks, to stop what is gone or, in an undo, to start it again
		args[3] = "--no-recreate"
	}
	// The scale that it ran at stays, unless this change is to the scale itself.
	if v.Count > 0 && d.scale() == v.Declared {
		args = append(args, fmt.Sprintf("--scale=%s=%d", v.Name, v.Count))
	}
	_, err = s.compose(ctx, v, nil, a.Timeout, append(args, "--", v.Name)...)
	return report.BlameRelease(err)
}

func (s *System) endContainers(ctx context.Context, v service, how ...string) error {
	all, err := s.containers(ctx)
	for _, c := range v.among(all) {
		_, failure := s.docker(ctx, composeTimeout, slices.Concat([]string{"docker"}, how, []string{c.ID})...)
		err = cmp.Or(err, failure)
	}
	return err
}
