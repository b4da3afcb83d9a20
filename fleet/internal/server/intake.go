package server

import (
	"context"
	"net/http"

	"holdfast/fleet/internal/store"
	"holdfast/internal/feed/fleet"
)

const (
	// queueLimit is how many reports may wait for the database. More are refused, and their hosts try again.
	queueLimit = 2048
	batchLimit = 256
)

type queued struct {
	store.Incoming
	done chan error
}

func (s *Server) enrol(w http.ResponseWriter, r *http.Request) error {
	var e fleet.Enrolment
	if err := readJSON(w, r, requestLimit, &e); err != nil {
		return err
	}
	name, err := s.Store.Enrol(r.Context(), e)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, fleet.Enrolled{Name: name})
	return nil
}

// report answers only once the report is on the disk, since the host then drops its events.
func (s *Server) report(w http.ResponseWriter, r *http.Request) (err error) {
	q := &queued{done: make(chan error, 1)}
	// The credential comes first, so that nobody else's body is read.
	if q.HostID, err = s.Store.HostID(r.Context(), bearer(r)); err != nil {
		return err
	}
	if err := readJSON(w, r, fleet.ReportLimit, &q.Report); err != nil {
		return err
	}
	if err := q.Prepare(); err != nil {
		return err
	}
	select {
	case s.queue <- q:
	default:
		s.dropped.Add(1)
		s.noteOutage()
		return store.Refuse(http.StatusServiceUnavailable, "the server is busy: %d reports are waiting", queueLimit)
	}
	select {
	case err = <-q.done:
	case <-r.Context().Done():
		return r.Context().Err()
	}
	if err != nil {
		return err
	}
	if q.Refused != nil {
		return q.Refused
	}
	s.reports.Add(1)
	writeJSON(w, http.StatusOK, q.Answer)
	return nil
}

// nextBatch waits for a report, and returns it with the others that are waiting. It returns none once ctx has ended.
func (s *Server) nextBatch(ctx context.Context) (waiting []*queued) {
	select {
	case <-ctx.Done():
		return nil
	case q := <-s.queue:
		waiting = append(waiting, q)
	}
	for len(waiting) < batchLimit {
		select {
		case q := <-s.queue:
			waiting = append(waiting, q)
		default:
			return waiting
		}
	}
	return waiting
}

// storeReports stores whatever reports are waiting as one batch, so batches grow with the load.
func (s *Server) storeReports(ctx context.Context) {
	for {
		waiting := s.nextBatch(ctx)
		if len(waiting) == 0 {
			return
		}
		var batch []*store.Incoming
		for _, q := range waiting {
			batch = append(batch, &q.Incoming)
		}
		err := s.Store.Record(ctx, batch)
		if err != nil {
			s.noteOutage()
		}
		for _, q := range waiting {
			q.done <- err
		}
	}
}
