// The conformance plugin in Go. ../README.md says what it must do.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	k "kreflex.dev/kreflex"
	"kreflex.dev/kreflex/filter"
	"kreflex.dev/kreflex/trigger"
)

type config struct {
	Label string `json:"label"`
}

type widget struct {
	k.Resource
	Spec k.Object `json:"spec"`
}

type event = k.Event[widget, config]

var pod = k.Target{APIVersion: "v1", Kind: "Pod", Name: "web"}

var filterCalls, triggerCalls int

func init() {
	filter.Handle(hasLabel)
	trigger.Handle(act)
}

func main() {}

func count(export string, calls *int) {
	if *calls++; *calls%1000 == 0 {
		k.Logf(k.LevelInfo, "%s call %d", export, *calls)
	}
}

func misbehave(e event, export string) error {
	switch e.Object.Metadata.Annotations["do"] {
	case export + "-error":
		return errors.New("no luck: blåbær")
	case export + "-panic":
		return errors.New(e.Object.Metadata.Finalizers[7])
	}
	return nil
}

func hasLabel(e event) (bool, error) {
	count("filter", &filterCalls)
	if e.Config.Label == "" {
		return false, errors.New("config.label is missing")
	}
	_, found := e.Object.Metadata.Labels[e.Config.Label]
	return found, misbehave(e, "filter")
}

func act(e event) (k.Outcome, error) {
	count("trigger", &triggerCalls)
	switch e.Object.Metadata.Annotations["do"] {
	case "":
		return save(e.Object)
	case "actions":
		return everyAction(e.Object), nil
	case "queries":
		return everyQuery()
	case "denied":
		_, err := k.Get[k.Object](k.Target{APIVersion: "v1", Kind: "Secret", Name: "key"})
		return report(errors.Is(err, k.ErrDenied)), nil
	case "denied-uncaught":
		_, err := k.Fetch[any](k.HTTP{Endpoint: "elsewhere"})
		return k.Outcome{}, err
	case "event":
		old := e.OldObject.Spec
		return report([]any{e.ID, e.Type, e.Rule, e.Source, e.Time, e.Attempt, e.Recovered, old, e.Data, e.Config.Label}), nil
	case "send":
		return k.Do(k.HTTP{Endpoint: "api", Body: e.Object.Spec}), nil
	case "increment":
		n, err := e.Object.Spec["n"].(json.Number).Int64()
		return report(n + 1), err
	case "logs":
		for _, level := range []k.Level{k.LevelDebug, k.LevelInfo, k.LevelWarn, k.LevelError} {
			k.Logf(level, "at %s", level)
		}
		fmt.Println("printed")
	case "fail":
		return k.Outcome{Fail: "beyond repair"}, nil
	}
	return k.Outcome{}, misbehave(e, "trigger")
}

func report(value any) k.Outcome { return k.Do(k.SetState{Key: "report", Value: value}) }

func save(object widget) (k.Outcome, error) {
	name := object.Metadata.Name
	actions := []k.Action{k.SetState{Key: name, Value: object.Spec}}
	saved, found, err := k.State[any](name)
	if found {
		actions = append(actions, k.SetState{Key: name + "/previous", Value: saved})
	} else {
		k.Logf(k.LevelInfo, "saving %s", name)
	}
	return k.Do(actions...), err
}

func everyAction(object widget) k.Outcome {
	child := k.Object{"apiVersion": "v1", "kind": "ConfigMap", "metadata": k.Object{"name": "child"}}
	target := k.Target{APIVersion: "v1", Kind: "ConfigMap", Name: "child"}
	return k.Outcome{RequeueAfter: 30 * time.Second, Actions: []k.Action{
		k.Create{Object: child},
		k.Create{Object: child, IfExists: k.SkipIfExists},
		k.Apply{Object: child},
		k.Apply{Object: child, Force: true},
		k.Patch{Target: target, Patch: k.Object{"data": nil}},
		k.Patch{Target: target, Patch: k.Object{}, Type: k.StrategicPatch},
		k.Patch{Target: object.Target(), Patch: []k.Object{{"op": "remove", "path": "/status"}}, Type: k.JSONPatch, Subresource: "status"},
		k.Delete{Target: target},
		k.Delete{Target: target, Propagation: k.Orphan},
		k.Evict{},
		k.Evict{Targets: []k.Target{pod}},
		k.Own{},
		k.Own{Objects: []any{child}, Set: "children", Mode: k.OwnOnce},
		k.Own{Objects: []any{child}, Set: "copies", Mode: k.OwnExact, Adopt: true, Namespaces: []string{"a", "b"}},
		k.Own{Objects: []any{child}, Set: "none", Namespaces: []string{}},
		k.KubeEvent{Reason: "Seen", Message: "fine"},
		k.KubeEvent{Reason: "Seen", Message: "odd", Type: k.WarningEvent},
		k.HTTP{Endpoint: "api", Text: "plain"},
		k.HTTP{
			Endpoint: "api", Method: "PUT", Path: "/x?y=1", Headers: map[string]string{"x-a": "b"},
			Body: k.Object{"snake_case": 1}, CloudEvent: true, SuccessWhen: "response.status < 500", SaveAs: "reply",
		},
		k.SetState{Key: "gone"},
		k.SetState{Key: "kept", Value: false, TTL: 1500 * time.Millisecond},
		k.Metric{Name: "seen", Value: 1.5},
		k.Metric{Name: "depth", Kind: k.Gauge, Value: -0.5, Labels: map[string]string{"a": "b"}},
		k.Metric{Name: "size", Kind: k.Histogram, Value: 0.25},
		k.Log{Message: "fine"},
		k.Log{Message: "odd", Level: k.LevelWarn},
	}}
}

func everyQuery() (k.Outcome, error) {
	found, foundErr := k.Get[k.Resource](k.Target{APIVersion: "v1", Kind: "ConfigMap", Namespace: "shop", Name: "a"})
	absent, absentErr := k.Get[k.Resource](k.Target{APIVersion: "v1", Kind: "ConfigMap", Name: "absent"})
	listed, listErr := k.List[k.Resource](k.ListQuery{
		APIVersion: "v1", Kind: "ConfigMap", Namespace: "shop", LabelSelector: "tier=web", FieldSelector: "metadata.name!=b",
	})
	response, httpErr := k.Fetch[any](k.HTTP{Endpoint: "api", Path: "/tea"})
	current, currentErr := k.Logs(k.LogsQuery{Target: pod})
	earlier, earlierErr := k.Logs(k.LogsQuery{Target: pod, Container: "app", Previous: true, TailLines: 2, SinceSeconds: 60})
	if err := errors.Join(foundErr, absentErr, listErr, httpErr, currentErr, earlierErr); err != nil {
		return k.Outcome{}, err
	}
	var names []string
	for _, object := range listed {
		names = append(names, object.Metadata.Name)
	}
	return report([]any{found.Metadata.Labels, absent, names, response.Status, response.Headers["x-pot"], response.Body, current, earlier}), nil
}
