package kreflex

import (
	"encoding/json"
	"fmt"
	"time"
)

// Outcome is what a trigger returns. The zero value does nothing.
type Outcome struct {
	Actions []Action
	// RequeueAfter, unless zero, asks for a Resync after this long.
	RequeueAfter time.Duration
	// Fail gives up on the event: it becomes a dead letter with this reason and no action runs.
	// Return an error instead to have the event retried.
	Fail string
}

// Do returns an outcome with these actions.
func Do(actions ...Action) Outcome { return Outcome{Actions: actions} }

// MarshalJSON writes the outcome as the host reads it.
func (o Outcome) MarshalJSON() ([]byte, error) {
	actions := make([]map[string]Action, len(o.Actions))
	for i, action := range o.Actions {
		if action == nil {
			return nil, fmt.Errorf("action %d is nil", i)
		}
		actions[i] = map[string]Action{action.actionName(): action}
	}
	return json.Marshal(struct {
		Actions      []map[string]Action `json:"actions,omitempty"`
		RequeueAfter duration            `json:"requeueAfter,omitempty"`
		Fail         string              `json:"fail,omitempty"`
	}{actions, duration(o.RequeueAfter), o.Fail})
}

// duration is written in whole seconds, or else rounded up to a millisecond.
type duration time.Duration

func (d duration) MarshalText() ([]byte, error) {
	// A deadline that has just passed gives a negative duration, which means "now".
	ms := max(1, (time.Duration(d)-1).Milliseconds()+1)
	if ms%1000 == 0 {
		return fmt.Appendf(nil, "%ds", ms/1000), nil
	}
	return fmt.Appendf(nil, "%dms", ms), nil
}
