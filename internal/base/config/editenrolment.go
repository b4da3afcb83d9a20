package config

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/stored"
)

// enrolmentWait outlasts an enrolment's calls to its server.
const enrolmentWait = 40 * time.Second

// LockEnrolment is held by whoever writes the enrolment.
func LockEnrolment(ctx context.Context, host layout.Layout) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, enrolmentWait)
	defer cancel()
	return durable.Lock(ctx, host.Run("enrol.lock"))
}

// Write stores an enrolment. The caller holds the lock.
func (e Enrolment) Write(host layout.Layout) error {
	data, _ := json.MarshalIndent(e, "", "  ") // strings always encode
	old, _ := durable.ReadFile(host.Etc(EnrolmentName), SizeLimit)
	data = stored.KeepUnknown[Enrolment](old, data)
	return durable.WriteWithDirs(host.Etc(EnrolmentName), append(data, '\n'), 0o600)
}

// EditEnrolment changes the enrolment of a host that has one.
func EditEnrolment(ctx context.Context, host layout.Layout, edit func(*Enrolment)) error {
	unlock, err := LockEnrolment(ctx, host)
	if err != nil {
		return err
	}
	defer unlock()
	e, err := LoadEnrolment(host)
	if err != nil {
		return err
	}
	if e.Server == "" {
		return errors.New("this host is not enrolled")
	}
	edit(&e)
	return e.Write(host)
}
