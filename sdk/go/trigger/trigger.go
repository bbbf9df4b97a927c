// Package trigger makes a plugin export a trigger. A plugin that does not import it exports none.
package trigger

import (
	"fmt"

	"kreflex.dev/kreflex"
	"kreflex.dev/kreflex/internal/call"
)

var run = call.Unset[[]byte]("trigger")

// Handle sets the function that turns an event into actions. Call it from init. An error or a
// panic fails the attempt, and the host retries later.
func Handle[O, C any](handler func(kreflex.Event[O, C]) (kreflex.Outcome, error)) {
	run = call.Wrap(func(event kreflex.Event[O, C]) ([]byte, error) {
		outcome, err := handler(event)
		if err != nil {
			return nil, err
		}
		result, err := outcome.MarshalJSON()
		if err != nil {
			return nil, fmt.Errorf("cannot encode the outcome: %w", err)
		}
		return result, nil
	})
}
