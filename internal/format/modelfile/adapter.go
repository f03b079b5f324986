package modelfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fedstreamer/streamer/internal/format/textfile"
)

// loraScale is the part of adapter_config.json from which PEFT works out each layer's scale.
type loraScale struct {
	Rank   int     `json:"r"`
	Alpha  float64 `json:"lora_alpha"`
	RSLoRA bool    `json:"use_rslora"`
	// The patterns are Python's regular expressions and the first match wins, so they pass as they are.
	Ranks  json.RawMessage `json:"rank_pattern,omitempty"`
	Alphas json.RawMessage `json:"alpha_pattern,omitempty"`
}

// AdapterScale gives the JSON of the settings that scale a LoRA adapter, or ""
// if path is not the folder of one.
func AdapterScale(path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() || !holds(path, adapterConfig) {
		return "", nil
	}
	path = filepath.Join(path, adapterConfig)
	var config struct {
		Type string `json:"peft_type"`
		loraScale
	}
	if err := readJSON(path, &config); err != nil {
		return "", err
	}
	switch {
	case config.Type == "":
		return "", fmt.Errorf("%s has no peft_type", path)
	case config.Type != "LORA":
		return "", nil
	case config.Rank < 1 || config.Alpha <= 0:
		return "", fmt.Errorf("%s: r and lora_alpha must both be given, and above 0", path)
	case !allPositive(config.Ranks) || !allPositive(config.Alphas):
		return "", fmt.Errorf("%s: rank_pattern and alpha_pattern must map patterns to numbers above 0", path)
	}
	config.Ranks, config.Alphas = unlessEmpty(config.Ranks), unlessEmpty(config.Alphas)
	scale, err := json.Marshal(config.loraScale)
	return string(scale), err
}

// unlessEmpty gives one form to no patterns, so that equal settings have equal text.
func unlessEmpty(patterns json.RawMessage) json.RawMessage {
	if !bytes.ContainsRune(patterns, ':') {
		return nil
	}
	return patterns
}

func allPositive(patterns json.RawMessage) bool {
	var numbers map[string]float64
	if patterns != nil && json.Unmarshal(patterns, &numbers) != nil {
		return false
	}
	for _, number := range numbers {
		if number <= 0 {
			return false
		}
	}
	return true
}

// retargeted gives an adapter_config.json that targets just these layers.
func retargeted(config []byte, layers []string) ([]byte, error) {
	text, err := textfile.Decode(config)
	if err != nil {
		return nil, err
	}
	// Raw values keep the order of the patterns.
	var settings map[string]json.RawMessage
	if err := json.Unmarshal([]byte(withoutNonFinite(text)), &settings); err != nil {
		return nil, err
	}
	for _, narrowing := range []string{"exclude_modules", "layers_to_transform", "layers_pattern"} {
		delete(settings, narrowing)
	}
	if settings["target_modules"], err = json.Marshal(layers); err != nil {
		return nil, err
	}
	return json.MarshalIndent(settings, "", "  ")
}
