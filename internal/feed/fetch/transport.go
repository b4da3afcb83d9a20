package fetch

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"holdfast/internal/base/textfile"
)

// NewTransport returns the transport by which a host reaches its feed and its fleet server.
// It opens a new connection for each request. A kept one would hide a firewall that forbids
// new ones, and a fleet server could not hold one for every host.
func NewTransport() *http.Transport {
	return &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
}

// TrustAlso has t trust the certificates in ca. The system's stay trusted too, for a
// proxy or a redirect to a CDN. Its error lacks a subject, which the caller adds.
func TrustAlso(t *http.Transport, ca []byte) error {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return fmt.Errorf("cannot be added to the system's certificates: %w", err)
	}
	return trust(t, roots, ca)
}

// TrustOnly is TrustAlso without the system's certificates.
func TrustOnly(t *http.Transport, ca []byte) error { return trust(t, x509.NewCertPool(), ca) }

func trust(t *http.Transport, roots *x509.CertPool, ca []byte) error {
	if !roots.AppendCertsFromPEM(textfile.TrimBOM(ca)) {
		return errors.New("holds no PEM certificate")
	}
	t.TLSClientConfig = &tls.Config{RootCAs: roots}
	return nil
}
