package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"golang.org/x/net/netutil"

	"holdfast/fleet/internal/server"
	"holdfast/fleet/internal/store"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/feed/fleet"
)

const (
	// connectionLimit bounds the memory that connections take. Further ones wait their turn.
	connectionLimit = 4096
	headerLimit     = 16 << 10
	headerTime      = 10 * time.Second
	requestTime     = 30 * time.Second
	stopTime        = 5 * time.Second
	// The heap is small, so the collector may let it grow well past the default, up to memoryTarget.
	heapGrowth   = 400
	memoryTarget = 160 << 20
)

type serveFlags struct {
	database
	feed, listen, webhook   string
	keys                    []string
	certificate             certificate
	behindProxy, publicFeed bool
	// closeFeed is set by --public-feed=false.
	closeFeed bool
}

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve --data DIR --feed FEED --key FILE",
		Short: "Run the fleet server",
		Long: `Serve takes the hosts' reports, paces the releases that were published with --waves,
and shows the fleet on web pages. A FEED that is a directory is also served, at /feed/,
to enrolled hosts and to holders of an invitation.

It speaks plain HTTP only on loopback, or with --behind-proxy.`,
		Example: "  holdfast-fleet serve --data ./fleet --feed ./feed --key release.pub",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			f.closeFeed = cmd.Flags().Changed("public-feed") && !f.publicFeed
			return f.serve(cmd.Context())
		},
	}
	f.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.feed, "feed", "", "the `FEED`: a directory, a URL or s3://BUCKET/PREFIX")
	flags.StringArrayVar(&f.keys, "key", nil, "the release's public key `FILE`; may be repeated")
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8470", "the `ADDRESS` and port to listen on")
	flags.StringVar(&f.certificate.certFile, "tls-cert", "",
		"the server's certificate chain `FILE`, read again when it changes")
	flags.StringVar(&f.certificate.keyFile, "tls-key", "", "that certificate's private key `FILE`")
	flags.BoolVar(&f.behindProxy, "behind-proxy", false,
		"allow plain HTTP on any address, because a proxy in front does TLS and sets X-Forwarded-For")
	flags.StringVar(&f.webhook, "webhook", "",
		"post to `URL` when a rollout halts, hosts need attention or an index is about to expire (also "+webhookVar+")")
	flags.BoolVar(&f.publicFeed, "public-feed", false,
		"serve /feed/ to anyone; --public-feed=false closes a feed that an upgrade of the server has left open")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	// These fail only for a flag that does not exist.
	_ = cmd.MarkFlagRequired("feed")
	_ = cmd.MarkFlagRequired("key")
	return cmd
}

// checkListen refuses an address at which credentials would travel in the clear.
func (f *serveFlags) checkListen() error {
	host, _, err := net.SplitHostPort(f.listen)
	if err != nil {
		return usagef("--listen needs an address and a port, such as 127.0.0.1:8470 or :8470")
	}
	if f.certificate.certFile == "" && !f.behindProxy && !fleet.Loopback(host) {
		const message = "plain HTTP is only for loopback, since credentials would travel in the clear: " +
			"give --tls-cert and --tls-key, or --behind-proxy"
		return usagef(message)
	}
	return nil
}

// locateFeed returns the directory that the server must serve, or the
// URL at which hosts read the feed themselves. For a bucket it has neither.
func locateFeed(place string) (dir, address string) {
	if !strings.Contains(place, "://") {
		return place, ""
	}
	u, err := url.Parse(place)
	if err != nil || !feed.IsURL(place) {
		return "", ""
	}
	if u.Scheme == "file" {
		return u.Path, ""
	}
	return "", place
}

// options checks the flags, and changes nothing.
func (f *serveFlags) options() (o server.Options, err error) {
	o = server.Options{BehindProxy: f.behindProxy, PublicFeed: f.publicFeed, Webhook: flagOrEnv(f.webhook, webhookVar)}
	if err := f.checkListen(); err != nil {
		return o, err
	}
	if o.Webhook != "" {
		if u, err := fetch.ParseURL(o.Webhook); err != nil || u.Scheme == "file" {
			return o, usagef("the webhook must be an https:// or http:// URL")
		}
	}
	var keys bundle.Keys
	for _, path := range f.keys {
		if err := keys.Add(path); err != nil {
			return o, report.Hint(err, "--key takes the .pub file; the secret key does not belong on this server")
		}
	}
	if o.Feed, err = feed.NewReader(f.feed, keys); err != nil {
		return o, err
	}
	o.Setup = store.Setup{Keys: keys.Current()}
	o.FeedDir, o.Setup.Feed = locateFeed(f.feed)
	o.Setup.ServesFeed = o.FeedDir != ""
	if o.Setup.ServesFeed {
		info, err := os.Stat(o.FeedDir)
		if errors.Is(err, os.ErrNotExist) {
			slog.Info("the feed is not there yet; the first publish makes it", "feed", o.FeedDir)
		} else if err == nil && !info.IsDir() {
			return o, fmt.Errorf("the feed %s is not a directory", o.FeedDir)
		}
	}
	if !o.Setup.ServesFeed && (f.publicFeed || f.closeFeed) {
		return o, usagef("--public-feed is for a feed in a directory, since this server serves no other")
	}
	if f.certificate.certFile != "" {
		o.Setup.CA, err = f.certificate.privateCA()
	}
	// Hosts that are enrolled may have the CA already, so only invitations are refused.
	if errors.Is(err, errLacksCA) {
		o.Setup.LacksCA = true
		return o, nil
	}
	return o, err
}

func (f *serveFlags) serve(ctx context.Context) error {
	debug.SetGCPercent(heapGrowth)
	debug.SetMemoryLimit(memoryTarget)
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	o, err := f.options()
	if err != nil {
		return err
	}
	if o.Store, err = f.open(ctx, true); err != nil {
		return err
	}
	defer o.Store.Close()
	// Whoever can connect may make an invitation at once, so the setup is stored before the port opens.
	if err := o.Store.SetSetup(ctx, o.Setup); err != nil {
		return err
	}
	if f.closeFeed {
		if err := o.Store.CloseFeed(ctx, localUser()); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return err
	}
	listener = netutil.LimitListener(listener, connectionLimit)
	scheme := "http"
	if f.certificate.certFile != "" {
		listener = tls.NewListener(listener, &tls.Config{GetCertificate: f.certificate.get})
		scheme = "https"
	}
	return serveOn(ctx, server.New(o), listener, scheme)
}

// serveOn answers requests and does the server's work until ctx ends.
func serveOn(ctx context.Context, s *server.Server, listener net.Listener, scheme string) error {
	web := &http.Server{
		Handler:           s,
		MaxHeaderBytes:    headerLimit,
		ReadHeaderTimeout: headerTime,
		ReadTimeout:       requestTime,
		WriteTimeout:      2 * requestTime,
		IdleTimeout:       requestTime,
		// Every scanner on the internet fails a handshake, and would fill the log.
		ErrorLog: slog.NewLogLogger(quietHandshakes{slog.Default().Handler()}, slog.LevelWarn),
	}
	// The work outlives ctx, so that the requests that are under way get their answers.
	working, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer stopWork()
	running.Go(func() { s.Run(working) })
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	say("listening on %s://%s", scheme, listener.Addr())
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // there may be no systemd
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	stopping, cancel := context.WithTimeout(working, stopTime)
	defer cancel()
	if err := web.Shutdown(stopping); errors.Is(err, context.DeadlineExceeded) {
		return web.Close()
	}
	return nil
}

type quietHandshakes struct{ slog.Handler }

func (h quietHandshakes) Handle(ctx context.Context, r slog.Record) error {
	if strings.HasPrefix(r.Message, "http: TLS handshake error") {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}
