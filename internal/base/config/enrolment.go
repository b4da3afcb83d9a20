package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// EnrolmentName is the file, in the operator's directory, that joins a host to a fleet server.
// It is apart from config.yaml, which a release may manage and a rollback may set back.
const EnrolmentName = "enrolment.json"

// InvitationName is the file, in the operator's directory, with which the supervisor enrols by itself.
const InvitationName = "invitation"

// Enrolment is what an invitation left on a host.
type Enrolment struct {
	Server  string `json:"server"`
	Feed    string `json:"feed"`
	Channel string `json:"channel"`
	CAFile  string `json:"ca_file,omitempty"`
	// Name and Credential are empty until the server has accepted the host.
	Name       string `json:"name,omitempty"`
	Credential string `json:"credential,omitempty"`
	// Invitation is the invitation's secret, which opens the server's feed until then.
	Invitation string `json:"invitation,omitempty"`
	// Machine identifies the machine that enrolled, so that a copy of its disk can be recognised.
	Machine string `json:"machine,omitempty"`
	// Used are the hashes of the invitations that the host has enrolled with.
	Used []string `json:"used,omitempty"`
}

// LoadEnrolment returns the zero value for a host that has none, and for a user who may not read it.
func LoadEnrolment(host layout.Layout) (Enrolment, error) {
	name := host.Etc(EnrolmentName)
	data, err := durable.ReadFile(name, SizeLimit)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return Enrolment{}, nil
	}
	if err != nil {
		return Enrolment{}, err
	}
	var e Enrolment
	if err := json.Unmarshal(data, &e); err != nil || !e.isComplete() {
		damaged := fmt.Errorf("%s is damaged", name)
		return Enrolment{}, report.Hint(damaged, "enrol the host again with: holdfast enrol FILE")
	}
	return e, nil
}

func (e Enrolment) isComplete() bool {
	return e.Server != "" && e.Feed != "" && layout.ValidName(e.Channel)
}

// ParseOn is Parse for one host. If that is enrolled or invited, it follows that feed, and the file need name none.
func ParseOn(host layout.Layout, name string, data []byte) (Config, []report.Finding) {
	// The invitation is looked for first, since it is deleted once the enrolment has been written.
	_, err := os.Stat(host.Etc(InvitationName))
	invited := err == nil
	e, err := LoadEnrolment(host)
	enrolled := e.Feed != ""
	c, findings := parse(name, data, enrolled || invited)
	lacksURL := c.Feed != nil && c.Feed.URL == ""
	if lacksURL && invited && !enrolled {
		c.Feed = nil // the invitation will name it
	}
	if err != nil {
		findings = append(findings, report.FromError(report.Warning, "enrolment", err))
	}
	findings = append(findings, c.follow(e)...)
	return c, findings
}

// follow makes the enrolment's feed the host's. The interval and the window stay as the file has them.
func (c *Config) follow(e Enrolment) (findings []report.Finding) {
	if e.Feed == "" {
		return nil
	}
	if c.Feed == nil {
		c.Feed = &Feed{Interval: DefaultFeedInterval}
	}
	f := c.Feed
	otherServer := f.URL != "" && strings.TrimRight(f.URL, "/") != strings.TrimRight(e.Feed, "/")
	otherChannel := f.URL != "" && f.Channel != e.Channel
	if otherServer || otherChannel {
		const format = "this host follows the feed and channel of its enrolment, not those in %s"
		finding := report.Infof("enrolment", format, FileName).Then("to move it to another, enrol it again")
		findings = append(findings, finding)
	}
	if otherServer {
		// The file's token and certificate are for that other server.
		f.TokenFile = ""
		f.CAFile = cmp.Or(e.CAFile, f.CAFile)
	} else {
		f.CAFile = cmp.Or(f.CAFile, e.CAFile)
	}
	f.URL = e.Feed
	f.Channel = e.Channel
	if credential := cmp.Or(e.Credential, e.Invitation); credential != "" {
		f.Server = e.Server
		f.Credential = credential
	}
	return findings
}
