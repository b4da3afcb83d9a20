package interfaces

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"holdfast/internal/testkit"
)

// request is one call to the control socket. Its body may have the variables of workshop.expand.
type request struct {
	route, note string
	before      func(*workshop)
	body        string
	status      int
	want        string
}

var requests = []request{
	{route: "GET /v1/status", status: http.StatusOK, want: `"state": ?"good"`},
	{route: "GET /v1/check", status: http.StatusOK, want: "override-in-use"},
	{route: "POST /v1/converge", status: http.StatusOK, want: "override-in-use"},
	{route: "PATCH /v1/state", body: `{"SWITCH": "to$N"}`, status: http.StatusOK, want: "/etc/switch"},
	{
		route: "PATCH /v1/state", note: "undone", body: `{"SWITCH": "broken"}`,
		status: http.StatusConflict, want: `"revision"`,
	},
	{route: "GET /v1/failures/{revision}", before: (*workshop).writeHistory, status: http.StatusOK, want: "printer"},
}

// supervisorRows come last, so that no supervisor converges beside the commands.
func supervisorRows() []Row[*workshop] {
	rows := []Row[*workshop]{{Name: "holdfast run", Case: "until it is good", Time: (*workshop).restart}}
	for _, r := range requests {
		rows = append(rows, Row[*workshop]{Name: r.route, Case: r.note, Time: r.time})
	}
	return rows
}

func (r request) time(w *workshop, round int) (time.Duration, error) {
	w.begin(round)
	if r.before != nil {
		r.before(w)
	}
	return w.send(r)
}

func (w *workshop) send(r request) (time.Duration, error) {
	method, path, _ := strings.Cut(r.route, " ")
	path = strings.Replace(path, "{revision}", fmt.Sprint(events*w.scale), 1)
	body := strings.NewReader(w.expand(r.body))
	transport := &http.Transport{DialContext: w.dial, DisableKeepAlives: true}
	return Send(transport, testkit.Must(http.NewRequest(method, "http://localhost"+path, body)), r.status, r.want)
}

// dial goes through the open directory, because the socket's own path may be too long to connect to.
func (w *workshop) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	dir, err := os.Open(w.path("root/run/holdfast"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/control.sock", dir.Fd()))
}

// restart times the start of a version that has passed its trial.
func (w *workshop) restart(_ int) (time.Duration, error) {
	if w.supervisor == nil {
		w.shell("cp bin/rollback.sh root/usr/lib/holdfast/rollback.sh")
		if _, err := w.start(); err != nil {
			return 0, err
		}
	}
	w.stop()
	return w.start()
}

// start asks at a steady pace, since the growing pauses of testkit.Eventually would be timed too.
func (w *workshop) start() (time.Duration, error) {
	w.supervisor = w.command(w.path("bin/holdfast-launcher"))
	began := time.Now()
	testkit.Check(w.t, w.supervisor.Start())
	for {
		_, err := w.send(requests[0])
		took := time.Since(began)
		if err == nil || took > time.Minute {
			return took, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (w *workshop) stop() {
	if w.supervisor == nil {
		return
	}
	_ = w.supervisor.Process.Signal(syscall.SIGTERM) // It may have ended already.
	_ = w.supervisor.Wait()
	w.supervisor = nil
}
