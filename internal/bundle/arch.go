package bundle

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// archOf reads the architecture from a program's first bytes. debug/elf would
// need to seek, and a bundle is a stream.
func archOf(program io.Reader) (string, error) {
	const classAt, orderAt, machineAt, headerSize = 4, 5, 18, 20
	head, err := io.ReadAll(io.LimitReader(program, headerSize))
	switch {
	case err != nil:
		return "", err
	case bytes.HasPrefix(head, []byte("#!")):
		return AnyArch, nil
	case len(head) < headerSize || !bytes.HasPrefix(head, []byte("\x7fELF")):
		return "", errors.New("it is not a program for Linux")
	}
	type cpu struct {
		machine   uint16
		wide, big bool
	}
	c := cpu{binary.LittleEndian.Uint16(head[machineAt:]), head[classAt] == 2, head[orderAt] == 2}
	if c.big {
		c.machine = binary.BigEndian.Uint16(head[machineAt:])
	}
	arch, known := map[cpu]string{
		{3, false, false}: "386", {62, true, false}: "amd64",
		{40, false, false}: "arm", {183, true, false}: "arm64",
		{8, false, true}: "mips", {8, false, false}: "mipsle", {8, true, true}: "mips64", {8, true, false}: "mips64le",
		{21, true, true}: "ppc64", {21, true, false}: "ppc64le",
		{22, true, true}: "s390x", {243, true, false}: "riscv64", {258, true, false}: "loong64",
	}[c]
	if !known {
		return "", fmt.Errorf("it is a program for an unknown architecture (ELF machine %d)", c.machine)
	}
	return arch, nil
}
