package config

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/schemas"
)

// Report describes a valid config.
type Report struct {
	File string `json:"file"`
	// Summary says what the pipeline would do.
	Summary []Line `json:"summary"`
	// Warnings are settings that are legal, but probably not what was meant.
	Warnings []*Error `json:"warnings"`
}

// Line is one fact in a Report, such as how rounds close.
type Line struct {
	Label string `json:"label"`
	Text  string `json:"text"`
}

// Check reads the files that the config names, and finds every fault that can be
// found with no broker and no write.
func (c *Config) Check() (Report, error) {
	model, err := c.check()
	if err != nil {
		return Report{}, err
	}
	report := Report{File: c.file, Summary: c.describe(model), Warnings: append([]*Error{}, c.warnings(model)...)}
	options := c.Files()
	for i, pattern := range c.paths {
		if _, err := options.Match(pattern); err != nil {
			report.Warnings = append(report.Warnings, c.Errorf(fmt.Sprintf("source.files.paths[%d]", i), "%v", err))
		}
	}
	return report, nil
}

// check gives the initial model, if there is one.
func (c *Config) check() (schemas.Model, error) {
	if _, err := c.cluster(); err != nil {
		return nil, err
	}
	if _, err := c.secret(); err != nil {
		return nil, err
	}
	model, err := c.model()
	if err != nil {
		return nil, err
	}
	if model != nil {
		rule, err := training.New(c.withoutOptimizer().training)
		if err != nil {
			return nil, c.locate(err)
		}
		if _, err := rule.Start(model); err != nil {
			return nil, c.Errorf("model.init", "%v", err)
		}
	}
	if err := c.checkXLA(model); err != nil {
		return nil, err
	}
	return model, c.checkPaths()
}

// checkPaths reports a file where the pipeline needs a folder, or the reverse.
func (c *Config) checkPaths() error {
	type use struct {
		key, path string
		folder    bool
	}
	uses := []use{{"state.dir", c.state.Dir, true}}
	if c.needsBroker() && c.kafka.Embedded() {
		uses = append(uses, use{"source.kafka.data", c.kafka.Data, true})
	}
	for i, release := range c.releases {
		if key, path := release.Path(); path != "" {
			uses = append(uses, use{fmt.Sprintf("release[%d].%s", i, key), path, release.CSV == nil})
		}
	}
	for _, u := range uses {
		// What is missing will be created, under the nearest folder that exists.
		path, folder := u.path, u.folder
		info, err := os.Stat(path)
		for ; err != nil && path != filepath.Dir(path); info, err = os.Stat(path) {
			path, folder = filepath.Dir(path), true
		}
		switch {
		case err != nil:
			return c.Errorf(u.key, "%v", err)
		case folder && !info.IsDir():
			return c.Errorf(u.key, "%s is a file, where a folder is needed", path)
		case !folder && info.IsDir():
			return c.Errorf(u.key, "%s is a folder, where a file is needed", path)
		}
	}
	return nil
}
