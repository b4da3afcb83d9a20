package health

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/textfile"
	"holdfast/internal/release"
)

// answerLimit is how much of an answer is searched for a check's contains.
const answerLimit = 4 << 20

// get asks on a fresh connection, with no proxy, and follows no redirect: the
// question is whether this host answers now.
func get(ctx context.Context, host layout.Layout, c Check) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.HTTP, nil)
	if err != nil { // the parser's message would quote a part of the password
		return errors.New("the URL is not valid; " +
			"in a user or password, write characters such as / and # as %2F and %23")
	}
	if user := request.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	transport := &http.Transport{DisableKeepAlives: true}
	if c.Insecure || c.CA != "" || c.CAFile != "" {
		if transport.TLSClientConfig, err = trust(host, c); err != nil {
			return err
		}
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	code := response.StatusCode
	answered := fmt.Sprintf("%s answered %d %s", request.URL.Host, code, http.StatusText(code))
	if code >= 400 {
		return errors.New(answered)
	}
	if err := find(response.Body, c.Contains); err != nil {
		return fmt.Errorf("%s, but %w", answered, err)
	}
	return nil
}

// trust returns the TLS settings of a check that has ca or insecure. A file of the host is read
// each time, since it may have been generated again.
func trust(host layout.Layout, c Check) (*tls.Config, error) {
	if c.Insecure {
		return &tls.Config{InsecureSkipVerify: true}, nil
	}
	certificates := []byte(c.CA)
	if c.CAFile != "" {
		path, err := host.Resolve(c.CAFile)
		if err == nil {
			certificates, err = durable.ReadFile(path, release.CertificatesLimit)
		}
		if err != nil {
			return nil, fmt.Errorf("ca: %w", err)
		}
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(textfile.TrimBOM(certificates)) {
		return nil, fmt.Errorf("ca: %s holds no certificate in the PEM format", c.CAFile)
	}
	return &tls.Config{RootCAs: roots}, nil
}

// find reads an answer until it has held the text, so the answer need not end. The error
// quotes neither: an answer may hold anything, and the text a hash that is not to be shown.
func find(answer io.Reader, text string) error {
	if text == "" {
		return nil
	}
	limited := &io.LimitedReader{R: answer, N: answerLimit}
	piece := make([]byte, 32<<10)
	var window []byte
	for {
		n, err := limited.Read(piece)
		window = append(window[max(0, len(window)-len(text)):], piece[:n]...)
		switch {
		case bytes.Contains(window, []byte(text)):
			return nil
		case limited.N == 0:
			return fmt.Errorf("the text of contains is not within the limit of %s", durable.Size(answerLimit))
		case errors.Is(err, io.EOF):
			return errors.New("the answer lacks the text of contains")
		case err != nil:
			return fmt.Errorf("the answer broke off before the text of contains: %w", err)
		}
	}
}
