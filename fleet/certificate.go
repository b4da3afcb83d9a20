package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// rereadAfter is how soon a renewed certificate is in use.
const rereadAfter = 10 * time.Second

// certificate is the server's, which it reads again from time to time.
type certificate struct {
	certFile, keyFile string

	mu     sync.Mutex
	loaded *tls.Certificate
	read   time.Time
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) < rereadAfter {
		return c.loaded, nil
	}
	c.read = time.Now()
	pair, err := c.load()
	switch {
	case err == nil:
		c.loaded = &pair
	case c.loaded == nil:
		return nil, fmt.Errorf("cannot use --tls-cert and --tls-key: %w", err)
	default:
		// A renewal may have written one file and not yet the other.
		slog.Warn("the last certificate stays in use", "error", err)
	}
	return c.loaded, nil
}

func (c *certificate) load() (tls.Certificate, error) {
	chain, err := readPEM(c.certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readPEM(c.keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(chain, key)
}

// errLacksCA is for a certificate that another has signed. Hosts that trusted it by itself would refuse its renewal.
var errLacksCA = errors.New("the file lacks the certificate's CA")

// privateCA returns what hosts must trust in order to reach this server: nothing if the
// system trusts its certificate, and otherwise the last certificate of the chain.
func (c *certificate) privateCA() (string, error) {
	pair, err := c.get(nil)
	if err != nil {
		return "", err
	}
	last := pair.Leaf
	chain := x509.NewCertPool()
	for _, der := range pair.Certificate[1:] {
		if last, err = x509.ParseCertificate(der); err != nil {
			return "", fmt.Errorf("%s: %w", c.certFile, err)
		}
		chain.AddCert(last)
	}
	if _, err := pair.Leaf.Verify(x509.VerifyOptions{Intermediates: chain}); err == nil {
		return "", nil
	}
	if last == pair.Leaf {
		if !bytes.Equal(last.RawIssuer, last.RawSubject) {
			return "", errLacksCA
		}
		slog.Warn("the certificate is its own CA, so hosts must enrol again if it is replaced", "file", c.certFile)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: last.Raw})), nil
}
