package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
)

// Register gives the id of an Avro schema, and adds it to a subject that lacks it. A user
// who may only read gets the id of a schema that somebody else has added.
func (c *Client) Register(ctx context.Context, subject, avroSchema string) (int32, error) {
	// A map of strings always encodes.
	content, _ := json.Marshal(map[string]string{"schema": avroSchema})
	path := "/subjects/" + url.PathEscape(subject)
	var stored storedSchema
	err := c.ask(ctx, http.MethodPost, path+"/versions", bytes.NewReader(content), &stored, c.refusalToRegister)
	if errors.Is(err, errForbidden) && c.ask(ctx, http.MethodPost, path, bytes.NewReader(content), &stored, c.refusal) == nil {
		err = nil
	}
	if err == nil && stored.ID <= 0 {
		err = c.unavailable(fmt.Errorf("its answer holds no id; %w", errNoSuchPath))
	}
	if err != nil {
		return 0, fmt.Errorf("registering a schema for subject %s: %w", subject, err)
	}
	return stored.ID, nil
}

func (c *Client) refusalToRegister(response *http.Response, body []byte) error {
	var stated struct {
		Message string `json:"message"`
	}
	// A body that is not the registry's leaves the message empty.
	_ = json.Unmarshal(body, &stated)
	switch response.StatusCode {
	case http.StatusForbidden:
		return c.unavailable(fmt.Errorf("writing is %w; let the user write the subject", errForbidden))
	case http.StatusConflict:
		return fmt.Errorf("it is incompatible with an earlier one, as when a column changes its type; rename that column, "+
			"or lower the subject's compatibility level. The registry says %.500q", stated.Message)
	case http.StatusUnprocessableEntity:
		return fmt.Errorf("the registry refuses it, and says %.500q", stated.Message)
	default:
		return c.refusal(response, body)
	}
}
