// Command fleetclient is the Go client of tests/fleet.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	rmqcore "rmqcore.invalid/go"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	producer, err := rmqcore.NewProducer(rmqcore.WithExternalConfig())
	check(err)
	check(producer.Register(ctx, "custom.rate", func(context.Context, string) error { return nil }))
	_, err = producer.OnChange("custom.rate", func(change rmqcore.Change) { fmt.Println("now", change.New) })
	check(err)
	check(producer.Start(ctx))
	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	check(err)
	check(producer.Close(ctx))
}
