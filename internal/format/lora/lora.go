// Package lora knows the names and ranks of the factors of a LoRA adapter.
package lora

import "strings"

// factorNames has PEFT's names for the two factors of a pair.
var factorNames = [][2]string{{"lora_A", "lora_B"}, {"lora_embedding_A", "lora_embedding_B"}}

// Partner gives the name of a factor's other half, or nothing if the name is not a factor's.
func Partner(name string) (partner string, isA bool) {
	for _, names := range factorNames {
		for side, own := range names {
			if at := strings.LastIndex(name, own); at >= 0 {
				return name[:at] + names[1-side] + name[at+len(own):], side == 0
			}
		}
	}
	return "", false
}
