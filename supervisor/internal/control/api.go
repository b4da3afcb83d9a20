package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
)

const bodyLimit = 1 << 20

// ErrStopping is Converge's answer once the supervisor is on its way out.
var ErrStopping = report.Hint(errors.New("the supervisor is stopping"), "ask again in a moment")

// API is what the socket offers.
type API struct {
	Host layout.Layout
	// Status and Check give what those commands print with --json.
	Status func() any
	Check  func(context.Context) any
	// Converge applies set, which may be empty. With an error, event is the
	// failure's ID in the history, or 0 if nothing was tried.
	Converge func(ctx context.Context, set map[string]string) (r reconcile.Result, event int64, err error)
}

// problem is the body of every answer but 200.
type problem struct {
	Error    string    `json:"error"`
	Next     string    `json:"next,omitempty"`
	Revision string    `json:"revision,omitempty"`
	Time     time.Time `json:"time,omitzero"`
}

func refuse(status int, format string, args ...any) (int, any) {
	return status, problem{Error: fmt.Sprintf(format, args...)}
}

func (api API) serve(w http.ResponseWriter, r *http.Request) {
	status, body := api.route(w, r)
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(clientWait))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(body) // the client has gone
}

// route stands in for http.ServeMux, whose own refusals are not JSON.
func (api API) route(w http.ResponseWriter, r *http.Request) (int, any) {
	var method string
	var handle func() (int, any)
	revision, isFailure := strings.CutPrefix(r.URL.Path, "/v1/failures/")
	switch {
	case r.Context().Value(trustedKey{}) != true:
		return refuse(http.StatusForbidden, "only root and the user that holdfast runs as may use this socket")
	case r.URL.Path == "/v1/status":
		method = http.MethodGet
		handle = func() (int, any) { return http.StatusOK, api.Status() }
	case r.URL.Path == "/v1/check":
		method = http.MethodGet
		handle = func() (int, any) { return http.StatusOK, api.Check(r.Context()) }
	case r.URL.Path == "/v1/converge":
		method = http.MethodPost
		handle = func() (int, any) { return api.converge(r) }
	case r.URL.Path == "/v1/state":
		method = http.MethodPatch
		handle = func() (int, any) { return api.converge(r) }
	case isFailure:
		method = http.MethodGet
		handle = func() (int, any) { return api.failure(revision) }
	default:
		return refuse(http.StatusNotFound,
			"no such path; there are /v1/status, /v1/check, /v1/converge, /v1/state and /v1/failures/{revision}")
	}
	if r.Method != method {
		w.Header().Set("Allow", method)
		return refuse(http.StatusMethodNotAllowed, "this path takes only %s", method)
	}
	if r.URL.RawQuery != "" {
		return refuse(http.StatusBadRequest, "this path takes no query")
	}
	return handle()
}

func (api API) converge(r *http.Request) (int, any) {
	body, err := io.ReadAll(durable.Limit(r.Body, "the request's body", bodyLimit))
	if _, over := errors.AsType[*durable.LimitError](err); over {
		return refuse(http.StatusRequestEntityTooLarge, "%v", err)
	}
	if err != nil {
		return refuse(http.StatusBadRequest, "cannot read the request's body: %v", err)
	}
	var set map[string]string
	if r.Method == http.MethodPatch {
		if set, err = parseState(body); err != nil {
			return refuse(http.StatusBadRequest, "%v", err)
		}
	} else if text := strings.Join(strings.Fields(string(body)), ""); text != "" && text != "{}" {
		return refuse(http.StatusBadRequest, "a converge takes no options; to change values, use PATCH /v1/state")
	}
	result, event, err := api.Converge(r.Context(), set)
	if err == nil {
		return http.StatusOK, result
	}
	answer := problem{Error: err.Error(), Next: report.NextStep(err)}
	if errors.Is(err, ErrStopping) {
		return http.StatusServiceUnavailable, answer
	}
	if event != 0 {
		answer.Revision = strconv.FormatInt(event, 10)
	}
	return http.StatusConflict, answer
}

// parseState reads {"KEY": "value", ...}. Its errors quote nothing but valid
// keys, since anything else may be a secret.
func parseState(body []byte) (map[string]string, error) {
	const want = `the body must be one JSON object of keys and their values, such as {"DOMAIN": "example.org"}`
	var fields map[string]json.RawMessage
	if !utf8.Valid(body) {
		return nil, errors.New("the body is not UTF-8")
	}
	if json.Unmarshal(textfile.TrimBOM(body), &fields) != nil || len(fields) == 0 {
		return nil, errors.New(want)
	}
	set := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		var value *string
		err := json.Unmarshal(fields[key], &value)
		switch {
		case !envfile.ValidKey(key):
			return nil, errors.New("a key must be capital letters, digits and _, and begin with a letter; " + want)
		case err != nil || value == nil:
			return nil, fmt.Errorf("the value of %s must be a string", key)
		case strings.ContainsRune(*value, 0):
			return nil, fmt.Errorf("the value of %s holds a NUL", key)
		}
		set[key] = *value
	}
	return set, nil
}

func (api API) failure(revision string) (int, any) {
	history, err := events.List(api.Host)
	if err != nil {
		return refuse(http.StatusInternalServerError, "cannot read the history: %v", err)
	}
	for _, e := range history {
		if e.Kind == events.Failure && strconv.FormatInt(e.ID, 10) == revision {
			return http.StatusOK, problem{Error: e.Message, Next: e.Next, Revision: revision, Time: e.Time}
		}
	}
	return refuse(http.StatusNotFound, "the history holds no failure with that revision")
}
