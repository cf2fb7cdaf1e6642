package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"math"
	"time"
)

// ConsumeResult is a listener's answer: one of the constants, or what [ConsumeRetryAfter] or
// [ConsumeSuspend] gives. Any other value is a failure.
type ConsumeResult int

const (
	// ConsumeFailure nacks the message. It is redelivered by the group's retry policy.
	ConsumeFailure ConsumeResult = iota
	// ConsumeSuccess acknowledges the message.
	ConsumeSuccess
	// ConsumeDeadLetter moves the message to the group's dead-letter queue, with no more retries.
	ConsumeDeadLetter
	consumeRetryAfter
	consumeSuspend
)

// The type was released as an int, so a result keeps its delay, in milliseconds, above its kind's bits.
const resultKindBits = 3

// ConsumeRetryAfter is a failure whose retry comes after delay instead of the group's backoff. A
// negative delay counts as zero.
func ConsumeRetryAfter(delay time.Duration) ConsumeResult { return consumeRetryAfter.withDelay(delay) }

// ConsumeSuspend has the message delivered again after delay without using up its attempts, and pauses
// its lite topic or FIFO message group meanwhile. A negative delay counts as zero.
func ConsumeSuspend(delay time.Duration) ConsumeResult { return consumeSuspend.withDelay(delay) }

// RetryDelay tells whether the result is from [ConsumeRetryAfter], and with what delay.
func (r ConsumeResult) RetryDelay() (delay time.Duration, ok bool) { return r.delay(consumeRetryAfter) }

// SuspendDelay tells whether the result is from [ConsumeSuspend], and with what delay.
func (r ConsumeResult) SuspendDelay() (delay time.Duration, ok bool) { return r.delay(consumeSuspend) }

func (r ConsumeResult) withDelay(delay time.Duration) ConsumeResult {
	const longest = min(math.MaxInt>>resultKindBits, int64(math.MaxInt64/time.Millisecond))
	return r | ConsumeResult(min(milliseconds(max(delay, 0)), longest))<<resultKindBits
}

func (r ConsumeResult) delay(kind ConsumeResult) (time.Duration, bool) {
	if r < 0 || r&(1<<resultKindBits-1) != kind {
		return 0, false
	}
	return time.Duration(r>>resultKindBits) * time.Millisecond, true
}

func (r ConsumeResult) convert() C.rmq_consume_result_t {
	switch r {
	case ConsumeSuccess:
		return C.rmq_consume_result_t{answer: C.RMQ_ANSWER_OK}
	case ConsumeDeadLetter:
		return C.rmq_consume_result_t{answer: C.RMQ_ANSWER_DEAD_LETTER}
	}
	if delay, ok := r.RetryDelay(); ok {
		return C.rmq_consume_result_t{answer: C.RMQ_ANSWER_RETRY_AFTER, delay_ms: C.uint64_t(delay.Milliseconds())}
	}
	if delay, ok := r.SuspendDelay(); ok {
		return C.rmq_consume_result_t{answer: C.RMQ_ANSWER_SUSPEND, delay_ms: C.uint64_t(delay.Milliseconds())}
	}
	return C.rmq_consume_result_t{answer: C.RMQ_ANSWER_FAILED}
}

func answerResult(result ConsumeResult) reply {
	if result == ConsumeSuccess {
		return answerOK // The common answer allocates nothing.
	}
	return answerResults(result)
}

func answerResults(results ...ConsumeResult) reply {
	converted := make([]C.rmq_consume_result_t, len(results))
	for i, result := range results {
		converted[i] = result.convert()
	}
	return func(c *call, request C.rmq_request_t) status {
		lent, count := array(c, converted)
		return C.rmq_request_answer_results(request, lent, count, &c.err)
	}
}
