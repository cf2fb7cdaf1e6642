// An application that uses the installed module. It prints its client's id, and exits without
// closing the client when its input ends.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"

	rmqcore "rmqcore.invalid/go"
)

func main() {
	producer, err := rmqcore.StartProducer(context.Background(), rmqcore.WithConfigDir(os.Args[1]))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(producer.ClientID())
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		log.Fatal(err)
	}
	runtime.KeepAlive(producer)
}
