package testkit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// Certificate makes a private CA and, for an IP address, a server's chain and key. All are in PEM.
func Certificate(t testing.TB, address string) (ca, chain, key string) {
	t.Helper()
	text := func(kind string, der []byte, err error) string {
		Check(t, err)
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	serverKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	from := time.Now().Add(-time.Hour)
	until := time.Now().Add(24 * time.Hour)
	root := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test CA"},
		NotBefore:             from,
		NotAfter:              until,
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject:     pkix.Name{CommonName: address},
		NotBefore:   from,
		NotAfter:    until,
		IPAddresses: []net.IP{net.ParseIP(address)},
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, &caKey.PublicKey, caKey)
	ca = text("CERTIFICATE", der, err)
	der, err = x509.CreateCertificate(rand.Reader, leaf, root, &serverKey.PublicKey, caKey)
	chain = text("CERTIFICATE", der, err) + ca
	der, err = x509.MarshalPKCS8PrivateKey(serverKey)
	return ca, chain, text("PRIVATE KEY", der, err)
}
