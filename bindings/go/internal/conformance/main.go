// Command conformance runs the steps of tests/conformance through the package's public API.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	rmqcore "rmqcore.invalid/go"
)

type runner struct {
	builder *rmqcore.ConfigBuilder
	config  *rmqcore.Config
	session *rmqcore.Session
	clients
}

func main() {
	log.SetFlags(0)
	r := runner{clients: clients{started: map[string]*rmqcore.Session{}}}
	defer r.free()
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		fields := strings.Split(lines.Text(), "\t")
		values, err := r.step(fields[0], fields[1:])
		var failure *rmqcore.Error
		switch {
		case errors.Is(err, rmqcore.ErrNoValue):
			fmt.Println("none")
		case errors.Is(err, context.DeadlineExceeded):
			fmt.Println("cancelled")
		case err != nil && strings.Contains(err.Error(), hookPanic):
			fmt.Println("thrown")
		case errors.As(err, &failure):
			fmt.Printf("error\t%d\t%d\t%s\n", int(failure.Code), failure.RocketMQCode, oneLine(failure.Message))
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println(oneLine(strings.Join(append([]string{"ok"}, values...), "\t")))
		}
	}
	if err := lines.Err(); err != nil {
		log.Fatal(err)
	}
}

func (r *runner) step(step string, args []string) ([]string, error) {
	switch step {
	case "get", "source", "settings":
		value, err := r.query(step, args)
		return []string{value}, err
	}
	if strings.Contains(step, "mock") {
		return r.driveMock(step, args)
	}
	return r.driveClients(step, args)
}

func oneLine(text string) string { return strings.ReplaceAll(text, "\n", `\n`) }

func (r *runner) configure(step string, args []string) (err error) {
	ctx := context.Background()
	switch step {
	case "new":
		if r.session != nil {
			r.session.Abort()
		}
		r.session, r.config = nil, new(rmqcore.Config)
		r.builder, err = rmqcore.NewConfigBuilder(map[string]rmqcore.ClientType{
			"producer":        rmqcore.ProducerType,
			"simple-consumer": rmqcore.SimpleConsumerType,
			"push-consumer":   rmqcore.PushConsumerType,
			"pull-consumer":   rmqcore.PullConsumerType,
		}[args[0]])
		return err
	case "name":
		return r.builder.SetName(args[0])
	case "profile":
		return r.builder.SetProfile(args[0])
	case "set":
		return r.builder.Set(args[0], args[1])
	case "default":
		return r.builder.SetDefault(args[0], args[1])
	case "property":
		return r.builder.SetProperty(args[0], args[1])
	case "replace-properties":
		return r.builder.ReplaceProperties(pairs(args))
	case "remove-property":
		return r.builder.RemoveProperty(args[0])
	case "clear-properties":
		return r.builder.ClearProperties()
	case "subscribe":
		if args[1] == "sql92" {
			return r.builder.Subscribe(args[0], rmqcore.SQL92Filter(args[2]))
		}
		return r.builder.Subscribe(args[0], rmqcore.TagFilter(args[2]))
	case "file":
		return r.builder.LoadFile(args[0])
	case "application-file":
		return r.builder.LoadApplicationFile(args[0])
	case "dir":
		return r.builder.LoadDir(args[0])
	case "pairs":
		return r.builder.LoadPairs(args[0], pairs(args[1:]))
	case "env":
		return r.builder.LoadEnv()
	case "external":
		return r.builder.LoadExternal()
	case "build":
		config, err := r.builder.Build()
		if err == nil {
			r.config = config
		}
		return err
	case "client":
		r.session, err = rmqcore.NewSession(r.config.ClientType(), rmqcore.WithConfig(r.config))
		return err
	case "register":
		return r.session.Register(ctx, args[0], nil)
	case "update":
		return r.session.Set(ctx, args[0], args[1])
	case "delete":
		return r.session.Delete(ctx, args[0])
	}
	return fmt.Errorf("unknown step %q", step)
}

func (r *runner) query(step string, args []string) (value string, err error) {
	config, settings := r.config, r.config.EncodeSettings
	if r.session != nil {
		if config, err = r.session.Config(); err != nil {
			return "", err
		}
		settings = r.session.Settings
	}
	switch step {
	case "get":
		return config.Get(args[0])
	case "source":
		return config.Source(args[0])
	}
	bytes, err := settings()
	return hex.EncodeToString(bytes), err
}

func pairs(fields []string) map[string]string {
	values := map[string]string{}
	for i := 0; i < len(fields); i += 2 {
		values[fields[i]] = fields[i+1]
	}
	return values
}
