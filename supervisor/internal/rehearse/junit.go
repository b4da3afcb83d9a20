package rehearse

import (
	"encoding/xml"
	"strings"
	"time"

	"holdfast/internal/base/report"
)

type junitSuites struct {
	XMLName xml.Name   `xml:"testsuites"`
	Suite   junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
	Notes    string      `xml:"system-out,omitempty"`
}

type junitCase struct {
	Name    string       `xml:"name,attr"`
	Class   string       `xml:"classname,attr"`
	Seconds float64      `xml:"time,attr"`
	Failure *junitReason `xml:"failure"`
	Error   *junitReason `xml:"error"`
	Skipped *junitReason `xml:"skipped"`
}

type junitReason struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// JUnit returns a report in the form that CI systems read. fault is why the rehearsal could not run, or nil.
func JUnit(name string, r Report, fault error) []byte {
	suite := junitSuite{Name: name, Notes: strings.Join(r.Notes, "\n")}
	for _, s := range r.Scenarios {
		c := junitCase{Name: s.Name, Class: name, Seconds: s.Took.Round(time.Millisecond).Seconds()}
		reason := &junitReason{s.Details[0], strings.Join(s.Details, "\n")}
		if s.Skipped {
			c.Skipped = reason
			suite.Skipped++
		} else if !s.OK {
			c.Failure = reason
			suite.Failures++
		}
		suite.Cases = append(suite.Cases, c)
	}
	if fault != nil {
		reason := &junitReason{report.OneLine(fault.Error()), report.Explain(fault)}
		suite.Cases = append(suite.Cases, junitCase{Name: "rehearsal", Class: name, Error: reason})
		suite.Errors++
	}
	suite.Tests = len(suite.Cases)
	text, _ := xml.MarshalIndent(junitSuites{Suite: suite}, "", "  ") // it holds only text and numbers
	return []byte(xml.Header + string(text) + "\n")
}
