package reconcile_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"holdfast/reconcile"
)

// Plan a release, and then apply it, under a directory that stands in for the host.
func Example() {
	root, err := os.MkdirTemp("", "host")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(root)

	ctx := context.Background()
	options := reconcile.Options{Root: root, Release: "testdata/motd", Set: map[string]string{"GREETING": "hello"}}
	plan, err := reconcile.Plan(ctx, options)
	if err != nil {
		log.Fatal(err)
	}
	for _, change := range plan.Changes {
		fmt.Println(change.Op, change.Path)
	}
	if _, err := reconcile.Apply(ctx, options); err != nil {
		log.Fatal(err)
	}
	motd, err := os.ReadFile(root + "/etc/motd")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(motd))
	// Output:
	// create /etc/motd
	// create /etc/holdfast/state.env
	// hello, world
}
