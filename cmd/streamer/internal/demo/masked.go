package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

// ShowMasked reads an update from the topic, as anybody with access to Kafka could, and describes it.
func (d *Devices) ShowMasked(ctx context.Context) (text string, err error) {
	topic := d.name + ".updates"
	partitions, err := d.client.Partitions(ctx, topic)
	if err != nil {
		return "", err
	}
	for _, partition := range partitions {
		found, err := d.client.LastValue(ctx, topic, partition, func(value kafka.Value) (err error) {
			text, err = describeMasked(topic, value)
			return err
		})
		if found || err != nil {
			return text, err
		}
	}
	return "", fmt.Errorf("%s is empty", topic)
}

func describeMasked(topic string, value kafka.Value) (string, error) {
	const shown, wordSize = 5, 4
	decoder := schemas.NewDecoder()
	rows, err := decoder.Decode(value.Key, value.Data)
	if err != nil {
		return "", err
	}
	var update schemas.Update
	if rows == 1 {
		if err := decoder.Row(0, &update); err != nil {
			return "", err
		}
	}
	if len(update.Variables) != 1 || update.Variables[0].DType != schemas.Uint32 || update.Variables[0].Len() < shown {
		return "", errors.New("the newest update is not masked on 32 bits")
	}
	masked := update.Variables[0]
	words := make([]uint32, shown)
	for i := range words {
		words[i] = binary.LittleEndian.Uint32(masked.Data[i*wordSize:])
	}
	return fmt.Sprintf("In place of the update of %q for round %d, %s holds:\n"+
		"  masked     %d, the first of %d random-looking words\n"+
		"  update_id  %.40s…, the mask's seed, sealed to the helper\n",
		update.ClientID, update.Round, topic, words, masked.Len(), update.UpdateID), nil
}
