package uplink

import (
	"context"

	"holdfast/supervisor/internal/inventory"
)

// sendPackages gives the server the host's list. A failure must not count as an outage, which would keep the host
// from asking for releases. The server shows that it lacks the list, and asks again with each answer.
func (r *Reporter) sendPackages(ctx context.Context) {
	if list, err := inventory.Packages(r.host); err == nil {
		_ = r.client.SendPackages(ctx, list)
	}
}
