// Package health judges a host: by a release's own checks, and by watching the
// units and containers that the release has started for failures and restarts.
package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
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

func aliveID(unit string) string { return "of " + unit }

// get asks on a fresh connection, with no proxy, and follows no redirect: the
// question is whether this host answers now.
func get(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil { // the parser's message would quote a part of the password
		return errors.New("the URL is not valid; " +
			"in a user or password, write characters such as / and # as %2F and %23")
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
		code := response.StatusCode
		return fmt.Errorf("%s answered %d %s", request.URL.Host, code, http.StatusText(code))
	}
	return nil
}
