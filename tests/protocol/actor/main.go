// Command actor plays the supervisor's part in the upgrade protocol, with the
// real operations but no converge, and exits where a supervisor would stay.
// It prints "VERSION OUTCOME".
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"holdfast/internal/base/layout"
	"holdfast/internal/versions"
)

func main() {
	host, err := layout.New("")
	if err == nil && !host.Rooted() {
		err = errors.New("it runs only under " + layout.RootVar)
	}
	if err == nil {
		err = act(versions.On(host), os.Args[1], os.Args[2:])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "actor:", err)
		os.Exit(1)
	}
}

func act(store versions.Store, role string, args []string) error {
	ctx := context.Background()
	switch role {
	case "revoke":
		_, err := store.Revoke(ctx, args, versions.Revoked, "revoked")
		return err
	case "writable":
		return store.Writable()
	case "peak":
		// A child starts with its parent's peak, and a test's own is large.
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Stderr = os.Stderr
		if err := cmd.Run(); err != nil {
			return err
		}
		fmt.Println(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
		return nil
	}
	name := store.Owner(args[0])
	outcome, err := supervise(ctx, store, name, role)
	fmt.Println(name, outcome)
	return err
}

func supervise(ctx context.Context, store versions.Store, name, role string) (outcome string, err error) {
	st, _ := store.Stamp(ctx)
	selected, _ := st.Select()
	switch {
	case role == "crash":
		return "crashed", errors.New("crash")
	case role == "bad-release":
		err := store.Fail(ctx, name, versions.Faulty, "its validator failed")
		return "failed", errors.Join(err, errors.New("bad release"))
	case selected.Name != name && store.Writable() != nil:
		return "stays", store.ClearCount(ctx, name)
	case selected.Name != name:
		return "stands-aside", store.ClearCount(ctx, name)
	}
	if err := store.Pass(ctx, name); err != nil {
		return "stays", errors.Join(err, store.ClearCount(ctx, name))
	}
	_, err = store.Tidy(ctx, name, st.KnownGood != name)
	return "works", err
}
