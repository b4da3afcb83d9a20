package testkit

import (
	"net/http"
	"os/exec"
	"testing"
)

// The account of the server that Minio starts.
const (
	MinioID     = "holdfast-tests"
	MinioSecret = "not/a+real=secret"
)

// Minio starts conda-forge's MinIO on loopback, and returns its URL. It has one
// bucket, "updates", from which anyone may download.
func Minio(t testing.TB) string {
	t.Helper()
	Need(t, "curl")
	program := Conda(t, "minio-server", "bin/minio")
	dir := t.TempDir()
	address := Address(t)
	cmd := exec.Command(program, "server", "--quiet", "--address", address, dir+"/data")
	cmd.Env = []string{
		"HOME=" + dir,
		"MINIO_ROOT_USER=" + MinioID,
		"MINIO_ROOT_PASSWORD=" + MinioSecret,
		"MINIO_BROWSER=off",
		"MINIO_UPDATE=off",
		"MINIO_CI_CD=1",
	}
	startServer(t, cmd)
	url := "http://" + address
	Eventually(t, "MinIO to start", func() bool {
		resp, err := http.Get(url + "/minio/health/cluster")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	})
	const policy = `{"Version":"2012-10-17","Statement":[` +
		`{"Effect":"Allow","Principal":"*","Action":"s3:GetObject","Resource":"arn:aws:s3:::updates/*"}]}`
	const makeBucket = `
		put() {
			curl -fsS --noproxy '*' --retry 5 --aws-sigv4 aws:amz:us-east-1:s3 -u "$account" \
				-H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' -X PUT "$@"
		}
		account=$2
		put "$1/updates"
		put "$1/updates?policy=" --data-binary "$3"`
	Shell(t, makeBucket, url, MinioID+":"+MinioSecret, policy)
	return url
}

// MinioEnv returns the variables that lead holdfast to an S3 server at url, with Minio's account.
func MinioEnv(url string) []string {
	return []string{"AWS_ENDPOINT_URL=" + url, "AWS_ACCESS_KEY_ID=" + MinioID, "AWS_SECRET_ACCESS_KEY=" + MinioSecret}
}
