package feedstore

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/release"
)

// The S3 libraries would more than double the time that every holdfast command
// takes to start, and they fall back on a cloud's metadata service. So this file
// reads AWS's settings and signs requests itself.

const settingsLimit = 4 << 20

// account is how a bucket is reached, and as whom.
type account struct {
	id, secret, token          string
	region, endpoint, caBundle string
}

// env returns the first of the variables that has a value.
func env(names ...string) string {
	for _, name := range names {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return value
		}
	}
	return ""
}

// loadAccount reads the AWS_* variables, and for what they lack, the shared files. It asks no service.
func loadAccount() (account, error) {
	home, _ := os.UserHomeDir()
	defaultCredentials := filepath.Join(home, ".aws", "credentials")
	defaultConfig := filepath.Join(home, ".aws", "config")
	profile := cmp.Or(env("AWS_PROFILE", "AWS_DEFAULT_PROFILE"), "default")
	credentials := cmp.Or(env("AWS_SHARED_CREDENTIALS_FILE"), defaultCredentials)
	config := cmp.Or(env("AWS_CONFIG_FILE"), defaultConfig)
	file := map[string]string{}
	for _, path := range []string{config, credentials} {
		text, err := durable.ReadFile(path, settingsLimit)
		// People switch a file off by naming /dev/null.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, durable.ErrNotRegular) {
			return account{}, err
		}
		maps.Copy(file, section(string(text), profile))
	}
	a := account{
		id:       env("AWS_ACCESS_KEY_ID"),
		secret:   env("AWS_SECRET_ACCESS_KEY"),
		token:    env("AWS_SESSION_TOKEN"),
		region:   cmp.Or(env("AWS_REGION", "AWS_DEFAULT_REGION"), file["region"], "us-east-1"),
		endpoint: cmp.Or(env("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), file["endpoint_url"]),
		caBundle: cmp.Or(env("AWS_CA_BUNDLE"), file["ca_bundle"]),
	}
	if a.id == "" && a.secret == "" {
		a.id = file["aws_access_key_id"]
		a.secret = file["aws_secret_access_key"]
		a.token = file["aws_session_token"]
	}
	if a.id == "" || a.secret == "" {
		const next = "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them into the profile [%s] of %s"
		return a, report.Hint(errors.New("no credentials for S3"), next, profile, credentials)
	}
	return a, nil
}

// section returns one profile's settings from a credentials or config file.
func section(text, profile string) map[string]string {
	settings := map[string]string{}
	inside := false
	for line := range strings.Lines(textfile.TrimBOM(text)) {
		line = strings.TrimSpace(line)
		if rest, ok := strings.CutPrefix(line, "["); ok {
			name, _, _ := strings.Cut(rest, "]")
			inside = strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(name), "profile ")) == profile
		} else if name, value, ok := strings.Cut(line, "="); ok && inside {
			// A comment keeps its mark in the name, which nothing looks up.
			settings[strings.ToLower(strings.TrimSpace(name))] = strings.TrimSpace(value)
		}
	}
	return settings
}

// escape spells a query's or a path's part as signature version 4 wants it.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// sign adds AWS's signature version 4. The URL's path and query must be spelled by escape, the query in order.
func (a account) sign(req *http.Request, bodySum string, now time.Time) {
	stamp := now.UTC().Format("20060102T150405Z")
	req.Header.Set("X-Amz-Date", stamp)
	req.Header.Set("X-Amz-Content-Sha256", bodySum)
	if a.token != "" {
		req.Header.Set("X-Amz-Security-Token", a.token)
	}
	values := map[string]string{"host": req.URL.Host}
	for name := range req.Header {
		if lower := strings.ToLower(name); strings.HasPrefix(lower, "x-amz-") {
			values[lower] = req.Header.Get(name)
		}
	}
	names := slices.Sorted(maps.Keys(values))
	canonical := []string{req.Method, req.URL.EscapedPath(), req.URL.RawQuery}
	for _, name := range names {
		canonical = append(canonical, name+":"+values[name])
	}
	canonical = append(canonical, "", strings.Join(names, ";"), bodySum)

	const algorithm = "AWS4-HMAC-SHA256"
	parts := []string{stamp[:8], a.region, "s3", "aws4_request"}
	scope := strings.Join(parts, "/")
	requestSum := release.Hash([]byte(strings.Join(canonical, "\n")))
	toSign := strings.Join([]string{algorithm, stamp, scope, requestSum}, "\n")
	key := []byte("AWS4" + a.secret)
	for _, text := range append(parts, toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		key = mac.Sum(nil)
	}
	req.Header.Set("Authorization", fmt.Sprintf("%s Credential=%s/%s, SignedHeaders=%s, Signature=%s",
		algorithm, a.id, scope, strings.Join(names, ";"), hex.EncodeToString(key)))
}
