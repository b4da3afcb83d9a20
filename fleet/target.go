package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/url"
	"os"
	"os/user"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/fleet/internal/server"
	"holdfast/fleet/internal/store"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/feed/fleet"
)

// The environment variables. They keep secrets off the command line.
const (
	tokenVar    = "HOLDFAST_FLEET_TOKEN"
	databaseVar = "HOLDFAST_FLEET_DATABASE"
	webhookVar  = "HOLDFAST_FLEET_WEBHOOK"
)

// flagOrEnv returns a flag's value or, if it has none, that of an environment variable.
func flagOrEnv(value, variable string) string {
	if value != "" {
		return value
	}
	return os.Getenv(variable)
}

const (
	// answerLimit holds a full page of hosts, or a host's whole history, with every text at its limit.
	answerLimit = 64 << 20
	pemLimit    = 1 << 20
)

// database says where a fleet's state is. PostgreSQL, if it is named, comes before the directory.
type database struct{ dir, url string }

func (d *database) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&d.dir, "data", "", "the `DIR` of the SQLite database")
	cmd.Flags().StringVar(&d.url, "database", "",
		"the `URL` of a PostgreSQL database, used in place of SQLite (also "+databaseVar+")")
}

func (d *database) address() string { return flagOrEnv(d.url, databaseVar) }

func (d *database) named() bool { return d.dir != "" || d.address() != "" }

func (d *database) open(ctx context.Context, create bool) (*store.Store, error) {
	if !d.named() {
		return nil, usagef("say where the fleet's state is, with --data DIR or --database URL")
	}
	if address := d.address(); address != "" {
		return store.OpenPostgres(ctx, address)
	}
	return store.OpenSQLite(ctx, d.dir, create)
}

// session makes a command's calls to the API. They go to a server, or are answered from the database itself.
type session struct {
	ctx    context.Context
	caller fleet.Caller
	json   bool
}

// call joins the parts to a path below /api/v1. With a nil out, it drops the answer.
func (s session) call(method string, parts []string, query url.Values, in, out any) error {
	path := "/api/v1"
	for _, part := range parts {
		if strings.Trim(part, "./") == "" {
			return usagef("%q is not a name", part)
		}
		path += "/" + url.PathEscape(part)
	}
	if len(query) > 0 {
		path += "?" + query.Encode()
	}
	if out == nil {
		out = &struct{}{}
	}
	err := s.caller.Call(s.ctx, method, path, in, out, answerLimit)
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return report.Hint(err, "for a private CA, give its certificate with --ca FILE")
	}
	return err
}

// print gives v as JSON if that was asked for, and otherwise calls text.
func (s session) print(v any, text func() error) error {
	if s.json {
		return printJSON(v)
	}
	return text()
}

// printLine gives v as JSON if that was asked for, and otherwise the line.
func (s session) printLine(v any, line string) error {
	return s.print(v, func() error {
		say("%s", line)
		return nil
	})
}

// change makes a call whose answer holds nothing, and prints done if it worked.
func (s session) change(method string, parts []string, query url.Values, done string) error {
	if err := s.call(method, parts, query, nil, nil); err != nil {
		return err
	}
	return s.printDone(done)
}

// printDone says that a change has been made.
func (s session) printDone(done string) error {
	answer := struct {
		OK bool `json:"ok"`
	}{OK: true}
	return s.printLine(answer, done)
}

// onFleet gives cmd the flags that say which fleet it works on, and has it run do.
func onFleet(cmd *cobra.Command, do func(s session, args []string) error) {
	var db database
	var s session
	var caFile string
	db.addFlags(cmd)
	cmd.Flags().StringVar(&s.caller.Server, "server", "", "the server's `URL`, with a token in "+tokenVar)
	cmd.Flags().StringVar(&caFile, "ca", "", "a private CA's certificate `FILE`, for the server's TLS")
	cmd.Flags().BoolVar(&s.json, "json", false, "print JSON, whose fields are only ever added to")
	cmd.MarkFlagsMutuallyExclusive("server", "data")
	cmd.MarkFlagsMutuallyExclusive("server", "database")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s.ctx = cmd.Context()
		if s.caller.Server != "" {
			if err := remote(&s.caller, caFile); err != nil {
				return err
			}
			return do(s, args)
		}
		if !db.named() {
			const message = "say which fleet, with --data DIR, --database URL or --server URL; " +
				"the package's service uses --data %s"
			return usagef(message, store.PackagedDir)
		}
		opened, err := db.open(s.ctx, false)
		if err != nil {
			return err
		}
		defer opened.Close()
		s.caller = fleet.Caller{Server: "http://localhost", Transport: server.Local(opened, localUser())}
		return do(s, args)
	}
}

func remote(c *fleet.Caller, caFile string) error {
	if err := fleet.CheckURL(c.Server); err != nil {
		return usageError{err}
	}
	c.Credential = strings.TrimSpace(os.Getenv(tokenVar))
	if c.Credential == "" {
		err := errors.New("--server needs a token in " + tokenVar)
		return report.Hint(err, "make one on the server with: holdfast-fleet token create")
	}
	ca, err := readPEM(caFile)
	if err != nil {
		return err
	}
	c.Transport, err = fleet.Transport(ca)
	return err
}

// readPEM reads a file of certificates or a key. For an empty path it returns nothing.
func readPEM(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	text, err := durable.ReadFile(path, pemLimit)
	return textfile.TrimBOM(text), err
}

// localUser names, for the log, whoever runs a command on the database itself.
func localUser() string {
	name := strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	return cmp.Or(os.Getenv("SUDO_USER"), name) + " (local)"
}
