// A typed informer on protobuf. It reports each change to an alerting Pod to $SINK_URL, or patches the Pod.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	client, err := coreClient()
	if err != nil {
		log.Fatal(err)
	}
	workers, err := strconv.Atoi(os.Getenv("WORKERS"))
	if err != nil {
		log.Fatal(err)
	}
	http.DefaultTransport.(*http.Transport).MaxIdleConnsPerHost = workers
	act := report
	if os.Getenv("ACTION") == "patch" {
		act = func(pod *corev1.Pod) error { return patch(client, pod) }
	}
	alerting := make(chan *corev1.Pod, workers)
	for range workers {
		go func() {
			for pod := range alerting {
				if err := act(pod); err != nil {
					log.Print(err)
				}
			}
		}()
	}
	pods := cache.NewListWatchFromClient(client, "pods", corev1.NamespaceAll, fields.Everything())
	informer := cache.NewSharedInformer(pods, &corev1.Pod{}, 0)
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(_, object any) {
			if pod := object.(*corev1.Pod); pod.Labels["state"] == "alert" {
				alerting <- pod
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	go informer.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), handler.HasSynced)
	fmt.Println("synced")
	select {}
}

// coreClient is what a clientset makes for the core group, without compiling every other group.
func coreClient() (*rest.RESTClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	// No contender limits its own rate of requests.
	config.QPS = -1
	config.APIPath = "/api"
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.ContentType = runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.RESTClientFor(config)
}

func report(pod *corev1.Pod) error {
	body, err := json.Marshal(map[string]string{"name": pod.Name, "change": pod.Annotations["change"]})
	if err != nil {
		return err
	}
	response, err := http.Post(os.Getenv("SINK_URL"), "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func patch(client *rest.RESTClient, pod *corev1.Pod) error {
	body := []byte(`{"metadata":{"labels":{"state":"seen"}}}`)
	request := client.Patch(types.MergePatchType).Namespace(pod.Namespace).Resource("pods").Name(pod.Name)
	return request.Body(body).Do(context.Background()).Into(&corev1.Pod{})
}
