// Restarts a Deployment when a ConfigMap that it uses changes.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"kreflex.dev/kreflex"
	"kreflex.dev/kreflex/trigger"
)

// absent is the digest of a ConfigMap that has never been seen.
const absent = "absent"

type event = kreflex.Event[deployment, struct{}]

// digests maps a ConfigMap's name to the digest of the data that the Pods were started with.
type digests = map[string]string

type content struct {
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string]string `json:"binaryData,omitempty"`
}

func init() { trigger.Handle(reload) }

func reload(e event) (kreflex.Outcome, error) {
	key := "digests/" + e.Object.Metadata.UID
	if e.Type == kreflex.Deleted || e.Type == kreflex.Left {
		return kreflex.Do(kreflex.SetState{Key: key}), nil
	}
	before, _, err := kreflex.State[digests](key)
	if err != nil {
		return kreflex.Outcome{}, err
	}

	now := digests{}
	var changed []string
	for _, name := range e.Object.Spec.Template.Spec.configMaps() {
		if now[name], err = digest(e.Object.Metadata.Namespace, name); err != nil {
			return kreflex.Outcome{}, err
		}
		switch last, known := before[name]; {
		case !known:
			// The edit that added this ConfigMap has already started a rollout.
		case now[name] == absent:
			// New Pods might not start without the ConfigMap, so the running Pods stay.
			now[name] = last
		case now[name] != last:
			changed = append(changed, name)
		}
	}

	var actions []kreflex.Action
	if len(changed) > 0 {
		message := "Restarting for a change in ConfigMap " + strings.Join(changed, ", ")
		actions = append(actions, restart(e), kreflex.KubeEvent{Reason: "ConfigChanged", Message: message})
	}
	if !maps.Equal(before, now) {
		actions = append(actions, kreflex.SetState{Key: key, Value: now})
	}
	return kreflex.Do(actions...), nil
}

func digest(namespace, name string) (string, error) {
	target := kreflex.Target{APIVersion: "v1", Kind: "ConfigMap", Namespace: namespace, Name: name}
	found, err := kreflex.Get[content](target)
	if found == nil {
		return absent, err
	}
	sorted, err := json.Marshal(found)
	return fmt.Sprintf("%.8x", sha256.Sum256(sorted)), err
}

// restart changes the Pod template. It uses the event's id, which is unique and the same on a retry.
func restart(e event) kreflex.Patch {
	type object = kreflex.Object
	annotations := object{"kreflex.dev/restarted-by": e.ID}
	return kreflex.Patch{
		Target: e.Object.Target(),
		Patch:  object{"spec": object{"template": object{"metadata": object{"annotations": annotations}}}},
	}
}

// The host calls the handler that init sets, and never main.
func main() {}
