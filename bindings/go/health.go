package rmqcore

// #include "rmqcore.h"
import "C"

import "strconv"

// HealthStatus is the level of a [Health].
type HealthStatus uint32

const (
	// HealthHealthy is a client that is connected, and on which nothing has failed lately.
	HealthHealthy HealthStatus = C.RMQ_HEALTH_HEALTHY
	// HealthDegraded is a client that reaches only some proxies, or on which a send, poll or pull has failed
	// in the last ten seconds.
	HealthDegraded HealthStatus = C.RMQ_HEALTH_DEGRADED
	// HealthUnhealthy is a client that has not started, is closing or closed, or reaches no proxy.
	HealthUnhealthy HealthStatus = C.RMQ_HEALTH_UNHEALTHY
)

func (status HealthStatus) String() string {
	switch status {
	case HealthHealthy:
		return "healthy"
	case HealthDegraded:
		return "degraded"
	case HealthUnhealthy:
		return "unhealthy"
	}
	return "HealthStatus(" + strconv.Itoa(int(status)) + ")"
}

// Health is whether a client can do its work now.
type Health struct {
	_      growable
	Status HealthStatus
	// Reason says why, unless the status is HealthHealthy.
	Reason string
}

// Health makes no RPC, so a readiness probe may call it often.
func (s *Session) Health() Health {
	var level C.uint32_t
	reason, err := s.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_health(s.client.handle, &level, buffer, capacity, &c.length, &c.err)
	})
	if err != nil {
		return Health{Status: HealthUnhealthy, Reason: err.(*Error).Message}
	}
	return Health{Status: HealthStatus(level), Reason: string(reason)}
}
