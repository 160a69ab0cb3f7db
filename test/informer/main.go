// Informer runs a client-go informer on one namespace's ConfigMaps until it is killed, and prints a
// line for each thing that a test may want to count: "synced", "add NAME", "update NAME",
// "delete NAME", and "list" or "watch" for each such request that succeeds.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

type reporter struct{ next http.RoundTripper }

func (r reporter) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := r.next.RoundTrip(request)
	if err != nil || reply.StatusCode != http.StatusOK {
		return reply, err
	}
	if query := request.URL.Query(); query.Has("watch") && !query.Has("sendInitialEvents") {
		fmt.Println("watch")
	} else {
		fmt.Println("list")
	}
	return reply, nil
}

func report(what string, object any) {
	name, _ := cache.DeletionHandlingObjectToName(object)
	fmt.Println(what, name.Name)
}

func main() {
	config := rest.Config{APIPath: "/api"}
	flag.StringVar(&config.Host, "server", "", "the server's URL")
	flag.StringVar(&config.CAFile, "certificate-authority", "", "a file")
	flag.StringVar(&config.BearerToken, "token", "", "a bearer token")
	flag.StringVar(&config.CertFile, "client-certificate", "", "a file")
	flag.StringVar(&config.KeyFile, "client-key", "", "a file")
	flag.StringVar(&config.ContentType, "content-type", runtime.ContentTypeJSON, "or protobuf's")
	namespace := flag.String("namespace", "default", "whose ConfigMaps to follow")
	flag.Parse()

	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return reporter{next} })
	client, err := rest.RESTClientFor(&config)
	if err != nil {
		log.Fatal(err)
	}

	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, "configmaps", *namespace, fields.Everything()),
		ObjectType:    &corev1.ConfigMap{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { report("add", object) },
			UpdateFunc: func(_, object any) { report("update", object) },
			DeleteFunc: func(object any) { report("delete", object) },
		},
	})
	go func() {
		cache.WaitForCacheSync(nil, informer.HasSynced)
		fmt.Println("synced")
	}()
	informer.RunWithContext(context.Background())
}
