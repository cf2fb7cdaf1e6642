package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"cmp"
	"runtime"
	"strconv"
	"time"
)

// ClientType is the kind of client that a configuration is for.
type ClientType uint32

// The kinds of client.
const (
	ProducerType       ClientType = C.RMQ_CLIENT_PRODUCER
	SimpleConsumerType ClientType = C.RMQ_CLIENT_SIMPLE_CONSUMER
	PushConsumerType   ClientType = C.RMQ_CLIENT_PUSH_CONSUMER
	PullConsumerType   ClientType = C.RMQ_CLIENT_PULL_CONSUMER
)

func (t ClientType) String() string {
	switch t {
	case ProducerType:
		return "producer"
	case SimpleConsumerType:
		return "simple-consumer"
	case PushConsumerType:
		return "push-consumer"
	case PullConsumerType:
		return "pull-consumer"
	}
	return "ClientType(" + strconv.Itoa(int(t)) + ")"
}

// Config is a checked configuration. It never changes.
type Config struct {
	_      finalizable
	handle C.rmq_config_t
}

func newConfig(handle C.rmq_config_t) *Config {
	config := &Config{handle: handle}
	runtime.SetFinalizer(config, (*Config).release)
	return config
}

func (config *Config) release() {
	runtime.SetFinalizer(config, nil)
	C.rmq_config_release(config.handle, nil)
}

func (config *Config) read(get getter) ([]byte, error) {
	defer runtime.KeepAlive(config)
	return read(invoke, get)
}

// ClientType is the kind of client that the configuration is for.
func (config *Config) ClientType() ClientType {
	defer runtime.KeepAlive(config)
	var clientType C.uint32_t
	C.rmq_config_get_client_type(config.handle, &clientType, nil)
	return ClientType(clientType)
}

// Get gives the value of a key such as "request-timeout", "properties.app" or "custom.rate", or
// [ErrNoValue] if it has none. A secret is masked.
func (config *Config) Get(key string) (string, error) {
	value, err := config.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_config_get(config.handle, str(key), buffer, capacity, &c.length, &c.err)
	})
	return string(value), err
}

func (config *Config) duration(key string) (time.Duration, error) {
	defer runtime.KeepAlive(config)
	var milliseconds C.uint64_t
	err := invoke(func(c *call) status {
		return C.rmq_config_get_duration_ms(config.handle, str(key), &milliseconds, &c.err)
	})
	return time.Duration(milliseconds) * time.Millisecond, err
}

// Source tells where the value of a key came from, such as a file and line, or gives [ErrNoValue].
func (config *Config) Source(key string) (string, error) {
	source, err := config.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_config_get_source(config.handle, str(key), buffer, capacity, &c.length, &c.err)
	})
	return string(source), err
}

// MarshalJSON gives every value with its origin, as "rmqctl config show --json" does.
func (config *Config) MarshalJSON() ([]byte, error) {
	return config.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_config_to_json(config.handle, buffer, capacity, &c.length, &c.err)
	})
}

// EncodeSettings gives the protobuf bytes of the Settings message that such a client sends.
func (config *Config) EncodeSettings() ([]byte, error) {
	return config.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_config_encode_settings(config.handle, c.userAgent(), buffer, capacity, &c.length, &c.err)
	})
}

// FormatDuration writes a duration as the configuration takes it, rounded up to milliseconds.
func FormatDuration(d time.Duration) string {
	return strconv.FormatInt(milliseconds(d), 10) + "ms"
}

// milliseconds rounds away from zero, since zero often has a meaning of its own.
func milliseconds(d time.Duration) int64 {
	return d.Milliseconds() + int64(cmp.Compare(d%time.Millisecond, 0))
}

func unsignedMilliseconds(name string, d time.Duration) (C.uint64_t, error) {
	if d < 0 {
		return 0, errorf(ErrInvalidArgument, "%s is negative: %v", name, d)
	}
	return C.uint64_t(milliseconds(d)), nil
}
