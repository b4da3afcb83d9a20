package server

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"holdfast/fleet/internal/store"
	"holdfast/internal/feed/fleet"
)

// Local answers the API from a database, with no server and no token. So a
// command does the same on --data as on --server. who is its name in the log.
func Local(db *store.Store, who string) http.RoundTripper {
	mux := http.NewServeMux()
	for _, route := range apiRoutes {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			err := route.on(db)(w, r, store.Token{Name: who})
			if err == nil {
				return
			}
			if _, refused := errors.AsType[*fleet.Refusal](err); !refused {
				err = store.Refuse(http.StatusServiceUnavailable, "%v", err) // there is no log to tell it to
			}
			refuse(w, r, err)
		})
	}
	return local{mux}
}

type local struct{ http.Handler }

func (l local) RoundTrip(r *http.Request) (*http.Response, error) {
	w := &recorder{header: http.Header{}, status: http.StatusOK}
	l.ServeHTTP(w, r.Clone(r.Context()))
	return &http.Response{StatusCode: w.status, Header: w.header, Body: io.NopCloser(w)}, nil
}

type recorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.status = status }
