package kreflex

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"kreflex.dev/kreflex/internal/exact"
	"kreflex.dev/kreflex/internal/host"
)

// The reasons why a query can fail. Test for them with errors.Is.
var (
	ErrDenied      = errors.New("denied")
	ErrInvalid     = errors.New("invalid")
	ErrUnavailable = errors.New("unavailable")
)

// Get reads one object, and returns nil if there is none.
func Get[T any](target Target) (*T, error) { return ask[*T]("get", target) }

// ListQuery selects objects of one kind.
type ListQuery struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Namespace defaults to all that the rule's allow covers.
	Namespace     string `json:"namespace,omitempty"`
	LabelSelector string `json:"labelSelector,omitempty"`
	FieldSelector string `json:"fieldSelector,omitempty"`
}

// List reads the objects that match.
func List[T any](query ListQuery) ([]T, error) { return ask[[]T]("list", query) }

// State reads a value that SetState saved. A key that is not set gives the zero value.
func State[T any](key string) (value T, found bool, err error) {
	saved, err := ask[*T]("state", map[string]string{"key": key})
	if saved == nil {
		return value, false, err
	}
	return *saved, true, nil
}

// Response is an endpoint's response.
type Response[T any] struct {
	Status int `json:"status"`
	// Headers has lower-case names.
	Headers map[string]string `json:"headers"`
	// Body is the decoded JSON, or a string if the endpoint sent something else.
	Body T `json:"body"`
}

// Fetch calls an endpoint now, with one of its queryMethods. No status counts as an error, so
// use json.RawMessage for T where failures have a body of another shape.
func Fetch[T any](request HTTP) (Response[T], error) { return ask[Response[T]]("http", request) }

// LogsQuery selects the end of a container's log.
type LogsQuery struct {
	// Target is a Pod.
	Target Target `json:"target"`
	// Container is needed if the Pod has several.
	Container string `json:"container,omitempty"`
	// Previous reads the log from before the container's last restart.
	Previous bool `json:"previous,omitempty"`
	// TailLines defaults to 100.
	TailLines    int `json:"tailLines,omitempty"`
	SinceSeconds int `json:"sinceSeconds,omitempty"`
}

// Logs reads up to 1 MiB of a container's log.
func Logs(query LogsQuery) (string, error) { return ask[string]("logs", query) }

func ask[T any](name string, query any) (T, error) {
	var response, none T
	request, err := json.Marshal(map[string]any{name: query})
	if err != nil {
		return none, fmt.Errorf("cannot encode the %s query: %w", name, err)
	}
	encoded, err := host.Current.Query(request)
	if err != nil {
		return none, classify(err)
	}
	if err := exact.Unmarshal(encoded, &response); err != nil {
		return none, fmt.Errorf("cannot decode the response to the %s query: %w", name, err)
	}
	return response, nil
}

func classify(err error) error {
	for _, reason := range []error{ErrDenied, ErrInvalid, ErrUnavailable} {
		if rest, ok := strings.CutPrefix(err.Error(), reason.Error()+":"); ok {
			return fmt.Errorf("%w:%s", reason, rest)
		}
	}
	return err
}
