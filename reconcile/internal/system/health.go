package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"holdfast/internal/proc"
	"holdfast/internal/report"
)

const (
	checkTimeout  = 5 * time.Second
	checkInterval = 50 * time.Millisecond
	// healthHold is how long checks must go on passing after an action. nginx
	// answers from its old configuration for a tenth of a second after a reload,
	// and a unit that dies at once is at first reported as started.
	healthHold = 300 * time.Millisecond
)

// Check is a health check with its placeholders filled in. One form is set.
type Check struct {
	ID      string        `json:"id"`
	HTTP    string        `json:"http,omitempty"`
	TCP     string        `json:"tcp,omitempty"`
	Unit    string        `json:"unit,omitempty"`
	Command string        `json:"command,omitempty"`
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	// Alive names a watched service, which may be stopped but must not have failed.
	Alive string `json:"-"`
}

// Alive returns a check for each unit that it has not failed.
func Alive(units []string) (checks []Check) {
	for _, unit := range units {
		checks = append(checks, Check{ID: aliveID(unit), Alive: unit})
	}
	return checks
}

func aliveID(unit string) string { return "of " + unit }

// Failing runs each check once, with commands in dir, and returns the failures by id.
func (s *System) Failing(ctx context.Context, checks []Check, dir string) map[string]error {
	failing := map[string]error{}
	for _, c := range checks {
		if err := s.check(ctx, c, dir); err != nil {
			failing[c.ID] = err
		}
	}
	return failing
}

// Healthy runs each check once.
func (s *System) Healthy(ctx context.Context, checks []Check) error {
	failing := s.Failing(ctx, checks, s.Dir)
	var errs []error
	for _, c := range checks {
		if err := failing[c.ID]; err != nil {
			errs = append(errs, fmt.Errorf("health check %s: %w", c.ID, err))
		}
	}
	return cmp.Or(ctx.Err(), errors.Join(errs...))
}

// AwaitHealth runs the checks until they all pass, and after an action go on
// passing, or until the timeout ends.
func (s *System) AwaitHealth(ctx context.Context, checks []Check, timeout time.Duration, acted bool) error {
	if err := s.noteStarted(ctx); err != nil {
		return err
	}
	deadline := time.Now().Add(timeout)
	var since time.Time
	for {
		switch err := s.Healthy(ctx, checks); {
		case err != nil && time.Now().After(deadline):
			return err
		case err != nil:
			since = time.Time{}
		case !acted || len(checks) == 0 || !since.IsZero() && time.Since(since) >= healthHold:
			return nil
		case since.IsZero():
			since = time.Now()
		}
		if !pause(ctx, checkInterval) {
			return ctx.Err()
		}
	}
}

func (s *System) check(ctx context.Context, c Check, dir string) error {
	unit := cmp.Or(c.Unit, c.Alive)
	switch {
	case s.NoActions || unit != "" && !s.Live():
		return nil
	case c.Unit == "" && unit != "":
		return s.checkAlive(ctx, unit)
	case unit != "":
		now, err := s.units.status(ctx, unit)
		if err == nil && now.active != "active" && now.active != "reloading" {
			err = unitFault(unit, "%s is %s (%s)", unit, now.active, now.sub)
		}
		return err
	case c.Command != "":
		if _, err := os.Stat(dir); err != nil {
			dir = s.Dir
		}
		return report.BlameRelease(s.Run(ctx, proc.Command{Args: proc.Shell(c.Command), Dir: dir, Timeout: c.Timeout}, false))
	}
	timeout := cmp.Or(c.Timeout, checkTimeout)
	report.Step(ctx, "checking health", timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.HTTP != "" {
		return report.BlameRelease(get(ctx, c.HTTP))
	}
	if c.TCP == "" { // a form that a later holdfast recorded
		return nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.TCP)
	if err != nil {
		return report.BlameRelease(err)
	}
	return conn.Close()
}

// get asks on a fresh connection, with no proxy, and follows no redirect: the
// question is whether this host answers now.
func get(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil { // the parser's message would quote a part of the password
		return errors.New("the URL is not valid; in a user or password, write characters such as / and # as %2F and %23")
	}
	if user := request.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= 400 {
		return fmt.Errorf("%s answered %d %s", request.URL.Host, response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

// WithoutURL drops the address that net/http puts in its errors, which may hold a token.
func WithoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
