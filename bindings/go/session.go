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
	// A started push consumer has no finalizer: it runs even if the program keeps no pointer to it.
	runsUntilClosed bool
}

// NewSession makes a bare session. Nothing connects until it is started.
func NewSession(clientType ClientType, options ...Option) (*Session, error) {
	return newSession(clientType, applyOptions(options))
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
	s := &Session{client: cl}
	if err := s.serveOptions(o); err != nil {
		cl.abort()
		return nil, err
	}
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

// sessionKey marks the context of a hook or a listener with its client.
type sessionKey struct{}

// SessionFromContext gives the client whose send hook, consume hook or listener was given ctx, or nil.
func SessionFromContext(ctx context.Context) *Session {
	session, _ := ctx.Value(sessionKey{}).(*Session)
	return session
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

// SignedHeaders gives the gRPC metadata for one RPC under this client's id, signed now. Treat it as a secret.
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

// Route is a topic's queues.
type Route struct {
	_      growable
	Topic  string         `json:"topic"`
	Queues []MessageQueue `json:"queues"`
}

// MessageQueue is one queue of a topic on one broker replica.
type MessageQueue struct {
	_      growable
	Broker string `json:"broker"`
	// BrokerID is 0 for the master.
	BrokerID int  `json:"broker_id"`
	ID       int  `json:"id"`
	Readable bool `json:"readable"`
	Writable bool `json:"writable"`
	// Endpoints names the proxies that serve it, as the server advertises them.
	Endpoints string `json:"endpoints"`
	// MessageTypes is what it accepts, such as "normal" or "fifo".
	MessageTypes []string `json:"message_types"`
}

// Route gives a topic's route, and fetches it if the client does not use that topic.
func (s *Session) Route(ctx context.Context, topic string) (Route, error) {
	return decode[Route](s.awaitData(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_get_route_async(client, str(topic), queue, tag, &c.err)
	}))
}

// Statistics is a client's totals and levels.
type Statistics struct {
	_ growable
	// Connections is the proxies that hold the client's Settings now.
	Connections uint64 `json:"connections"`
	Disconnects uint64 `json:"disconnects"`
	// Sent is the messages that the server has stored.
	Sent         uint64 `json:"sent"`
	SendFailures uint64 `json:"send_failures"`
	SendRetries  uint64 `json:"send_retries"`
	// SendCalls is the send RPCs, which carry one message each without "batch.sends".
	SendCalls uint64 `json:"send_calls"`
	// BufferedMessages is the sends in the buffer, which wait for their result.
	BufferedMessages uint64 `json:"buffered_messages"`
	BufferedBytes    uint64 `json:"buffered_bytes"`
	// WaitingMessages is the sends that wait for room in the buffer.
	WaitingMessages uint64 `json:"waiting_messages"`
	Received        uint64 `json:"received"`
	// Corrupt is the received messages that failed their digest or could not be inflated.
	Corrupt uint64 `json:"corrupt"`
	Acked   uint64 `json:"acked"`
	// Consumed is the listener calls that succeeded.
	Consumed        uint64 `json:"consumed"`
	ConsumeFailures uint64 `json:"consume_failures"`
	DeadLettered    uint64 `json:"dead_lettered"`
	// CachedMessages is the messages that a push or simple consumer holds.
	CachedMessages uint64 `json:"cached_messages"`
	CachedBytes    uint64 `json:"cached_bytes"`
}

// Statistics gives the numbers as of now or, for a closed client, as of its end.
func (s *Session) Statistics() Statistics {
	cl := s.client
	if statistics, err := decode[Statistics](cl.statisticsJSON()); err == nil {
		return statistics
	}
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.statistics
}

func (cl *client) statisticsJSON() ([]byte, error) {
	return read(invoke, func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_statistics(cl.handle, buffer, capacity, &c.length, &c.err)
	})
}
