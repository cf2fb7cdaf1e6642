package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"runtime"
	"strings"
)

// Session is one client instance: its id, its connections and its configuration in force. On its
// own it serves code that has its own data path; the clients that move messages embed one.
//
// A Session that becomes garbage without having been closed is aborted, with a warning.
type Session struct {
	_      finalizable
	client *client
	// A push consumer works for the program even if the program keeps no pointer to it.
	runsUntilClosed bool
}

// NewSession makes a bare session. Nothing connects until it is started.
func NewSession(clientType ClientType, options ...Option) (*Session, error) {
	return newSession(clientType, gather(options))
}

// StartSession makes a bare session and starts it.
func StartSession(ctx context.Context, clientType ClientType, options ...Option) (*Session, error) {
	session, err := NewSession(clientType, options...)
	return started(ctx, session, err)
}

func newSession(clientType ClientType, o *options) (*Session, error) {
	config, err := o.buildConfig(clientType)
	if err != nil {
		return nil, err
	}
	if config != o.config {
		defer config.release()
	}
	cl, err := newClient(config, o.logger)
	if err != nil {
		return nil, err
	}
	if err := cl.serveOptions(o); err != nil {
		cl.abort()
		return nil, err
	}
	s := &Session{client: cl}
	runtime.SetFinalizer(s, (*Session).finalize)
	return s, nil
}

// started starts a client that has just been made, and leaves nothing behind if that fails.
func started[T interface {
	Start(context.Context) error
	abort(context.Context)
}](ctx context.Context, client T, err error) (none T, _ error) {
	if err != nil {
		return none, err
	}
	if err := client.Start(ctx); err != nil {
		client.abort(ctx)
		return none, err
	}
	return client, nil
}

// Start connects, has the server accept the client and fetches the routes, within
// "startup-timeout". ctx bounds only this wait. After a failure Start may be called again.
func (s *Session) Start(ctx context.Context) error {
	err := s.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_start_async(client, queue, tag, &c.err)
	}, nil)
	if err == nil && s.runsUntilClosed {
		runtime.SetFinalizer(s, nil)
	}
	return err
}

func (s *Session) read(get getter) ([]byte, error) {
	defer runtime.KeepAlive(s)
	return read(s.client.invoke, get)
}

// ClientID is the id that the server knows the client by.
func (s *Session) ClientID() string { return s.client.id }

// Config gives a snapshot of the values in force, the server's "server.*" included.
func (s *Session) Config() (*Config, error) {
	defer runtime.KeepAlive(s)
	var handle C.rmq_config_t
	if err := s.client.invoke(func(c *call) status { return C.rmq_client_get_config(s.client.handle, &handle, &c.err) }); err != nil {
		return nil, err
	}
	return newConfig(handle), nil
}

// Get gives the value in force of a key, as [Config.Get] does.
func (s *Session) Get(key string) (string, error) {
	config, err := s.Config()
	if err != nil {
		return "", err
	}
	defer config.release()
	return config.Get(key)
}

// Settings gives the protobuf bytes of the Settings message that the client sends now.
func (s *Session) Settings() ([]byte, error) {
	return s.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_settings(s.client.handle, buffer, capacity, &c.length, &c.err)
	})
}

// SignedHeaders gives the gRPC metadata for one call under this client's id, signed now. Treat it as a secret.
func (s *Session) SignedHeaders() (map[string]string, error) {
	lines, err := s.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_headers(s.client.handle, buffer, capacity, &c.length, &c.err)
	})
	if err != nil {
		return nil, err
	}
	headers := map[string]string{}
	for _, line := range strings.Split(string(lines), "\n") {
		if name, value, found := strings.Cut(line, ": "); found {
			headers[name] = value
		}
	}
	return headers, nil
}
