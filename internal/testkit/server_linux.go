package testkit

import "syscall"

// endsWithTests has the kernel kill a program if the tests are killed.
func endsWithTests() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
