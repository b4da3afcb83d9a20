package system

import "context"

// Under a root, and with --no-actions, units and containers are out of reach. These two stand in for them.

type skippedServices struct{}

func (skippedServices) UnitStates(context.Context, []Action, map[string]bool) (map[string]UnitState, error) {
	return map[string]UnitState{}, nil
}

func (skippedServices) PullImages(ctx context.Context, _ []Action, _ map[string]UnitState, _ map[string]string) error {
	return ctx.Err()
}

func (skippedServices) Stopped(context.Context, string) bool { return false }
func (skippedServices) Booting(context.Context) bool         { return false }
func (skippedServices) ShuttingDown(context.Context) bool    { return false }
func (skippedServices) FreeDaemons(context.Context)          {}

func (skippedServices) undoEnables(context.Context, []Action, map[string]UnitState, map[string]bool) error {
	return nil
}

func (skippedServices) restoreUnits(context.Context, map[string]UnitState) error { return nil }

type skippedUsers struct{ sys *System }

func (skippedUsers) Check(context.Context, DataUsers, map[string]string) error  { return nil }
func (skippedUsers) Block(context.Context, DataUsers, string) error             { return nil }
func (skippedUsers) BlockAndStop(context.Context, DataUsers) ([]string, error)  { return nil, nil }
func (skippedUsers) Stop(context.Context, DataUsers) ([]string, error)          { return nil, nil }
func (skippedUsers) StartServer(context.Context, DataUsers, string, bool) error { return nil }
func (skippedUsers) ForgetBlocks(context.Context, DataUsers)                    {}
func (skippedUsers) AlwaysRestarted(context.Context, DataUsers) []string        { return nil }

// Admit still lifts the blocks on a real host, since a converge with --no-actions may undo one that ran without it.
func (k skippedUsers) Admit(ctx context.Context, u DataUsers) error {
	if k.sys.Host.Rooted() {
		return nil
	}
	return liveUsers(k).Admit(ctx, u)
}

// ResumeActions returns actions all the same, so that a plan names them as skipped.
func (skippedUsers) ResumeActions(_ context.Context, u DataUsers) ([]Action, error) {
	return u.restarts(u.split()), nil
}
