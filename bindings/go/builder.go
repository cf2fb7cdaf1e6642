package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"os"
	"runtime"
	"strings"
	"time"
)

// ConfigBuilder puts a [Config] together. It reads no file or variable unless told to, and a call
// that fails changes nothing.
type ConfigBuilder struct {
	_      finalizable
	handle C.rmq_builder_t
}

// NewConfigBuilder starts a configuration for one kind of client.
func NewConfigBuilder(clientType ClientType) (*ConfigBuilder, error) {
	// Every use of the library begins here.
	if err := checkABI(); err != nil {
		return nil, err
	}
	var handle C.rmq_builder_t
	if err := invoke(func(c *call) status { return C.rmq_builder_new(C.uint32_t(clientType), &handle, &c.err) }); err != nil {
		return nil, err
	}
	b := &ConfigBuilder{handle: handle}
	runtime.SetFinalizer(b, (*ConfigBuilder).release)
	return b, nil
}

func (b *ConfigBuilder) release() {
	runtime.SetFinalizer(b, nil)
	C.rmq_builder_release(b.handle, nil)
}

func (b *ConfigBuilder) invoke(function func(*call) status) error {
	defer runtime.KeepAlive(b)
	return invoke(function)
}

// SetName names the instance, so that "producers.<name>." or "consumers.<name>." keys apply to it.
func (b *ConfigBuilder) SetName(name string) error {
	return b.invoke(func(c *call) status { return C.rmq_builder_set_name(b.handle, str(name), &c.err) })
}

// SetProfile chooses the profile, in place of ROCKETMQ_PROFILE.
func (b *ConfigBuilder) SetProfile(profile string) error {
	return b.invoke(func(c *call) status { return C.rmq_builder_set_profile(b.handle, str(profile), &c.err) })
}

// Set gives a key a value that wins over files and the environment. Build checks it.
func (b *ConfigBuilder) Set(key, value string) error {
	return b.invoke(func(c *call) status { return C.rmq_builder_set(b.handle, str(key), str(value), &c.err) })
}

// SetDuration is Set for a duration.
func (b *ConfigBuilder) SetDuration(key string, value time.Duration) error {
	return b.Set(key, FormatDuration(value))
}

// SetDefault gives a key a value that files and the environment win over.
func (b *ConfigBuilder) SetDefault(key, value string) error {
	return b.invoke(func(c *call) status { return C.rmq_builder_set_default(b.handle, str(key), str(value), &c.err) })
}

// SetProperty sets a client property: a label by which operators find this client.
func (b *ConfigBuilder) SetProperty(key, value string) error {
	return b.invoke(func(c *call) status { return C.rmq_builder_set_property(b.handle, str(key), str(value), &c.err) })
}

// ReplaceProperties replaces all client properties set in code.
func (b *ConfigBuilder) ReplaceProperties(properties map[string]string) error {
	return b.invoke(func(c *call) status {
		pairs, count := c.sortedPairs(properties)
		return C.rmq_builder_replace_properties(b.handle, pairs, count, &c.err)
	})
}

// RemoveProperty removes a client property set in code.
func (b *ConfigBuilder) RemoveProperty(key string) error {
	return b.invoke(func(c *call) status { return C.rmq_builder_remove_property(b.handle, str(key), &c.err) })
}

// ClearProperties removes all client properties set in code.
func (b *ConfigBuilder) ClearProperties() error {
	return b.invoke(func(c *call) status { return C.rmq_builder_clear_properties(b.handle, &c.err) })
}

// Subscribe subscribes a consumer to a topic.
func (b *ConfigBuilder) Subscribe(topic string, filter Filter) error {
	filterType := C.uint32_t(C.RMQ_FILTER_TAG)
	if filter.sql {
		filterType = C.RMQ_FILTER_SQL92
	}
	return b.invoke(func(c *call) status {
		return C.rmq_builder_subscribe(b.handle, str(topic), filterType, str(filter.text()), &c.err)
	})
}

// LoadFile adds a .properties or YAML file. Build reads it.
func (b *ConfigBuilder) LoadFile(path string) error {
	return b.invoke(func(c *call) status { return C.rmq_builder_load_file(b.handle, str(path), &c.err) })
}

// LoadApplicationFile adds an application's own file, of which only the keys under "rocketmq." are read.
func (b *ConfigBuilder) LoadApplicationFile(path string) error {
	return b.invoke(func(c *call) status { return C.rmq_builder_load_application_file(b.handle, str(path), &c.err) })
}

// LoadDir adds a directory: its client file, the role's file, and those of the profile.
func (b *ConfigBuilder) LoadDir(path string) error {
	return b.invoke(func(c *call) status { return C.rmq_builder_load_dir(b.handle, str(path), &c.err) })
}

// LoadPairs adds a framework's keys and values as if they were a file called origin.
func (b *ConfigBuilder) LoadPairs(origin string, values map[string]string) error {
	return b.invoke(func(c *call) status {
		pairs, count := c.sortedPairs(values)
		return C.rmq_builder_load_pairs(b.handle, str(origin), pairs, count, &c.err)
	})
}

// LoadEnv adds the ROCKETMQ_* variables, as os.Environ has them now.
func (b *ConfigBuilder) LoadEnv() error {
	return b.invoke(func(c *call) status {
		variables, count := c.environment()
		return C.rmq_builder_load_env(b.handle, variables, count, &c.err)
	})
}

// LoadExternal is LoadEnv, and LoadDir for the directory that ROCKETMQ_CONFIG_DIR names.
func (b *ConfigBuilder) LoadExternal() error {
	return b.invoke(func(c *call) status {
		variables, count := c.environment()
		return C.rmq_builder_load_external(b.handle, variables, count, &c.err)
	})
}

func (c *call) environment() (*C.rmq_pair_t, C.size_t) {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		c.addPair(name, value)
	}
	return array(c, c.pairs)
}

// ConfigDiagnostic is one problem of a configuration. Fields that do not apply are zero.
type ConfigDiagnostic struct {
	_       growable
	Message string `json:"message"`
	Key     string `json:"key"`
	File    string `json:"file"`
	Line    int    `json:"line"`
}

// ConfigReport is every problem of a configuration.
type ConfigReport struct {
	_        growable
	Errors   []ConfigDiagnostic `json:"errors"`
	Warnings []ConfigDiagnostic `json:"warnings"`
	// Notices say how the sources were read, such as which profiles are active and why.
	Notices []ConfigDiagnostic `json:"notices"`
}

// Check reads the files and lists the problems.
func (b *ConfigBuilder) Check() (ConfigReport, error) {
	defer runtime.KeepAlive(b)
	return decode[ConfigReport](read(invokeBlocking, func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_builder_check(b.handle, buffer, capacity, &c.length, &c.err)
	}))
}

// Build reads the files. A failure lists every error, one a line. The builder stays usable.
func (b *ConfigBuilder) Build() (*Config, error) {
	defer runtime.KeepAlive(b)
	var handle C.rmq_config_t
	if err := invokeBlocking(func(c *call) status { return C.rmq_builder_build(b.handle, &handle, &c.err) }); err != nil {
		return nil, err
	}
	return newConfig(handle), nil
}
