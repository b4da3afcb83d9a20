// Package config reads /etc/holdfast/config.yaml, which is optional.
//
// A release may manage this file and hosts roll back, so a program can meet one
// that was written for a later program. An unknown field is therefore a warning
// that names it, where in a manifest it is an error.
package config

import "time"

// FileName is the file's name in the operator's directory.
const FileName = "config.yaml"

// Config is a host's own settings.
type Config struct {
	// Interval is the time between converges when nothing asks for one.
	Interval time.Duration `yaml:"interval"`
	// Settle is how long a trial's health checks must hold.
	Settle *time.Duration `yaml:"settle"`
	// Reboot is false if only the operator may reboot the host. Unset, it is true.
	Reboot *bool `yaml:"reboot"`
	// Checkout is the host's path of a release source that people edited in place.
	Checkout string `yaml:"checkout"`
	// Release is "local" if the checkout is the source of every converge.
	Release     string `yaml:"release"`
	MetricsFile string `yaml:"metrics_file"`
	OnEvent     string `yaml:"on_event"`
	Feed        *Feed  `yaml:"feed"`
}

// Feed says where, and when, the host looks for new versions.
type Feed struct {
	URL       string        `yaml:"url"`
	Channel   string        `yaml:"channel"`
	Interval  time.Duration `yaml:"interval"`
	Window    string        `yaml:"window"`
	CAFile    string        `yaml:"ca_file"`
	TokenFile string        `yaml:"token_file"`
	// Credential is what an enrolled or invited host shows to its fleet server, which is at Server.
	Server     string `yaml:"-" json:"-"`
	Credential string `yaml:"-" json:"-"`
}
