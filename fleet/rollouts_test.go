package main

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

func TestWaitDoesNotTakeAnEarlierChannelsVerdictForAPromotions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		// The server reads of the promotion 5 s after the wait began, and the rollout then halts.
		server := answering(func() string {
			if time.Since(began) < 5*time.Second {
				return `[{"version": "2", "channel": "beta", "state": "complete"}]`
			}
			return `[{"version": "2", "channel": "stable", "state": "halted"}, {"version": "2", "channel": "beta", "state": "complete"}]`
		})
		s := session{ctx: t.Context(), caller: fleet.Caller{Server: "http://localhost", Transport: server}}
		testkit.WantError(t, s.await("", "2"), "in stable has halted")
		testkit.Check(t, s.await("beta", "2"))
	})
}

// answering is a server that gives every request the same kind of answer.
type answering func() string

func (a answering) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(a()))}, nil
}
