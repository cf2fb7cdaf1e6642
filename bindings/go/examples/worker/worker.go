package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	rmqcore "rmqcore.invalid/go"
)

type job struct {
	ID    string `json:"id"`
	Pages int    `json:"pages"`
}

type worker struct {
	producer *rmqcore.Producer
}

// handle acks a job only once its result is stored. A job may come twice, so its result has its id as a key.
func (w worker) handle(ctx context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
	var job job
	if err := json.Unmarshal(message.Body, &job); err != nil || job.ID == "" {
		return rmqcore.ConsumeDeadLetter // No retry can mend it.
	}

	work, cancel := rmqcore.UntilClosing(ctx)
	defer cancel()
	report, err := render(work, job)
	if err != nil && work.Err() != nil {
		return rmqcore.ConsumeSuspend(0) // The next worker gets it, and it keeps its attempts.
	}
	if err == nil {
		// With ctx, so that a finished report is still sent during a close.
		_, err = w.producer.Send(ctx, rmqcore.Message{Keys: []string{job.ID}, Body: report})
	}
	if err != nil {
		log.Printf("job %q: %v", job.ID, err)
		return rmqcore.ConsumeFailure
	}
	return rmqcore.ConsumeSuccess
}

// render stands for slow work that takes a context, such as a query.
func render(ctx context.Context, job job) ([]byte, error) {
	log.Printf("rendering %q", job.ID)
	select {
	case <-time.After(time.Duration(job.Pages) * 10 * time.Millisecond):
		return fmt.Appendf(nil, "report %s, %d pages", job.ID, job.Pages), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
