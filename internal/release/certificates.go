package release

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"

	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// CertificatesLimit bounds the ca of a health check.
const CertificatesLimit = 1 << 20

// Certificates returns the certificates in a file of the release, as PEM. A key beside them is left out.
func (r *Release) Certificates(name string) ([]byte, error) {
	data, err := r.ReadFile(name, CertificatesLimit)
	if err != nil {
		return nil, err
	}
	var certificates []byte
	for block, rest := pem.Decode(textfile.TrimBOM(data)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		certificates = append(certificates, pem.EncodeToMemory(block)...)
	}
	if certificates == nil {
		return nil, report.Hint(fmt.Errorf("%s holds no certificate", name), "save it in the PEM format")
	}
	return certificates, nil
}
