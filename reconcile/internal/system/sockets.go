package system

import (
	"cmp"
	"context"
	"strings"
	"time"
)

// reload has systemd read the units' files again. A socket whose address that
// changes stays active and stops listening, until it is restarted.
func (u *units) reload(ctx context.Context) error {
	before := u.addresses(ctx)
	err := u.call(ctx, 0, func(ctx context.Context) error { return u.conn.ReloadContext(ctx) })
	for socket, address := range u.addresses(ctx) {
		if was, ok := before[socket]; ok && was != address {
			u.deaf = append(u.deaf, socket)
		}
	}
	return err
}

// addresses returns what each active socket is set to listen on.
func (u *units) addresses(ctx context.Context) map[string]string {
	addresses := map[string]string{}
	sockets, _ := u.active(ctx, "*.socket") // the reload reports a systemd that does not answer
	for _, socket := range sockets {
		_ = u.call(ctx, 0, func(ctx context.Context) error {
			listen, err := u.conn.GetUnitTypePropertyContext(ctx, socket, "Socket", "Listen")
			if err == nil {
				addresses[socket] = listen.Value.String()
			}
			return err
		})
	}
	return addresses
}

// restart restarts a unit. systemd starts no socket while its service runs, so
// that is stopped meanwhile.
func (u *units) restart(ctx context.Context, unit string, timeout time.Duration) error {
	service, err := u.serviceOf(ctx, unit)
	if err != nil {
		return err
	} else if service == "" {
		return u.job(ctx, OpRestart, unit, timeout)
	}
	if err = u.job(ctx, OpDisable, service, timeout); err == nil {
		err = u.job(ctx, OpRestart, unit, timeout)
	}
	return cmp.Or(err, u.job(ctx, OpRestart, service, timeout))
}

// serviceOf returns the running service that a socket hands itself to, if the unit is such a socket.
func (u *units) serviceOf(ctx context.Context, unit string) (string, error) {
	if !strings.HasSuffix(unit, ".socket") {
		return "", nil
	}
	socket, err := u.status(ctx, unit)
	// With Accept=yes it hands over only connections, each to an instance of its own.
	if err != nil || len(socket.triggers) != 1 || strings.HasPrefix(socket.triggers[0], strings.TrimSuffix(unit, ".socket")+"@") {
		return "", err
	}
	if service, err := u.status(ctx, socket.triggers[0]); err != nil || !service.running() {
		return "", err
	}
	return socket.triggers[0], nil
}
