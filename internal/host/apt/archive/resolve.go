package archive

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release/debname"
)

// ErrUnresolved says that apt ran, and found no way to do what was asked.
var ErrUnresolved = errors.New("apt cannot do it")

// Request is what to ask of apt.
type Request struct {
	// Install holds NAME, NAME:ARCH, either with =VERSION after it, or the path of a file that ends in .deb.
	Install []string
	// Remove holds names that must not be installed.
	Remove []string
	// Status is a dpkg status file to start from. Without one, nothing is installed.
	Status string
}

// Resolve returns the packages that apt would fetch for a request. Recommended packages are left out.
func (a *Apt) Resolve(ctx context.Context, r Request) ([]Package, error) {
	args, err := a.arguments(r)
	if err != nil {
		return nil, err
	}
	flags := []string{"-q", "--simulate", "--allow-downgrades", "--allow-remove-essential"}
	if r.Status != "" {
		status, err := filepath.Abs(r.Status)
		if err != nil {
			return nil, err
		}
		flags = append(flags, "-o", "Dir::State::status="+status)
	}
	plan, err := Simulate(ctx, args, func(args []string) proc.Command {
		return a.command(slices.Concat([]string{"apt-get"}, flags, []string{"install", "--"}, args)...)
	})
	if err != nil {
		return nil, err
	}
	var packages []Package
	for _, step := range plan {
		if step.Version == "" || step.Local {
			continue
		}
		p, found := a.find(step.Name, step.Version)
		if !found || p.SHA256 == "" {
			return nil, fmt.Errorf("no source gives the SHA-256 of %s %s", step.Name, step.Version)
		}
		packages = append(packages, p)
	}
	return packages, nil
}

// arguments spells a request for apt-get install. With an architecture at its end,
// a last "+" or "-" of a name cannot be taken for an order to install or remove.
func (a *Apt) arguments(r Request) (args []string, err error) {
	qualified := func(name string) string {
		if strings.Contains(name, ":") {
			return name
		}
		return name + ":" + a.config.Arch
	}
	for _, text := range r.Install {
		name, version, pinned := strings.Cut(text, "=")
		arg := qualified(name)
		if strings.HasSuffix(text, ".deb") {
			if arg, err = filepath.Abs(text); err != nil {
				return nil, err
			}
		} else if p, found := a.find(name, version); found {
			arg += "=" + p.Version
		} else if pinned {
			return nil, fmt.Errorf("%w: no source has %s", ErrUnresolved, text)
		}
		args = append(args, arg)
	}
	for _, name := range r.Remove {
		if len(a.Versions(name)) > 0 {
			args = append(args, qualified(name)+"-")
		}
	}
	return args, nil
}

// Step is one line of the plan that apt-get --simulate prints.
type Step struct {
	// Name has ":ARCH" at its end for a foreign architecture. Version is empty for a removal.
	Name, Version, Arch string
	// Local says that the package comes from a .deb on apt's command line.
	Local bool
}

// Simulate returns the plan of the apt-get --simulate that command makes of some arguments. It tries again for as
// long as apt's failure names further exact versions to give it. If that does not help, it returns the first failure.
func Simulate(ctx context.Context, args []string, command func(args []string) proc.Command) ([]Step, error) {
	plan, first := SimulateOnce(ctx, command(args))
	err := first
	for err != nil {
		pins := pinsFor(err, args)
		if len(pins) == 0 {
			return nil, first
		}
		args = slices.Concat(args, pins)
		plan, err = SimulateOnce(ctx, command(args))
	}
	return plan, nil
}

// SimulateOnce runs an apt-get --simulate, and returns its plan.
func SimulateOnce(ctx context.Context, cmd proc.Command) ([]Step, error) {
	out, err := cmd.Output(ctx)
	if failure, ok := errors.AsType[*proc.Error](err); ok && proc.ExitCode(err) == 100 {
		_, unmet, _ := strings.Cut(string(out), "have unmet dependencies:")
		return nil, fmt.Errorf("%w: %.2000s", ErrUnresolved, report.OneLine(unmet+" "+failure.Output))
	}
	if err != nil {
		return nil, fmt.Errorf("apt-get: %w", err)
	}
	return ParsePlan(string(out))
}

// ParsePlan reads lines such as these:
//
//	Inst nginx [1.22.0-1] (1.22.1-9 Debian:12.5/stable [amd64]) [nginx-light:amd64 ]
//	Remv telnet [0.17]
func ParsePlan(out string) (plan []Step, err error) {
	for line := range strings.Lines(out) {
		words := strings.Fields(line)
		if len(words) < 2 || !slices.Contains([]string{"Inst", "Remv", "Purg"}, words[0]) {
			continue
		}
		step := Step{Name: words[1]}
		if words[0] == "Inst" {
			_, inner, _ := strings.Cut(line, " (")
			inner, _, closed := strings.Cut(inner, "])")
			version, _, _ := strings.Cut(inner, " ")
			step.Version = debname.PlainVersion(version)
			step.Arch = inner[strings.LastIndexByte(inner, '[')+1:]
			step.Local = strings.Contains(inner, " local-deb")
			if !closed || strings.ContainsAny(step.Name+step.Version+step.Arch, "/ ") {
				return nil, fmt.Errorf("cannot read this line of apt's plan: %q", line)
			}
		}
		plan = append(plan, step)
	}
	return plan, nil
}

// pinsFor returns the exact versions that apt missed, and has not been given. For
// a dependency, apt considers only the newest version, which an older package may not accept:
//
//	sqlite3 : Depends: libsqlite3-0 (= 3.40.1-2) but 3.40.1-3 is to be installed
func pinsFor(err error, args []string) (pins []string) {
	if !errors.Is(err, ErrUnresolved) {
		return nil
	}
	words := strings.Fields(err.Error())
	for i := 0; i+4 < len(words); i++ {
		capped := words[i+2] == "(=" || words[i+2] == "(<="
		if !strings.HasSuffix(words[i], "Depends:") || !capped || words[i+4] != "but" {
			continue
		}
		base, _, _ := strings.Cut(words[i+1], ":")
		given := func(arg string) bool {
			end := strings.IndexAny(arg, ":=")
			return end > 0 && arg[:end] == base
		}
		pin := words[i+1] + "=" + strings.TrimSuffix(words[i+3], ")")
		if _, err := debname.Parse(pin); err == nil && !slices.ContainsFunc(slices.Concat(args, pins), given) {
			pins = append(pins, pin)
		}
	}
	return pins
}
