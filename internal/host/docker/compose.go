package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// Timeout leaves room for a pull, or for a long stop_grace_period.
const Timeout = 10 * time.Minute

// Service is one compose service as it ran before a change. Compose labels each
// container with how its project was started.
type Service struct {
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

// Declaration is what the compose files say of one service.
type Declaration struct {
	Image      string
	Build      any
	PullPolicy string `yaml:"pull_policy"`
	Profiles   []string
	Scale      *int
	Deploy     struct{ Replicas *int }
}

// Copies returns how many containers the files ask for.
func (d Declaration) Copies() int {
	if d.Scale != nil {
		return *d.Scale
	}
	if d.Deploy.Replicas != nil {
		return *d.Deploy.Replicas
	}
	return 1
}

// ServicesOf returns the wanted service in each project
// that runs the file, and then the services that share a namespace with it. It
// returns nothing if no project runs the file.
func (cl *Client) ServicesOf(ctx context.Context, file, wanted string, all []*Container) (services []Service) {
	var members []*Container
	add := func(like *Container, name string) {
		project := like.Label("project")
		if slices.ContainsFunc(services, func(o Service) bool { return o.Project == project && o.Name == name }) {
			return
		}
		v, own := cl.describe(ctx, like, name, all)
		members = append(members, own...)
		services = append(services, v)
	}
	var users []*Container
	for _, c := range all {
		if c.RunsFile(file) {
			users = append(users, c)
		}
	}
	for _, c := range users {
		if c.Label("service") == wanted {
			add(c, wanted)
		}
	}
	if len(services) == 0 && len(users) > 0 {
		add(users[0], wanted)
	}
	for i := 0; i < len(members); i++ {
		for _, c := range all {
			if !c.shares(members[i]) {
				continue
			}
			if c.Label("service") != "" {
				add(c, c.Label("service"))
			} else {
				const cutOff = "the container %s shares a namespace with %s, which is recreated, " +
					"and Compose does not manage it"
				cl.Note(report.Warnf("container-cut-off", cutOff, c.Name, members[i].Name).Then("create it again"))
			}
		}
	}
	return services
}

// describe returns the named service of the project that like belongs to, and the service's containers.
func (cl *Client) describe(
	ctx context.Context, like *Container, name string, all []*Container,
) (Service, []*Container) {
	v := Service{
		Name:    name,
		Project: like.Label("project"),
		Dir:     like.Label("project.working_dir"),
		V1:      strings.HasPrefix(like.Label("version"), "1."),
	}
	v.Files, v.EnvFiles = like.files()
	own := v.Among(all)
	v.Count = len(own)
	declared, _ := cl.Declarations(ctx, v, nil)
	// One that the files lack was stopped when a release dropped it, and starts when one brings it back.
	if d, ok := declared[name]; ok {
		v.Declared = d.Copies()
		v.Stopped = len(own) > 0 && !slices.ContainsFunc(own, func(c *Container) bool { return !c.Stopped() })
	}
	return v, own
}

// Among returns the service's containers.
func (v Service) Among(all []*Container) []*Container {
	return slices.DeleteFunc(slices.Clone(all), func(c *Container) bool {
		return c.Label("project") != v.Project || c.Label("service") != v.Name
	})
}

// OrUnstarted returns the services or, if there are none, the wanted one as
// `docker compose up` in the file's directory would start it.
func OrUnstarted(services []Service, file, wanted string) []Service {
	if len(services) > 0 {
		return services
	}
	v := Service{Name: wanted, Dir: filepath.Dir(file), Files: []string{file}}
	stem := strings.TrimSuffix(file, filepath.Ext(file))
	if name := filepath.Base(stem); name == "compose" || name == "docker-compose" {
		v.Files = append(v.Files, stem+".override.yml", stem+".override.yaml")
	}
	return []Service{v}
}

// Compose runs Compose on the service's project. staged maps a path to the file to read in its place.
func (cl *Client) Compose(
	ctx context.Context, v Service, staged map[string]string, timeout time.Duration, args ...string,
) ([]byte, error) {
	if cl.composers == nil {
		if _, err := cl.Run(ctx, 0, "docker", "compose", "version"); err == nil {
			cl.composers = append(cl.composers, []string{"docker", "compose"})
		}
		if path, err := exec.LookPath("docker-compose"); err == nil {
			cl.composers = append(cl.composers, []string{path})
		}
	}
	if len(cl.composers) == 0 {
		return nil, ErrNoCompose
	}
	program := cl.composers[0]
	if v.V1 { // the two name containers differently
		program = cl.composers[len(cl.composers)-1]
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
			if durable.Exists(file) {
				line = append(line, flag+file)
			}
		}
	}
	pass("--file=", v.Files)
	if !strings.HasPrefix(line[len(line)-1], "--file=") {
		return nil, fmt.Errorf("%s: %w", strings.Join(v.Files, ", "), fs.ErrNotExist)
	}
	if env := filepath.Join(v.Dir, ".env"); len(v.EnvFiles) == 0 && indexOfFile(paths, env) >= 0 {
		v.EnvFiles = []string{env}
	}
	pass("--env-file=", v.EnvFiles)
	return cl.Run(ctx, cmp.Or(timeout, Timeout), append(line, args...)...)
}

// ErrNoCompose is a fault of the host.
var ErrNoCompose = errors.New("neither docker compose nor docker-compose is installed")

// Declarations returns what the files of a project say of each of its services.
func (cl *Client) Declarations(
	ctx context.Context, v Service, staged map[string]string,
) (map[string]Declaration, error) {
	out, err := cl.Compose(ctx, v, staged, 0, "--profile=*", "config")
	if err != nil {
		return nil, err
	}
	var config struct{ Services map[string]Declaration }
	if yaml.Unmarshal(out, &config) != nil { // its error may quote a secret
		return nil, report.BlameHost(errors.New("cannot read the output of Compose's config command"))
	}
	return config.Services, nil
}

// Pull fetches a service's image if the host lacks it or, with anew, if its pull_policy says always.
func (cl *Client) Pull(
	ctx context.Context, v Service, staged map[string]string, name string, d Declaration, anew bool,
) error {
	if d.Image == "" || d.Build != nil || d.PullPolicy == "never" || cl.Kept[KeptKey(d.Image)] != "" {
		return nil
	}
	_, err := cl.Run(ctx, 0, "docker", "image", "inspect", "--format={{.Id}}", "--", d.Image)
	if err != nil || (d.PullPolicy == "always" && anew && !cl.GoingBack) {
		_, err = cl.Compose(ctx, v, staged, 0, "pull", "--quiet", "--", name)
	}
	if err != nil {
		return report.BlameHost(fmt.Errorf("cannot pull the image %s: %w", cl.Hide(d.Image), err))
	}
	return nil
}

// End runs a command of docker, such as stop, on each container of a service.
func (cl *Client) End(ctx context.Context, v Service, how ...string) error {
	all, err := cl.Containers(ctx)
	for _, c := range v.Among(all) {
		_, failure := cl.Run(ctx, Timeout, slices.Concat([]string{"docker"}, how, []string{c.ID})...)
		err = cmp.Or(err, failure)
	}
	return err
}
