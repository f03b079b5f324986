package demo

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/helper"
)

// The helper's folder has all of these, and the pipeline's has copies of the first three.
const (
	taskFile        = "task.json"
	tokenFile       = "helper.token"
	certificateFile = "helper.pem"
	tlsKeyFile      = "helper.key"
	publicKeyFile   = "public-key"
)

// HelperAddress is where the secure config looks for a helper, unless it is given another.
const HelperAddress = "127.0.0.1:8444"

// Helper is the second party of the secure demo.
type Helper struct {
	Dir string
	// Address is the host and port at which the pipeline reaches it, if it runs as a process of its own.
	Address string
}

// TaskPath is where the secure demo keeps its task in a folder.
func TaskPath(dir string) string { return filepath.Join(dir, taskFile) }

func (h Helper) path(name string) string { return filepath.Join(h.Dir, name) }

// Introduce does what two organisations would: it makes the helper's keys and the task, and
// hands the pipeline in dir its share. It keeps whatever is there, so it can be repeated.
func (h Helper) Introduce(dir string) error {
	if _, err := os.Lstat(TaskPath(dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(h.Dir, 0o700); err != nil {
		return err
	}
	for _, file := range []struct {
		name    string
		content func() ([]byte, error)
	}{
		{publicKeyFile, h.newKey},
		{tokenFile, func() ([]byte, error) { return []byte(rand.Text()), nil }},
		{certificateFile, h.newCertificate},
		{taskFile, func() ([]byte, error) { return h.newTask(dir) }},
	} {
		err := writeIfAbsent(h.path(file.name), func(w io.Writer) error {
			data, err := file.content()
			if err == nil {
				_, err = w.Write(data)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	// The task comes last, since it marks the work as done.
	for _, name := range []string{tokenFile, certificateFile, taskFile} {
		data, err := os.ReadFile(h.path(name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (h Helper) newKey() ([]byte, error) {
	key, err := helper.Keygen(h.Dir)
	return []byte(key), err
}

func (h Helper) newTask(dir string) ([]byte, error) {
	key, err := os.ReadFile(h.path(publicKeyFile))
	if err != nil {
		return nil, err
	}
	cfg, err := config.Load(ConfigPath(dir))
	if err != nil {
		return nil, err
	}
	return cfg.NewTask(string(key), "")
}

// newCertificate writes a TLS key, and gives a certificate that the key signs itself.
func (h Helper) newCertificate() ([]byte, error) {
	host, _, err := net.SplitHostPort(h.Address)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(10, 0, 0), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "The demo's helper"
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = append(template.IPAddresses, ip)
	} else {
		template.DNSNames = []string{host}
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	err = os.WriteFile(h.path(tlsKeyFile), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), err
}

// ServeArguments are those with which `streamer` runs the helper as a process of its own.
func (h Helper) ServeArguments() []string {
	return []string{
		"helper", "serve", "--dir", h.Dir, "--task", h.path(taskFile), "--listen", h.Address,
		"--tls-cert", h.path(certificateFile), "--tls-key", h.path(tlsKeyFile), "--token-file", h.path(tokenFile),
	}
}

// Start serves the helper in this process, on a free loopback port, until it is stopped.
func (h Helper) Start(ctx context.Context, logger *slog.Logger) (url string, stop func() error, err error) {
	task, err := os.ReadFile(h.path(taskFile))
	if err != nil {
		return "", nil, err
	}
	token, err := os.ReadFile(h.path(tokenFile))
	if err != nil {
		return "", nil, err
	}
	service, err := helper.Open(helper.Options{Dir: h.Dir, Task: task, Token: strings.TrimSpace(string(token)), Logger: logger})
	if err != nil {
		return "", nil, err
	}
	// It outlasts an interruption, so that the pipeline can finish a round.
	serving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ready, served := make(chan string, 1), make(chan error, 1)
	go func() {
		defer close(ready)
		served <- service.Serve(serving, helper.ServeOptions{
			Listen: "127.0.0.1:0", CertFile: h.path(certificateFile), KeyFile: h.path(tlsKeyFile), Ready: func(url string) { ready <- url },
		})
	}()
	stop = func() error {
		cancel()
		return errors.Join(<-served, service.Close())
	}
	if url = <-ready; url == "" {
		return "", nil, stop()
	}
	return url, stop, nil
}
