// A WASI command with no SDK: an ordinary program that reads and prints. See ../README.md for
// what it does.
//
//	GOOS=wasip1 GOARCH=wasm go build -o plugin.wasm main.go
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
)

type event struct {
	Object struct {
		Metadata struct {
			Name   string
			Labels map[string]string
		}
		Spec json.RawMessage
	}
	Config map[string]any
}

func handle(role string, e event) (any, error) {
	switch role {
	case "filter":
		label, ok := e.Config["label"].(string)
		if !ok {
			return nil, errors.New("config.label must be a string")
		}
		_, found := e.Object.Metadata.Labels[label]
		return found, nil
	case "trigger":
		log.Println("saving", e.Object.Metadata.Name)
		save := map[string]any{"key": e.Object.Metadata.Name, "value": e.Object.Spec}
		return map[string]any{"actions": []any{map[string]any{"setState": save}}}, nil
	}
	return nil, fmt.Errorf("expected the argument filter or trigger, not %q", role)
}

func main() {
	log.SetFlags(0)
	var e event
	if err := json.NewDecoder(os.Stdin).Decode(&e); err != nil {
		log.Fatal(err)
	}
	result, err := handle(os.Args[len(os.Args)-1], e)
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
		log.Fatal(err)
	}
}
