package uplink

import (
	"context"

	"holdfast/internal/base/proc"
	"holdfast/internal/feed/fleet"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/orders"
)

// TakeOrders has r ask for orders, and returns the desk that carries them out. It is for the
// supervisor, before it calls Run. A command's reporter takes none.
func (r *Reporter) TakeOrders(s orders.Supervisor) *orders.Desk {
	s.Status = func() live.Status {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.view.Status
	}
	s.News = func() {
		proc.Ring(r.news)
		proc.Ring(r.wake)
	}
	r.desk = orders.NewDesk(s)
	return r.desk
}

// ordersAnswered gives the desk the server's answer. The caller holds the turn.
func (r *Reporter) ordersAnswered(ctx context.Context, sent fleet.Report, answer fleet.Answer) {
	if r.desk == nil {
		return
	}
	r.desk.Answered(ctx, sent, answer, r.client.Machine)
	// The desk may have more to send, or have refused the order.
	if answer.Order != nil || sent.Result != nil || sent.Evidence != nil {
		proc.Ring(r.wake)
	}
}
