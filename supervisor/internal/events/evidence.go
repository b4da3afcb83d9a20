package events

import (
	"bytes"
	"encoding/json"
	"slices"

	"holdfast/internal/base/evidence"
	"holdfast/internal/base/layout"
)

// withEvidence returns an event for on_event, with the evidence of its failure if the release shares that.
// The history itself holds none, or it would grow a hundredfold.
func withEvidence(host layout.Layout, raw json.RawMessage) json.RawMessage {
	e := decode(raw)
	if !slices.Contains([]Kind{Rollback, Failure, Unhealthy}, e.Kind) {
		return raw
	}
	found, err := evidence.Read(host, e.Version)
	if err != nil || !found.Shared || found.Version != e.Version || !found.Explains(e.Message) {
		return raw
	}
	data, err := json.Marshal(found)
	if err != nil {
		return raw
	}
	// The event is not encoded again, so that the fields of later programs stay.
	fields := bytes.TrimSuffix(raw, []byte("}"))
	return slices.Concat(fields, []byte(`,"evidence":`), data, []byte("}"))
}
