// Calls a webhook once when an Argo Workflow succeeds.
package main

import (
	"fmt"
	"maps"
	"time"

	"kreflex.dev/kreflex"
	"kreflex.dev/kreflex/filter"
	"kreflex.dev/kreflex/trigger"
)

const rememberFor = 30 * 24 * time.Hour

type event = kreflex.Event[workflow, kreflex.Object]

type workflow struct {
	kreflex.Resource
	Status struct {
		Phase                 string
		StartedAt, FinishedAt *string
		Outputs               struct {
			Parameters []struct {
				Name  string
				Value any
			}
		}
	}
}

func (w *workflow) hasSucceeded() bool { return w != nil && w.Status.Phase == "Succeeded" }

func init() {
	filter.Handle(isNewSuccess)
	trigger.Handle(report)
}

// isNewSuccess passes the transition to Succeeded, and none of the edits that Argo makes afterwards.
// Added counts too, since a Workflow can begin and end while the host is down.
func isNewSuccess(e event) (bool, error) {
	isPresent := e.Type == kreflex.Added || e.Type == kreflex.Existing || e.Type == kreflex.Modified
	return isPresent && e.Object.hasSucceeded() && !e.OldObject.hasSucceeded(), nil
}

// report remembers the UID, since a Workflow can reach Succeeded twice: by `argo retry`, or by
// leaving and rejoining a selector.
func report(e event) (kreflex.Outcome, error) {
	metadata, status := e.Object.Metadata, e.Object.Status
	key := "reported/" + metadata.UID
	isReported, _, err := kreflex.State[bool](key)
	if err != nil || isReported || !e.Object.hasSucceeded() {
		return kreflex.Outcome{}, err
	}

	// Neither map may be nil, which would be sent as null.
	labels, outputs := map[string]string{}, kreflex.Object{}
	maps.Copy(labels, metadata.Labels)
	for _, parameter := range status.Outputs.Parameters {
		outputs[parameter.Name] = parameter.Value
	}
	body := kreflex.Object{
		"text":       fmt.Sprintf("Workflow %s/%s succeeded", metadata.Namespace, metadata.Name),
		"namespace":  metadata.Namespace,
		"name":       metadata.Name,
		"uid":        metadata.UID,
		"labels":     labels,
		"startedAt":  status.StartedAt,
		"finishedAt": status.FinishedAt,
		"outputs":    outputs,
	}
	// The UID is saved after the call, so that a report that failed can be retried.
	mark := kreflex.SetState{Key: key, Value: true, TTL: rememberFor}
	return kreflex.Do(kreflex.HTTP{Endpoint: "receiver", Body: body}, mark), nil
}

// The host calls the handlers that init sets, and never main.
func main() {}
