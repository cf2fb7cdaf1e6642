package rmqcore

// #include "rmqcore.h"
import "C"

import "context"

// Validator decides whether a custom key may take a value. An error, a panic or the end of ctx
// refuses the value.
type Validator func(ctx context.Context, value string) error

func (validator Validator) bind(event record) callback {
	value := event.change().New
	return func(ctx context.Context) (reply, error) { return answerOK, validator(ctx, value) }
}

// Register makes a "custom.<name>" key dynamic, once. Unless validator is nil, it is asked about
// every value of the key, the one already loaded too.
func (s *Session) Register(ctx context.Context, key string, validator Validator) error {
	cl := s.client
	var validatorQueue C.rmq_queue_t
	var validatorTag tag
	if validator != nil {
		validatorQueue, validatorTag = cl.main.handle, newTag()
		cl.handlers.Store(validatorTag, cl.callbackHandler("validator", validator.bind))
	}
	err := s.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_register_async(client, str(key), validatorQueue, validatorTag, queue, tag, &c.err)
	}, nil)
	// A registration that was cancelled may still have taken effect.
	if err != nil && ctx.Err() == nil {
		cl.handlers.Delete(validatorTag)
	}
	return err
}

// Update is one change to a running client, for [Session.Update].
type Update struct {
	kind  C.uint32_t
	key   string
	value secret // The key may be "secret-key".
}

// UpdateSet overrides a dynamic or registered key. See [FormatDuration] for durations.
func UpdateSet(key, value string) Update { return Update{C.RMQ_UPDATE_SET, key, hide(value)} }

// UpdateDelete drops the override of a key, so that the next layer's value is in force again.
func UpdateDelete(key string) Update { return Update{C.RMQ_UPDATE_DELETE, key, nil} }

// UpdateRemoveProperty removes a client property, whichever layer gives it.
func UpdateRemoveProperty(name string) Update { return Update{C.RMQ_UPDATE_REMOVE_PROPERTY, name, nil} }

// UpdateSubscribe subscribes to a topic, or changes its filter.
func UpdateSubscribe(topic string, filter Filter) Update {
	if filter.sql {
		return Update{C.RMQ_UPDATE_SUBSCRIBE_SQL92, topic, hide(filter.text())}
	}
	return Update{C.RMQ_UPDATE_SUBSCRIBE_TAG, topic, hide(filter.text())}
}

// UpdateUnsubscribe ends the subscription to a topic, whichever layer gives it.
func UpdateUnsubscribe(topic string) Update { return Update{C.RMQ_UPDATE_UNSUBSCRIBE, topic, nil} }

// Update makes all of the changes or, if a rule, a validator or the server refuses one, none.
func (s *Session) Update(ctx context.Context, updates ...Update) error {
	return s.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		lent := make([]C.rmq_update_t, len(updates))
		for i, update := range updates {
			lent[i] = C.rmq_update_t{kind: update.kind, key: c.pin(update.key), value: c.pin(update.value.reveal())}
		}
		first, count := array(c, lent)
		return C.rmq_client_update_async(client, first, count, queue, tag, &c.err)
	}, nil)
}

// Set is Update with one [UpdateSet].
func (s *Session) Set(ctx context.Context, key, value string) error {
	return s.Update(ctx, UpdateSet(key, value))
}

// Delete is Update with one [UpdateDelete].
func (s *Session) Delete(ctx context.Context, key string) error {
	return s.Update(ctx, UpdateDelete(key))
}

// ReplaceProperties makes the client properties exactly these, and tells the server.
func (s *Session) ReplaceProperties(ctx context.Context, properties map[string]string) error {
	return s.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		pairs, count := c.sortedPairs(properties)
		return C.rmq_client_replace_properties_async(client, pairs, count, queue, tag, &c.err)
	}, nil)
}

// ReloadResult lists the keys whose values the files have changed.
type ReloadResult struct {
	_       growable
	Changed []string `json:"changed"`
	// NeedsRestart is the keys that are not dynamic, and keep their running values.
	NeedsRestart []string `json:"needs_restart"`
}

// Reload reads the files again and applies what is dynamic, all or nothing.
func (s *Session) Reload(ctx context.Context) (ReloadResult, error) {
	return decode[ReloadResult](s.awaitData(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_reload_async(client, queue, tag, &c.err)
	}))
}

// DynamicKey is a key that can change while the client runs.
type DynamicKey struct {
	_                growable
	Key              string `json:"key"`
	Custom           bool   `json:"custom"`
	OperatorSettable bool   `json:"operator_settable"`
}

// DynamicKeys lists the keys that can change.
func (s *Session) DynamicKeys() ([]DynamicKey, error) {
	return decode[[]DynamicKey](s.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_dynamic_keys(s.client.handle, buffer, capacity, &c.length, &c.err)
	}))
}

// Overrides gives the values set at run time and not deleted since. Secrets are masked.
func (s *Session) Overrides() (map[string]string, error) {
	return decode[map[string]string](s.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_overrides(s.client.handle, buffer, capacity, &c.length, &c.err)
	}))
}
