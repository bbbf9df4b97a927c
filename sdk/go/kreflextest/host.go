// Package kreflextest stands in for the host, so that "go test" can call a plugin's functions.
package kreflextest

import (
	"encoding/json"
	"fmt"
	"testing"

	"kreflex.dev/kreflex"
	"kreflex.dev/kreflex/internal/exact"
	"kreflex.dev/kreflex/internal/host"
)

// Host responds to queries from its fields and collects logs. A query whose function is nil is
// denied. Responses pass through JSON, as real ones do.
type Host struct {
	Get   func(kreflex.Target) (any, error)
	List  func(kreflex.ListQuery) ([]any, error)
	Fetch func(kreflex.HTTP) (kreflex.Response[any], error)
	State map[string]any
	Logs  []kreflex.Log
	// PodLogs responds to kreflex.Logs.
	PodLogs func(kreflex.LogsQuery) (string, error)
}

// Install makes h the host until the test ends. There is one host per process, so such a test
// must not be parallel.
func (h *Host) Install(t testing.TB) {
	previous := host.Current
	host.Current = adapter{h}
	t.Cleanup(func() { host.Current = previous })
}

type adapter struct{ *Host }

func (a adapter) Log(level, message string) {
	a.Logs = append(a.Logs, kreflex.Log{Level: kreflex.Level(level), Message: message})
}

func (a adapter) Query(request []byte) ([]byte, error) {
	var query struct {
		Get   *kreflex.Target
		List  *kreflex.ListQuery
		HTTP  *kreflex.HTTP
		Logs  *kreflex.LogsQuery
		State *struct{ Key string }
	}
	if err := exact.Unmarshal(request, &query); err != nil {
		return nil, err
	}
	switch {
	case query.State != nil:
		return json.Marshal(a.State[query.State.Key])
	case query.Get != nil && a.Get != nil:
		return encode(a.Get(*query.Get))
	case query.List != nil && a.List != nil:
		return encode(a.List(*query.List))
	case query.HTTP != nil && a.Fetch != nil:
		return encode(a.Fetch(*query.HTTP))
	case query.Logs != nil && a.PodLogs != nil:
		return encode(a.PodLogs(*query.Logs))
	}
	return nil, fmt.Errorf("%w: the test host has no response to %s", kreflex.ErrDenied, request)
}

func encode(response any, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return json.Marshal(response)
}
