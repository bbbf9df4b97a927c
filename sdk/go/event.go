// Package kreflex defines the events, actions and queries of a kreflex plugin.
//
// A plugin is a main package that calls filter.Handle, trigger.Handle or both from an init
// function. Package kreflextest stands in for the host under "go test".
package kreflex

import (
	"encoding/json"
	"time"
)

// EventType says what happened.
type EventType string

// The types of event. Later hosts may add more.
const (
	Added    EventType = "Added"
	Modified EventType = "Modified"
	Deleted  EventType = "Deleted"
	Left     EventType = "Left"
	Existing EventType = "Existing"
	Deleting EventType = "Deleting"
	Resync   EventType = "Resync"
	Schedule EventType = "Schedule"
	Webhook  EventType = "Webhook"
	Startup  EventType = "Startup"
	Batch    EventType = "Batch"
)

// Event is one occurrence. O is the type of the object and C that of the plugin's config; both
// are decoded by encoding/json. A config field that C lacks is an error.
type Event[O, C any] struct {
	// ID stays the same on every retry.
	ID     string    `json:"id"`
	Type   EventType `json:"type"`
	Rule   string    `json:"rule"`
	Source string    `json:"source"`
	Time   time.Time `json:"time"`
	// Attempt counts from 1.
	Attempt int `json:"attempt"`
	// Recovered is set when the host inferred the event from a fresh list.
	Recovered bool `json:"recovered"`
	// Object is the zero value for schedules, webhooks and startup.
	Object O `json:"object"`
	// OldObject is nil unless Type is Modified.
	OldObject *O `json:"oldObject"`
	// Data holds the details of a schedule, a webhook or a resync.
	Data   json.RawMessage `json:"data"`
	Config C               `json:"config"`
}

// Object is any JSON object. The SDK decodes the numbers in one as json.Number, so that 64-bit
// integers stay exact.
type Object = map[string]any

// Resource is the part that all Kubernetes objects share. Embed it in a struct that adds the
// fields you read: decoding is cheaper the fewer there are.
type Resource struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   Metadata `json:"metadata"`
}

// Metadata is an object's metadata.
type Metadata struct {
	Name              string            `json:"name,omitempty"`
	GenerateName      string            `json:"generateName,omitempty"`
	Namespace         string            `json:"namespace,omitempty"`
	UID               string            `json:"uid,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	Generation        int64             `json:"generation,omitempty"`
	CreationTimestamp time.Time         `json:"creationTimestamp,omitzero"`
	DeletionTimestamp time.Time         `json:"deletionTimestamp,omitzero"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
	Finalizers        []string          `json:"finalizers,omitempty"`
	OwnerReferences   []OwnerReference  `json:"ownerReferences,omitempty"`
}

// OwnerReference names an object's owner.
type OwnerReference struct {
	APIVersion         string `json:"apiVersion"`
	Kind               string `json:"kind"`
	Name               string `json:"name"`
	UID                string `json:"uid"`
	Controller         bool   `json:"controller,omitempty"`
	BlockOwnerDeletion bool   `json:"blockOwnerDeletion,omitempty"`
}

// Target names one Kubernetes object.
type Target struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Namespace defaults to the event's, else the host's.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// UID, when set, excludes a later object of the same name.
	UID string `json:"uid,omitempty"`
}

// Target returns the target for this object, including its UID.
func (r Resource) Target() Target {
	return Target{
		APIVersion: r.APIVersion,
		Kind:       r.Kind,
		Namespace:  r.Metadata.Namespace,
		Name:       r.Metadata.Name,
		UID:        r.Metadata.UID,
	}
}
