package bundle

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// cpu is what an ELF header says of the processor.
type cpu struct {
	machine            uint16
	is64Bit, bigEndian bool
}

// architectures holds Go's name for each processor.
var architectures = map[cpu]string{
	{machine: 3}:                                  "386",
	{machine: 62, is64Bit: true}:                  "amd64",
	{machine: 40}:                                 "arm",
	{machine: 183, is64Bit: true}:                 "arm64",
	{machine: 8, bigEndian: true}:                 "mips",
	{machine: 8}:                                  "mipsle",
	{machine: 8, is64Bit: true, bigEndian: true}:  "mips64",
	{machine: 8, is64Bit: true}:                   "mips64le",
	{machine: 21, is64Bit: true, bigEndian: true}: "ppc64",
	{machine: 21, is64Bit: true}:                  "ppc64le",
	{machine: 22, is64Bit: true, bigEndian: true}: "s390x",
	{machine: 243, is64Bit: true}:                 "riscv64",
	{machine: 258, is64Bit: true}:                 "loong64",
}

// archOf reads the architecture from a program's first bytes. debug/elf would
// need to seek, and a bundle is a stream.
func archOf(program io.Reader) (string, error) {
	const (
		classAt    = 4
		orderAt    = 5
		machineAt  = 18
		headerSize = 20
	)
	head, err := io.ReadAll(io.LimitReader(program, headerSize))
	switch {
	case err != nil:
		return "", err
	case bytes.HasPrefix(head, []byte("#!")):
		return AnyArch, nil
	case len(head) < headerSize || !bytes.HasPrefix(head, []byte("\x7fELF")):
		return "", errors.New("it is not a program for Linux")
	}
	c := cpu{
		machine:   binary.LittleEndian.Uint16(head[machineAt:]),
		is64Bit:   head[classAt] == 2,
		bigEndian: head[orderAt] == 2,
	}
	if c.bigEndian {
		c.machine = binary.BigEndian.Uint16(head[machineAt:])
	}
	arch, known := architectures[c]
	if !known {
		return "", fmt.Errorf("it is a program for an unknown architecture (ELF machine %d)", c.machine)
	}
	return arch, nil
}
