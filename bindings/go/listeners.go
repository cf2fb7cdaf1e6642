package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"encoding/json"
	"log/slog"
	"runtime"
)

// Change is a change of a key's value in force. Secrets are masked.
type Change struct {
	_        growable
	Key      string
	Old, New string
	// HasOld and HasNew tell an empty value from none.
	HasOld, HasNew bool
	// Source is where the new value came from or, if there is none, the old one.
	Source string
}

// SessionEventKind says what a [SessionEvent] is about. Later releases may add kinds.
type SessionEventKind string

// The kinds of session event, each with the fields that it fills.
const (
	EventReady               SessionEventKind = "ready"                // ClientID
	EventConnected           SessionEventKind = "connected"            // Address
	EventDisconnected        SessionEventKind = "disconnected"         // Address, Reason
	EventGatewayConnected    SessionEventKind = "gateway-connected"    // Address
	EventGatewayDisconnected SessionEventKind = "gateway-disconnected" // Address, Reason
	EventServerSettings      SessionEventKind = "server-settings"      // Values
	EventRouteChanged        SessionEventKind = "route-changed"        // Topic
	EventCommand             SessionEventKind = "command"              // Command
	EventReloaded            SessionEventKind = "reloaded"             // Changed, NeedsRestart
	EventReloadFailed        SessionEventKind = "reload-failed"        // Reason
	EventLiteTopicEvicted    SessionEventKind = "lite-topic-evicted"   // LiteTopic
	EventClosed              SessionEventKind = "closed"
)

// SessionEvent is something that happened to a client.
type SessionEvent struct {
	_            growable
	Kind         SessionEventKind  `json:"event"`
	ClientID     string            `json:"client_id,omitempty"`
	Address      string            `json:"address,omitempty"`
	Reason       string            `json:"reason,omitempty"`
	Values       map[string]string `json:"values,omitempty"`
	Topic        string            `json:"topic,omitempty"`
	LiteTopic    string            `json:"lite_topic,omitempty"`
	Command      string            `json:"command,omitempty"`
	Changed      []string          `json:"changed,omitempty"`
	NeedsRestart []string          `json:"needs_restart,omitempty"`
}

type watch struct {
	handle C.rmq_watch_t
	notify func(record)
}

// OnChange calls listener after each change of a dynamic, registered or "server.*" key, until stop
// is called. A client's OnChange and OnEvent listeners are called one at a time and in order, perhaps
// after the call that caused the change has returned.
func (s *Session) OnChange(key string, listener func(Change)) (stop func(), err error) {
	return s.subscribe(func(c *call, queue C.rmq_queue_t, tag tag, handle *C.rmq_watch_t) status {
		return C.rmq_client_listen(s.client.handle, str(key), queue, tag, handle, &c.err)
	}, func(event record) { listener(event.change()) })
}

// OnEvent calls listener for each session event, until stop is called. See [Session.OnChange].
func (s *Session) OnEvent(listener func(SessionEvent)) (stop func(), err error) {
	cl := s.client
	return s.subscribe(func(c *call, queue C.rmq_queue_t, tag tag, handle *C.rmq_watch_t) status {
		return C.rmq_client_watch(cl.handle, C.RMQ_EVENT_SESSION, queue, tag, handle, &c.err)
	}, func(event record) {
		var decoded SessionEvent
		if err := json.Unmarshal([]byte(event.data()), &decoded); err != nil {
			cl.logAsync(slog.LevelWarn, "skipped a session event: "+err.Error())
			return
		}
		listener(decoded)
	})
}

func (s *Session) subscribe(add func(*call, C.rmq_queue_t, tag, *C.rmq_watch_t) status, notify func(record)) (func(), error) {
	defer runtime.KeepAlive(s)
	cl := s.client
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.released {
		return nil, closedError()
	}
	if cl.notifications == nil {
		notifications, err := newDispatcher(cl.notify)
		if err != nil {
			return nil, err
		}
		cl.notifications = notifications
	}
	tag := newTag()
	var handle C.rmq_watch_t
	if err := cl.invoke(func(c *call) status { return add(c, cl.notifications.handle, tag, &handle) }); err != nil {
		return nil, err
	}
	cl.listeners[tag] = watch{handle, notify}
	return func() {
		C.rmq_watch_release(handle, nil)
		cl.mu.Lock()
		defer cl.mu.Unlock()
		delete(cl.listeners, tag)
	}, nil
}

// notify handles one event of the notifications dispatcher.
func (cl *client) notify(event record) {
	switch event.head().kind {
	case C.RMQ_EVENT_OVERFLOW:
		cl.logAsync(slog.LevelWarn, "a listener is too slow: "+event.data())
	case C.RMQ_EVENT_CHANGE, C.RMQ_EVENT_SESSION:
		cl.mu.Lock()
		listener, found := cl.listeners[event.head().tag]
		cl.mu.Unlock()
		if found {
			runIsolated(func() { cl.callListener(listener, event) })
		}
	}
}

// callListener calls an OnChange or OnEvent listener. awaitFlush looks for it on the stack.
func (cl *client) callListener(listener watch, event record) {
	_ = cl.guard("listener", func() { listener.notify(event) })
}

// finishNotifications stops new notifications. Those already queued are still delivered.
func (cl *client) finishNotifications() {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	for _, listener := range cl.listeners {
		C.rmq_watch_release(listener.handle, nil)
	}
	if cl.notifications != nil {
		cl.notifications.finish()
	}
}
