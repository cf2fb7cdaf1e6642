package rmqcore

// #include "rmqcore.h"
import "C"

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
	// SendCalls is the calls made to the server, which carry one message each without "batch.sends".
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
	if statistics, err := cl.readStatistics(); err == nil {
		return statistics
	}
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.statistics
}

func (cl *client) readStatistics() (Statistics, error) {
	return decode[Statistics](cl.statisticsJSON())
}

func (cl *client) statisticsJSON() ([]byte, error) {
	return read(invoke, func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_statistics(cl.handle, buffer, capacity, &c.length, &c.err)
	})
}
