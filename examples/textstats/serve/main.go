// Command serve runs the textstats service.
package main

import (
	"flag"
	"log"
	"net"
	"net/http"
	"time"

	"hanse/examples/textstats"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatalf("%v; choose another address with -listen", err)
	}
	log.Printf("serving text statistics at http://%s", listener.Addr())
	server := http.Server{Handler: textstats.Handler(), ReadTimeout: 30 * time.Second, WriteTimeout: 30 * time.Second}
	log.Fatal(server.Serve(listener))
}
