package boot

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"holdfast/internal/base/durable"
)

const (
	// PackagePrefix begins the name of every package that holds a part of a kernel.
	PackagePrefix = "linux-"
	imagePrefix   = PackagePrefix + "image-"
)

// BelongsTo reports whether a package is named after a kernel's release, as linux-image-RELEASE is.
func BelongsTo(name, kernel string) bool {
	name = strings.TrimSuffix(strings.TrimSuffix(name, ":amd64"), "-unsigned")
	return kernel != "" && strings.HasPrefix(name, PackagePrefix) && strings.HasSuffix(name, "-"+kernel)
}

// IsKernel reports whether a package holds a kernel, and does not only depend on the newest.
func IsKernel(name string) bool {
	release, isImage := strings.CutPrefix(name, imagePrefix)
	// A release has three numbers. A package that follows a series, such as linux-image-6.12-amd64, has two.
	numbers, _, _ := strings.Cut(release, "-")
	return isImage && strings.Count(numbers, ".") >= 2 && !strings.HasSuffix(name, "-dbg")
}

// isDamaged reports whether a kernel's file is known to be damaged. Such a kernel may halt with no reset, and a hash
// that is taken of it now would not show that. x86 kernels before 6.15 end in a CRC. It is trusted only
// if that of the kernel which has worked holds, since a vendor's way of signing may spoil it.
func isDamaged(release, path, workedPath string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	hasCRC := err == nil && (major < 6 || (major == 6 && minor < 15))
	if !hasCRC {
		return false
	}
	image, err := durable.ReadFile(path, kernelLimit)
	if err != nil || crcHolds(image) {
		return false
	}
	worked, _ := durable.ReadFile(workedPath, kernelLimit)
	return crcHolds(worked)
}

// kernelLimit bounds a kernel that is checked, which is read whole.
const kernelLimit = 128 << 20

// crcHolds checks the CRC of a bzImage, as the kernel's boot protocol describes it. It may change the image.
func crcHolds(image []byte) bool {
	const (
		setupSectors = 0x1f1
		systemSize   = 0x1f4
		peHeader     = 0x3c
		// These are from the start of the PE header, in an image for a 64-bit processor.
		peChecksum     = 0x58
		peCertificates = 0xa8
	)
	if len(image) < 4096 {
		return false
	}
	size := (int64(image[setupSectors])+1)*512 + int64(binary.LittleEndian.Uint32(image[systemSize:]))*16
	if size > int64(len(image)) {
		return false
	}
	// A signature is added after the CRC, and fills in two fields that were zero.
	if pe := int64(binary.LittleEndian.Uint32(image[peHeader:])); string(image[:2]) == "MZ" && pe < 2048 {
		clear(image[pe+peChecksum:][:4])
		clear(image[pe+peCertificates:][:8])
	}
	// The CRC of a text that ends in its own is zero, and Go inverts the result.
	return crc32.ChecksumIEEE(image[:size]) == 0xffffffff
}
