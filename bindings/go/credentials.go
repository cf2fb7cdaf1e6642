package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"runtime"
	"time"
)

// secret hides text from fmt, slog and encoders, which can look into any field but not into a function.
type secret func() string

func hide(text string) secret { return func() string { return text } }

func (s secret) reveal() string {
	if s == nil {
		return ""
	}
	return s()
}

// Credentials are the keys that sign RPCs. The secret ones cannot be read back, so nothing that
// prints or encodes a value can show them.
type Credentials struct {
	AccessKey string
	// Lifetime is how long a provider's answer holds; it is asked again after three quarters of
	// that. Zero means until the server refuses them, or for an hour.
	Lifetime time.Duration

	secretKey, securityToken secret
}

// NewCredentials takes a pair of keys, and the token that comes with short-lived ones, or "".
func NewCredentials(accessKey, secretKey, securityToken string) Credentials {
	return Credentials{AccessKey: accessKey, secretKey: hide(secretKey), securityToken: hide(securityToken)}
}

func (c *call) credentials(credentials Credentials, lifetime C.uint64_t) *C.rmq_credentials_t {
	return &C.rmq_credentials_t{
		size:           C.sizeof_rmq_credentials_t,
		access_key:     c.pin(credentials.AccessKey),
		secret_key:     c.pin(credentials.secretKey.reveal()),
		security_token: c.pin(credentials.securityToken.reveal()),
		lifetime_ms:    lifetime,
	}
}

// CredentialProvider is asked for keys at start-up, before they expire, and when the server refuses
// them. An error, a panic or the end of ctx keeps the last ones.
type CredentialProvider func(ctx context.Context) (Credentials, error)

func (provider CredentialProvider) bind(record) callback {
	return func(ctx context.Context) (reply, error) {
		credentials, err := provider(ctx)
		if err != nil {
			return nil, err
		}
		lifetime, err := unsignedMilliseconds("Lifetime", credentials.Lifetime)
		return func(c *call, request C.rmq_request_t) status {
			return C.rmq_request_answer_credentials(request, c.credentials(credentials, lifetime), &c.err)
		}, err
	}
}

// SetCredentialProvider is [WithCredentialProvider] for a client that exists. It replaces any earlier provider.
func (s *Session) SetCredentialProvider(provider CredentialProvider) error {
	defer runtime.KeepAlive(s)
	if provider == nil {
		return errorf(ErrInvalidArgument, "the credential provider is nil")
	}
	return s.client.serve(C.RMQ_EVENT_CREDENTIALS, s.client.callbackHandler("credential provider", provider.bind))
}

// SetCredentials swaps the keys and the token together. If the server refuses them, the old ones stay.
func (s *Session) SetCredentials(ctx context.Context, credentials Credentials) error {
	return s.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_set_credentials_async(client, c.credentials(credentials, 0), queue, tag, &c.err)
	}, nil)
}
