// Package call runs an author's function on an event in JSON.
package call

import (
	"encoding/json"
	"fmt"
	"path"
	"runtime"
	"strings"

	"kreflex.dev/kreflex"
	"kreflex.dev/kreflex/internal/exact"
)

// Wrap returns a function that decodes an event for handler and turns a panic into an error.
func Wrap[O, C, R any](handler func(kreflex.Event[O, C]) (R, error)) func([]byte) (R, error) {
	return func(input []byte) (result R, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v%s", cause, panicSite())
			}
		}()
		event, err := decode[O, C](input)
		if err != nil {
			return result, err
		}
		return handler(event)
	}
}

// Unset is the handler until the export's Handle is called.
func Unset[R any](export string) func([]byte) (R, error) {
	return func([]byte) (none R, _ error) {
		return none, fmt.Errorf("no %[1]s is set: call %[1]s.Handle from init, as main never runs", export)
	}
}

func decode[O, C any](input []byte) (kreflex.Event[O, C], error) {
	// The outer Config shadows the inner one, so that only the config is decoded strictly.
	var wire struct {
		kreflex.Event[O, C]
		Config json.RawMessage `json:"config"`
	}
	if err := exact.Unmarshal(input, &wire); err != nil {
		return wire.Event, fmt.Errorf("cannot decode the event: %w", err)
	}
	if len(wire.Config) > 0 {
		if err := exact.UnmarshalStrict(wire.Config, &wire.Event.Config); err != nil {
			return wire.Event, fmt.Errorf("invalid config: %w", err)
		}
	}
	return wire.Event, nil
}

// panicSite names the line that panicked. It works only inside the deferred function of Wrap.
func panicSite() string {
	var stack [32]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(3, stack[:])])
	for {
		frame, more := frames.Next()
		if !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, "internal/") {
			return fmt.Sprintf(" (%s:%d)", path.Base(frame.File), frame.Line)
		}
		if !more {
			return ""
		}
	}
}
