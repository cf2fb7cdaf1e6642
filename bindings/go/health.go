package rmqcore

// #include "rmqcore.h"
import "C"

import "strconv"

// HealthStatus is the level of a [Health].
type HealthStatus uint32

const (
	// Healthy is a client that is connected, and on which nothing has failed lately.
	Healthy HealthStatus = C.RMQ_HEALTH_HEALTHY
	// Degraded is a client that reaches only some proxies, or on which a send, poll or pull has failed
	// in the last ten seconds.
	Degraded HealthStatus = C.RMQ_HEALTH_DEGRADED
	// Unhealthy is a client that has not started, is closing or closed, or reaches no proxy.
	Unhealthy HealthStatus = C.RMQ_HEALTH_UNHEALTHY
)

func (status HealthStatus) String() string {
	switch status {
	case Healthy:
		return "healthy"
	case Degraded:
		return "degraded"
	case Unhealthy:
		return "unhealthy"
	}
	return "HealthStatus(" + strconv.Itoa(int(status)) + ")"
}

// Health is whether a client can do its work now.
type Health struct {
	_      growable
	Status HealthStatus
	// Reason says why, unless the status is Healthy.
	Reason string
}

// Health makes no RPC, so a readiness probe may call it often.
func (s *Session) Health() Health {
	var level C.uint32_t
	reason, err := s.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_health(s.client.handle, &level, buffer, capacity, &c.length, &c.err)
	})
	if err != nil {
		return Health{Status: Unhealthy, Reason: err.(*Error).Message}
	}
	return Health{Status: HealthStatus(level), Reason: string(reason)}
}
