package config

import (
	"cmp"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sources/registry"
)

// registrySection says how to reach a Schema Registry.
type registrySection struct {
	URL, Username, Password, PasswordFile string
	TLS                                   *tlsfiles.Files
	Subjects                              []string
}

// schemaSection names the schema of records that have no frame.
type schemaSection struct{ File, Message string }

func (c *Config) registrySettings() []*setting {
	path := pathFrom(c.dir)
	return []*setting{
		optionalSection("registry", &c.registry, "Reads [Avro, Protobuf and JSON Schema](registry.md) records whose schemas are in a Schema Registry.", func(r *registrySection) []*setting {
			return append(r.reachSettings(path),
				scalars("subjects", &r.Subjects, anyText, "The records' subjects, beside `<topic>-value`. Their schemas are found even among [a flood of unknown ids](registry.md#unknown-ids)."),
			)
		}),
		optionalSection("schema", &c.schema, "Reads every record as bare Avro or Protobuf, on topics that have [no registry](registry.md#a-schema-file).", func(s *schemaSection) []*setting {
			return []*setting{
				scalar("file", &s.File, path, "An `.avsc` or a `.proto` file.").mandatory(),
				scalar("message", &s.Message, anyText, "For Protobuf: the records' message.").implying("the file's only one"),
			}
		}),
	}
}

func (r *registrySection) reachSettings(path valueType[string]) []*setting {
	address := valueType[string]{name: "URL", parse: func(text string) (string, error) {
		_, err := registry.New(registry.Config{URL: text})
		return text, err
	}}
	return []*setting{
		scalar("url", &r.URL, address, "The registry, as `http://` or `https://`.").mandatory().hidden(),
		scalar("username", &r.Username, anyText, "The user or API key for basic authentication."),
		scalar("password", &r.Password, anyText, "Its password, best given as `${VAR}`. It is never printed.").hidden(),
		scalar("password_file", &r.PasswordFile, path, "A file that holds the password, in place of `password`."),
		optionalSection("tls", &r.TLS, "For an `https` URL, which without it trusts the system's authorities.", func(t *tlsfiles.Files) []*setting {
			return clientTLSSettings(t, path, "the registry's certificate", "the URL's host")
		}),
	}
}

func (c *Config) completeRegistry() error {
	const needsTopics = "cannot be used with source.files; an Avro file holds its own schema"
	r := c.registry
	switch {
	case c.schema != nil && c.readsFiles():
		return c.Errorf("source.schema", needsTopics)
	case r == nil:
		return nil
	case c.readsFiles():
		return c.Errorf("source.registry", needsTopics)
	case c.schema != nil:
		return c.Errorf("source.schema", "cannot be used with source.registry; keep the one that the producers use")
	default:
		return c.checkRegistryLogin("source.registry", r)
	}
}

func (c *Config) checkRegistryLogin(key string, r *registrySection) error {
	switch {
	case r.Password != "" && r.PasswordFile != "":
		return c.Errorf(key+".password_file", "cannot be used with password; keep one of the two")
	case r.Username == "" && r.Password+r.PasswordFile != "":
		return c.Errorf(key+".username", "is required with a password")
	case r.Username != "" && r.Password+r.PasswordFile == "":
		return c.Errorf(key+".username", "needs a password or a password_file")
	default:
		return nil
	}
}

// Schemas gives source.registry and source.schema, each nil if it is not set. It connects to nothing.
func (c *Config) Schemas() (registry.Registry, *registry.Schema, error) {
	var parts pipeline.Config
	err := c.openSchemas(&parts)
	return parts.Registry, parts.Schema, err
}

// openSchemas gives a pipeline its registry or its schema file. It reads files, and connects to nothing.
func (c *Config) openSchemas(parts *pipeline.Config) error {
	if c.schema != nil {
		schema, err := registry.ReadSchema(c.schema.File, c.schema.Message)
		if err != nil {
			return c.Errorf("source.schema.file", "%v", err)
		}
		parts.Schema = &schema
	}
	if c.registry == nil {
		return nil
	}
	client, err := c.openRegistry("source.registry", c.registry)
	if err == nil {
		parts.Registry = client
	}
	return err
}

// openRegistry reads the files of the section at a key, and connects to nothing.
func (c *Config) openRegistry(key string, r *registrySection) (*registry.Client, error) {
	reach, err := c.registryConfig(key, r)
	if err != nil {
		return nil, err
	}
	client, err := registry.New(reach)
	if err != nil {
		return nil, c.Errorf(key+".url", "%v", err)
	}
	return client, nil
}

func (c *Config) registryConfig(key string, r *registrySection) (reach registry.Config, err error) {
	reach = registry.Config{URL: r.URL, Username: r.Username, Password: r.Password, Subjects: r.Subjects}
	if r.PasswordFile != "" {
		if reach.Password, err = textfile.ReadSecret(r.PasswordFile); err != nil {
			return reach, c.Errorf(key+".password_file", "%v", err)
		}
	}
	if r.TLS != nil {
		reach.TLS, err = r.TLS.Load(func(file string, problem error) error { return c.Errorf(key+".tls."+file, "%v", problem) })
	}
	return reach, err
}

// describeSchemas is empty if records need no schema.
func (c *Config) describeSchemas() string {
	switch {
	case c.schema != nil:
		return fmt.Sprintf("%s of %s, for every record", cmp.Or(c.schema.Message, "that"), paths.Shorten(c.dir, c.schema.File))
	case c.registry == nil:
		return ""
	case c.registry.Username != "":
		return "from the registry at " + c.registry.URL + ", with a login"
	default:
		return "from the registry at " + c.registry.URL
	}
}
