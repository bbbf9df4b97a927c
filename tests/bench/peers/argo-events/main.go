// Runs the event source or the sensor of Argo Events, as the first argument says, from the JSON
// files that follow it. The stock commands also serve metrics on every address of the machine.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/argoproj/argo-events/pkg/apis/events/v1alpha1"
	"github.com/argoproj/argo-events/pkg/eventsources"
	"github.com/argoproj/argo-events/pkg/metrics"
	"github.com/argoproj/argo-events/pkg/sensors"
	"github.com/argoproj/argo-events/pkg/shared/logging"
	"github.com/argoproj/argo-events/pkg/shared/util"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
)

const subject = "bench"

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: argo-events source|sensor OBJECT.json BUS.json")
	}
	role, file, bus := os.Args[1], os.Args[2], read[v1alpha1.BusConfig](os.Args[3])
	ctx := logging.WithLogger(context.Background(), logging.NewArgoEventsLogger().Named(role))
	counters := metrics.NewMetrics("default")
	if role == "source" {
		source := read[v1alpha1.EventSource](file)
		log.Fatal(eventsources.NewEventSourceAdaptor(source, bus, subject, role, counters).Start(ctx))
	}
	config, err := util.GetClientConfig(os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	// No contender limits its own rate of requests.
	config.QPS = -1
	typed, untyped := kubernetes.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config)
	sensor := read[v1alpha1.Sensor](file)
	log.Fatal(sensors.NewSensorContext(typed, untyped, sensor, bus, subject, role, counters).Start(ctx))
}

func read[T any](file string) *T {
	var value T
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		log.Fatal(err)
	}
	return &value
}
