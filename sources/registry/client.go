package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

const (
	requestTimeout = 10 * time.Second
	// maxAnswer leaves room for a schema's escapes in JSON.
	maxAnswer = 4 * recordschema.MaxSize
)

// Config says how to reach a Schema Registry.
type Config struct {
	// URL starts with http:// or https://, and may have a path.
	URL string
	// Username turns on basic authentication.
	Username, Password string
	// TLS is for an https URL. Nil trusts the system's authorities.
	TLS *tls.Config
	// Subjects are those of the topics' records, apart from <topic>-value. Their schemas
	// are found however many unknown ids arrive.
	Subjects []string
}

// Registry has schemas by the ids that records name. An error that is
// sources.ErrUnavailable makes a pipeline wait.
type Registry interface {
	// Schema gives the schema that a record of a topic names, or ErrUnknown or ErrUnusable.
	Schema(ctx context.Context, topic string, id int32) (Schema, error)
	// IDs lists the schemas that a topic is known to use. A pipeline asks for it in
	// place of each id when many ids are unknown.
	IDs(ctx context.Context, topic string) ([]int32, error)
}

// Client uses a registry with Confluent's API. Only Register writes to it.
//
// A failure of the registry, a refused login included, is a sources.ErrUnavailable.
type Client struct {
	config Config
	http   *http.Client

	mutex sync.Mutex
	// ids has the id of each version that has been listed.
	ids map[subjectVersion]int32
}

type subjectVersion struct {
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

// ErrUnknown marks a schema that a working registry does not have, or does not show to this user.
var ErrUnknown = errors.New("the registry does not have it")

// ErrUnusable marks a schema that the registry has, but that no record can be read with.
var ErrUnusable = errors.New("it cannot be used")

var errForbidden = errors.New("forbidden")

// New checks a config, and connects to nothing.
func New(config Config) (*Client, error) {
	address, err := url.Parse(config.URL)
	switch {
	case err != nil || (address.Scheme != "http" && address.Scheme != "https") || address.Hostname() == "":
		// The text is left out, since it may hold a password.
		return nil, errors.New("must be a URL such as https://registry.example.org:8081")
	case address.User != nil:
		return nil, errors.New("must not hold a login; give the username and the password as settings of their own")
	case address.RawQuery != "" || address.Fragment != "":
		return nil, errors.New("must not have a ? or a #")
	case config.TLS != nil && address.Scheme != "https":
		return nil, errors.New("must start with https:// to use the TLS settings")
	}
	config.URL = strings.TrimRight(config.URL, "/")
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config.TLS, IdleConnTimeout: time.Minute}
	return &Client{config: config, http: &http.Client{Transport: transport, Timeout: requestTimeout}, ids: map[subjectVersion]int32{}}, nil
}

// storedSchema is a schema as the registry gives it.
type storedSchema struct {
	ID         int32  `json:"id"`
	Type       string `json:"schemaType"`
	Text       string `json:"schema"`
	References []struct {
		Name string `json:"name"`
		subjectVersion
	} `json:"references"`
}

// Schema implements Registry. The schema comes with all that it refers to.
func (c *Client) Schema(ctx context.Context, topic string, id int32) (Schema, error) {
	var stored storedSchema
	err := c.get(ctx, fmt.Sprintf("/schemas/ids/%d", id), &stored)
	if err == nil && stored.Text == "" {
		err = c.unavailable(errors.New("its answer holds no schema"))
	}
	schema := Schema{Type: cmp.Or(stored.Type, Avro), Text: stored.Text}
	if err == nil {
		err = c.addReferences(ctx, &schema, stored, map[subjectVersion]bool{})
	}
	if errors.Is(err, errForbidden) && c.mayRead(ctx, topic) {
		// Otherwise a device could stop the pipeline with the id of another team's schema.
		return Schema{}, fmt.Errorf("%w for this user", ErrUnknown)
	}
	return schema, err
}

// addReferences adds each reference after its own.
func (c *Client) addReferences(ctx context.Context, schema *Schema, from storedSchema, seen map[subjectVersion]bool) error {
	for _, reference := range from.References {
		if seen[reference.subjectVersion] {
			continue
		}
		seen[reference.subjectVersion] = true
		if len(seen) > recordschema.MaxReferences || recordschema.Schema(*schema).Size() > recordschema.MaxSize {
			return fmt.Errorf("%w: %w", ErrUnusable, recordschema.ErrTooLarge)
		}
		stored, err := c.version(ctx, reference.subjectVersion)
		if errors.Is(err, ErrUnknown) {
			return fmt.Errorf("it refers to version %d of %q, and %w", reference.Version, reference.Subject, err)
		} else if err != nil {
			return err
		}
		if err := c.addReferences(ctx, schema, stored, seen); err != nil {
			return err
		}
		schema.References = append(schema.References, Reference{Name: reference.Name, Text: stored.Text})
	}
	return nil
}

func (c *Client) subjects(topic string) []string {
	return append([]string{topic + "-value"}, c.config.Subjects...)
}

// mayRead reports whether the registry shows this user any subject of a topic.
func (c *Client) mayRead(ctx context.Context, topic string) bool {
	for _, subject := range c.subjects(topic) {
		if _, err := c.versions(ctx, subject); err == nil {
			return true
		}
	}
	return false
}

// IDs implements Registry. It takes one request for each of the topic's subjects,
// and one for each version that is new.
func (c *Client) IDs(ctx context.Context, topic string) (ids []int32, err error) {
	answered := false
	for _, subject := range c.subjects(topic) {
		versions, err := c.versions(ctx, subject)
		answered = answered || err == nil || errors.Is(err, ErrUnknown)
		if errors.Is(err, ErrUnknown) || errors.Is(err, errForbidden) || errors.Is(err, errNoSuchPath) {
			// Nothing says that the topic uses this subject.
			continue
		} else if err != nil {
			return nil, err
		}
		for _, version := range versions {
			id, err := c.idOf(ctx, subjectVersion{subject, version})
			if err == nil {
				ids = append(ids, id)
			} else if !errors.Is(err, ErrUnknown) && !errors.Is(err, ErrUnusable) {
				return nil, err
			}
		}
	}
	if !answered {
		// Either subjects are hidden from this user, or a proxy answers for a registry that is down.
		if _, err := c.Schema(ctx, topic, math.MaxInt32); errors.Is(err, retry.ErrUnavailable) {
			return nil, err
		}
	}
	return ids, nil
}

func (c *Client) idOf(ctx context.Context, version subjectVersion) (int32, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if id, known := c.ids[version]; known {
		return id, nil
	}
	stored, err := c.version(ctx, version)
	if err == nil {
		c.ids[version] = stored.ID
	}
	return stored.ID, err
}

// Records outlive the soft deletion of their schema, so these two ask for deleted versions too.

func (c *Client) versions(ctx context.Context, subject string) (versions []int, err error) {
	err = c.get(ctx, "/subjects/"+url.PathEscape(subject)+"/versions?deleted=true", &versions)
	return versions, err
}

func (c *Client) version(ctx context.Context, v subjectVersion) (stored storedSchema, err error) {
	err = c.get(ctx, fmt.Sprintf("/subjects/%s/versions/%d?deleted=true", url.PathEscape(v.Subject), v.Version), &stored)
	return stored, err
}

var errNoSuchPath = errors.New("is the URL that of a Schema Registry?")

func (c *Client) get(ctx context.Context, path string, answer any) error {
	return c.ask(ctx, http.MethodGet, path, nil, answer, c.refusal)
}

// ask makes a request, and has refusal explain any status but 200.
func (c *Client) ask(ctx context.Context, method, path string, content io.Reader, answer any, refusal func(*http.Response, []byte) error) error {
	request, err := http.NewRequestWithContext(ctx, method, c.config.URL+path, content)
	if err != nil {
		return err
	}
	if content != nil {
		request.Header.Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	}
	request.Header.Set("Accept", "application/vnd.schemaregistry.v1+json, application/json")
	if c.config.Username != "" {
		request.SetBasicAuth(c.config.Username, c.config.Password)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return c.unavailable(cmp.Or(errors.Unwrap(err), err))
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	switch {
	case err != nil:
		return c.unavailable(err)
	case response.StatusCode != http.StatusOK:
		return refusal(response, body)
	case len(body) > maxAnswer:
		return fmt.Errorf("%w: %w", ErrUnusable, recordschema.ErrTooLarge)
	case json.Unmarshal(body, answer) != nil:
		return c.unavailable(fmt.Errorf("its answer is not the JSON expected; %w", errNoSuchPath))
	}
	return nil
}

func (c *Client) refusal(response *http.Response, body []byte) error {
	var stated struct {
		Code int `json:"error_code"`
	}
	// A body that is not the registry's leaves the code at zero.
	_ = json.Unmarshal(body, &stated)
	switch status := response.StatusCode; {
	case status == http.StatusNotFound && stated.Code/100 == http.StatusNotFound:
		// Only the registry's own codes, such as 40403, say that a schema is missing.
		// A plain 404 comes from a proxy or a wrong URL, and must reject nothing.
		return ErrUnknown
	case status == http.StatusNotFound:
		return c.unavailable(fmt.Errorf("it answers %s; %w", response.Status, errNoSuchPath))
	case status == http.StatusUnauthorized:
		return c.unavailable(fmt.Errorf("it answers %s; check the username and the password", response.Status))
	case status == http.StatusForbidden:
		return c.unavailable(fmt.Errorf("reading is %w; let the user read the topic's subjects", errForbidden))
	default:
		return c.unavailable(fmt.Errorf("it answers %s", response.Status))
	}
}

func (c *Client) unavailable(cause error) error {
	return fmt.Errorf("the schema registry %s is %w: %w", c.config.URL, retry.ErrUnavailable, cause)
}
