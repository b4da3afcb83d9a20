package loop

import (
	"context"

	"holdfast/reconcile"
	"holdfast/supervisor/internal/orders"
)

// edit changes values, secrets or data as part of one converge, with which it stands or is undone.
type edit func(*reconcile.Options)

// setting returns the edit for the control socket's values, or nil if there are none.
func setting(values map[string]string) edit {
	if len(values) == 0 {
		return nil
	}
	return func(o *reconcile.Options) { o.Set = values }
}

// newDesk lets the fleet server's orders use the loop, as the control socket does.
func (s *supervisor) newDesk(o Options) *orders.Desk {
	return s.uplink.TakeOrders(orders.Supervisor{
		Host:     o.Host,
		FindData: o.FindData,
		Converge: func(ctx context.Context, change func(*reconcile.Options)) (reconcile.Result, error) {
			r, _, err := s.ask(ctx, ctx, change)
			return r, err
		},
	})
}
