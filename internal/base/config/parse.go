package config

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"path"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
)

const (
	code = "config"
	// SizeLimit bounds the file.
	SizeLimit = 1 << 20

	defaultInterval    = time.Minute
	defaultMetricsFile = layout.RunDir + "/holdfast.prom"
	defaultChannel     = "stable"
)

// DefaultFeedInterval is the time between polls if the file sets none.
const DefaultFeedInterval = 5 * time.Minute

// Load reads the host's file. With none, or with one that cannot be read, it returns the defaults.
func Load(host layout.Layout) (Config, []report.Finding) {
	name := host.Etc(FileName)
	data, err := durable.ReadSettled(context.Background(), name, SizeLimit)
	if errors.Is(err, fs.ErrNotExist) {
		data = nil
	} else if err != nil {
		return defaults(), []report.Finding{report.FromError(report.Error, code, err)}
	}
	return ParseOn(host, host.HostPath(name), data)
}

func defaults() Config { return Config{Interval: defaultInterval, MetricsFile: defaultMetricsFile} }

// Parse reads a configuration and fills in the defaults. Its paths are the host's, without the root.
func Parse(name string, data []byte) (Config, []report.Finding) { return parse(name, data, false) }

func parse(name string, data []byte, enrolled bool) (Config, []report.Finding) {
	c := defaults()
	if len(data) == 0 {
		return c, nil
	}
	top, err := yamlfile.Decode(name, data, &c, yamlfile.Options{Code: code, Unknown: report.Warning})
	if err != nil {
		return c, []report.Finding{report.FromError(report.Error, code, err)}
	}
	c.Checkout = absolute(top, "checkout", c.Checkout)
	c.MetricsFile = cmp.Or(absolute(top, "metrics_file", c.MetricsFile), defaultMetricsFile)
	if c.Release != "" && c.Release != "local" {
		top.Key("release").Errorf("release takes only \"local\"\nleave it out to follow the selected version")
	} else if c.Release != "" && c.Checkout == "" {
		top.Key("release").Errorf("release: local needs checkout, the directory to converge from")
	}
	if c.Feed != nil {
		c.Feed.check(top.Key("feed"), enrolled)
	}
	refuseLostRestraints(top)
	return c, top.Findings()
}

// refuseLostRestraints makes an error of an unknown field that was meant to hold the host back.
// With only a warning, it would reboot, upgrade at noon or follow another channel.
func refuseLostRestraints(top yamlfile.Place) {
	feed := top.Key("feed")
	restraints := []struct {
		at          yamlfile.Place
		name, where string
	}{
		{top, "reboot", "at the top of the file"},
		{feed, "window", "under feed"},
		{feed, "channel", "under feed"},
	}
	for _, restraint := range restraints {
		if restraint.at.Key(restraint.name).Present() {
			continue
		}
		for _, level := range []yamlfile.Place{top, feed} {
			for key, at := range level.Entries() {
				if yamlfile.Misspells(key, restraint.name) && !strings.HasPrefix(key, "x-") {
					at.Errorf("%q has no effect here\nwrite it as %s, %s", key, restraint.name, restraint.where)
				}
			}
		}
	}
}

func (f *Feed) check(at yamlfile.Place, enrolled bool) {
	f.Channel = cmp.Or(f.Channel, defaultChannel)
	f.Interval = cmp.Or(f.Interval, DefaultFeedInterval)
	f.CAFile = absolute(at, "ca_file", f.CAFile)
	f.TokenFile = absolute(at, "token_file", f.TokenFile)
	leftToEnrolment := f.URL == "" && enrolled
	if !leftToEnrolment && !isFeedURL(f.URL) {
		// The URL may hold a token, so the message does not quote it.
		at.Key("url").Errorf("feed needs a url that starts with https://, http:// or file:///")
	}
	const nameChars = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._+~-"
	if strings.Trim(f.Channel, nameChars) != "" || f.Channel[0] == '.' {
		at.Key("channel").Errorf("channel must be a plain name, such as stable")
	}
	if _, err := ParseWindow(f.Window); err != nil {
		at.Key("window").Errorf("%v\n%s", err, report.NextStep(err))
	}
}

func isFeedURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil {
		return false
	}
	switch u.Scheme {
	case "http", "https":
		return u.Host != ""
	case "file":
		isLocal := u.Host == "" || u.Host == "localhost"
		return isLocal && path.IsAbs(u.Path)
	}
	return false
}

func absolute(at yamlfile.Place, field, p string) string {
	if p == "" {
		return ""
	}
	if !path.IsAbs(p) {
		at.Key(field).Errorf("%s must be an absolute path", field)
	}
	return path.Clean(p)
}
