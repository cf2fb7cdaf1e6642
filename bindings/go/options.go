//go:build cgo

package rmqcore

import (
	"log/slog"
	"strings"
	"time"
)

// Option sets up a client. Values given as options win over files and the environment, in whatever
// order the options come.
type Option func(*options)

type options struct {
	config       *Config
	steps        []func(*ConfigBuilder) error
	logger       *slog.Logger
	provider     CredentialProvider
	checker      TransactionChecker
	verifier     MessageListener
	sendHooks    []SendHook
	consumeHooks []ConsumeHook
}

func applyOptions(list []Option) *options {
	applied := new(options)
	WithOptions(list...)(applied)
	return applied
}

func (o *options) buildConfig(clientType ClientType) (*Config, error) {
	if o.config != nil {
		if len(o.steps) > 0 {
			return nil, errorf(ErrInvalidArgument, "WithConfig cannot be mixed with options that add to the configuration; put those in its ConfigBuilder")
		}
		if given := o.config.ClientType(); given != clientType {
			return nil, errorf(ErrInvalidArgument, "the configuration is for a %v, but the client is a %v", given, clientType)
		}
		return o.config, nil
	}
	builder, err := NewConfigBuilder(clientType)
	if err != nil {
		return nil, err
	}
	defer builder.release()
	for _, step := range o.steps {
		if err := step(builder); err != nil {
			return nil, err
		}
	}
	return builder.Build()
}

func withStep(step func(*ConfigBuilder) error) Option {
	return func(o *options) { o.steps = append(o.steps, step) }
}

// WithOptions makes one option of several.
func WithOptions(list ...Option) Option {
	return func(o *options) {
		for _, option := range list {
			option(o)
		}
	}
}

// WithConfig gives the whole configuration, from a [ConfigBuilder].
func WithConfig(config *Config) Option { return func(o *options) { o.config = config } }

// WithExternalConfig loads the ROCKETMQ_* variables, and the directory that ROCKETMQ_CONFIG_DIR names.
func WithExternalConfig() Option { return withStep((*ConfigBuilder).LoadExternal) }

// WithConfigDir loads a directory: its client file, the role's file, and those of the profile.
func WithConfigDir(path string) Option {
	return withStep(func(b *ConfigBuilder) error { return b.LoadDir(path) })
}

// WithConfigFile loads a .properties or YAML file.
func WithConfigFile(path string) Option {
	return withStep(func(b *ConfigBuilder) error { return b.LoadFile(path) })
}

// WithName names the instance, so that "producers.<name>." or "consumers.<name>." keys apply to it.
func WithName(name string) Option {
	return withStep(func(b *ConfigBuilder) error { return b.SetName(name) })
}

// WithValue sets any key of the configuration.
func WithValue(key, value string) Option {
	return withStep(func(b *ConfigBuilder) error { return b.Set(key, value) })
}

// WithDuration sets a key, such as "request-timeout", to a duration.
func WithDuration(key string, value time.Duration) Option {
	return WithValue(key, FormatDuration(value))
}

// WithEndpoints gives the addresses of the RocketMQ proxy, as host:port.
func WithEndpoints(addresses ...string) Option {
	return WithValue("endpoints", strings.Join(addresses, ","))
}

// WithTopics names the topics whose routes a producer fetches at start-up. If there is only one,
// messages need not name it.
func WithTopics(topics ...string) Option { return WithValue("topics", strings.Join(topics, ",")) }

// WithGroup names a consumer's group.
func WithGroup(group string) Option { return WithValue("group", group) }

// WithSubscription subscribes a consumer to a topic.
func WithSubscription(topic string, filter Filter) Option {
	return withStep(func(b *ConfigBuilder) error { return b.Subscribe(topic, filter) })
}

// WithProperty sets a client property: a label by which operators find this client.
func WithProperty(key, value string) Option {
	return withStep(func(b *ConfigBuilder) error { return b.SetProperty(key, value) })
}

// WithCredentials gives the keys that sign RPCs.
func WithCredentials(credentials Credentials) Option {
	return func(o *options) {
		WithValue("access-key", credentials.AccessKey)(o)
		WithValue("secret-key", credentials.secretKey.reveal())(o)
		if token := credentials.securityToken.reveal(); token != "" {
			WithValue("security-token", token)(o)
		}
	}
}

// WithCredentialProvider takes the keys from provider rather than from the configuration.
func WithCredentialProvider(provider CredentialProvider) Option {
	return func(o *options) { o.provider = provider }
}

// WithLogger sends the client's logs to logger rather than to [slog.Default]. The key "log-level"
// decides which records it gets; a panic or a leak in the program is always logged.
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// WithTransactionChecker has checker resolve the transactions that a producer left open.
func WithTransactionChecker(checker TransactionChecker) Option {
	return func(o *options) { o.checker = checker }
}

// WithMessageVerifier has verifier consume the messages that an operator sends as a test. Without
// it a [PushConsumer] gives them to its listener, and other clients decline.
func WithMessageVerifier(verifier MessageListener) Option {
	return func(o *options) { o.verifier = verifier }
}

// WithSendHook adds a hook around each send of a [Producer]. The first one added is the outermost.
func WithSendHook(hook SendHook) Option {
	return func(o *options) { o.sendHooks = append(o.sendHooks, hook) }
}

// WithConsumeHook adds a hook around the listener of a [PushConsumer]. The first one added is the
// outermost.
func WithConsumeHook(hook ConsumeHook) Option {
	return func(o *options) { o.consumeHooks = append(o.consumeHooks, hook) }
}
