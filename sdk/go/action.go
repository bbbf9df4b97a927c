package kreflex

import (
	"encoding/json"
	"time"
)

// Action is something for the host to do: a Create, Apply, Patch, Delete, Evict, Own, KubeEvent,
// HTTP, SetState, Metric or Log. Fields of type any take whatever encoding/json can encode.
type Action interface{ actionName() string }

// Create creates an object. With generateName, a retry never makes a second one.
type Create struct {
	Object   any      `json:"object"`
	IfExists IfExists `json:"ifExists,omitempty"`
}

// IfExists says what Create does when the name is taken.
type IfExists string

// The default is FailIfExists.
const (
	FailIfExists IfExists = "fail"
	SkipIfExists IfExists = "skip"
)

// Apply is a server-side apply.
type Apply struct {
	Object any `json:"object"`
	// Force takes over fields that another manager owns.
	Force bool `json:"force,omitempty"`
}

// Patch patches an object or one of its subresources.
type Patch struct {
	Target      Target    `json:"target"`
	Patch       any       `json:"patch"`
	Type        PatchType `json:"type,omitempty"`
	Subresource string    `json:"subresource,omitempty"`
}

// PatchType is the format of a patch.
type PatchType string

// The default is MergePatch.
const (
	MergePatch     PatchType = "merge"
	JSONPatch      PatchType = "json"
	StrategicPatch PatchType = "strategic"
)

// Delete deletes an object, and succeeds if it is gone already.
type Delete struct {
	Target      Target      `json:"target"`
	Propagation Propagation `json:"propagation,omitempty"`
}

// Propagation says what becomes of a deleted object's dependents.
type Propagation string

// The propagation policies of Kubernetes.
const (
	Background Propagation = "Background"
	Foreground Propagation = "Foreground"
	Orphan     Propagation = "Orphan"
)

// Evict evicts Pods, within their disruption budgets. Each is tried, and only those that are
// refused are tried again.
type Evict struct {
	Targets []Target `json:"targets"`
}

// MarshalJSON writes nil Targets as an empty array.
func (e Evict) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string][]Target{"targets": append([]Target{}, e.Targets...)})
}

// Own applies a set of objects and prunes those that it listed last time and lists no more.
type Own struct {
	// Objects, when empty or nil, prunes the whole set.
	Objects []any   `json:"objects"`
	Set     string  `json:"set,omitempty"`
	Mode    OwnMode `json:"mode,omitempty"`
	// Adopt takes over an existing object of the same name, unless a loaded rule owns it.
	Adopt bool `json:"adopt,omitempty"`
	// Namespaces puts each object in each of these. An empty slice prunes the whole set, whereas
	// nil leaves each object in its own namespace, so start a computed list from []string{}.
	Namespaces []string `json:"namespaces,omitzero"`
}

// MarshalJSON writes nil Objects as an empty array.
func (o Own) MarshalJSON() ([]byte, error) {
	type plain Own
	if o.Objects == nil {
		o.Objects = []any{}
	}
	return json.Marshal(plain(o))
}

// OwnMode says how closely Own holds an object to its manifest.
type OwnMode string

// The default is OwnSync.
const (
	OwnSync OwnMode = "sync"
	OwnOnce OwnMode = "once"
	// OwnExact also removes what others add outside metadata and status.
	OwnExact OwnMode = "exact"
)

// KubeEvent records a Kubernetes Event on the event's object.
type KubeEvent struct {
	Reason  string        `json:"reason"`
	Message string        `json:"message"`
	Type    KubeEventType `json:"type,omitempty"`
}

// KubeEventType is the type of a Kubernetes Event.
type KubeEventType string

// The default is NormalEvent.
const (
	NormalEvent  KubeEventType = "Normal"
	WarningEvent KubeEventType = "Warning"
)

// HTTP is a request to one of the rule's endpoints.
type HTTP struct {
	Endpoint string `json:"endpoint"`
	// Method defaults to POST in an action and to GET in Fetch.
	Method string `json:"method,omitempty"`
	// Path is added to the endpoint's URL and may end in a query string.
	Path    string            `json:"path,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// Body is sent as JSON.
	Body any `json:"body,omitempty"`
	// Text is sent as it is, instead of Body.
	Text string `json:"text,omitempty"`
	// CloudEvent is true, or a map of attributes such as type and source.
	CloudEvent any `json:"cloudEvent,omitempty"`
	// SuccessWhen is CEL on response. By default any 2xx status is success.
	SuccessWhen string `json:"successWhen,omitempty"`
	// SaveAs is a state key for the response.
	SaveAs string `json:"saveAs,omitempty"`
}

// SetState saves a value in the rule's durable state. A nil Value deletes the key.
type SetState struct {
	Key   string `json:"key"`
	Value any    `json:"value"`
	// TTL is how long the value lasts. Zero is for ever.
	TTL time.Duration `json:"-"`
}

// MarshalJSON writes TTL as text.
func (s SetState) MarshalJSON() ([]byte, error) {
	type plain SetState
	return json.Marshal(struct {
		plain
		TTL duration `json:"ttl,omitempty"`
	}{plain(s), duration(s.TTL)})
}

// Metric updates a Prometheus metric.
type Metric struct {
	Name   string            `json:"name"`
	Kind   MetricKind        `json:"kind,omitempty"`
	Value  float64           `json:"value"`
	Labels map[string]string `json:"labels,omitempty"`
}

// MetricKind is the kind of a metric.
type MetricKind string

// The default is Counter.
const (
	Counter   MetricKind = "counter"
	Gauge     MetricKind = "gauge"
	Histogram MetricKind = "histogram"
)

// Log writes a line after the actions before it have run. Logf writes a line immediately.
type Log struct {
	Message string `json:"message"`
	Level   Level  `json:"level,omitempty"`
}

func (Create) actionName() string    { return "create" }
func (Apply) actionName() string     { return "apply" }
func (Patch) actionName() string     { return "patch" }
func (Delete) actionName() string    { return "delete" }
func (Evict) actionName() string     { return "evict" }
func (Own) actionName() string       { return "own" }
func (KubeEvent) actionName() string { return "kubeEvent" }
func (HTTP) actionName() string      { return "http" }
func (SetState) actionName() string  { return "setState" }
func (Metric) actionName() string    { return "metric" }
func (Log) actionName() string       { return "log" }
