package health

import (
	"testing"

	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/system"
)

func TestFailedChecksStayApartOnOneLine(t *testing.T) {
	checks := []Check{{ID: "a", TCP: "127.0.0.1"}, {ID: "b", TCP: "127.0.0.1"}}
	err := NewMonitor(&system.System{}).Healthy(t.Context(), system.Env{}, checks)
	const fault = "dial tcp: address 127.0.0.1: missing port in address"
	const want = "health check a: " + fault + "; health check b: " + fault
	if err == nil || report.OneLine(err.Error()) != want {
		t.Errorf("got %v", err)
	}
}
