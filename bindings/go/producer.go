package rmqcore

// #include "rmqcore.h"
import "C"

import "context"

// Producer sends messages. When its buffer is full, each topic's messages wait for room in order.
type Producer struct {
	*Session
	hooks     []SendHook
	finishing finishLimiter
}

// NewProducer makes a producer. Nothing connects until it is started.
func NewProducer(options ...Option) (*Producer, error) {
	o := applyOptions(options)
	session, err := newSession(ProducerType, o)
	if err != nil {
		return nil, err
	}
	return &Producer{Session: session, hooks: o.sendHooks}, nil
}

// StartProducer makes a producer and starts it.
func StartProducer(ctx context.Context, options ...Option) (*Producer, error) {
	producer, err := NewProducer(options...)
	return started(ctx, producer, err)
}

// Send sends a message and waits until the server has stored it. If ctx ends first, the message is
// withdrawn, unless its RPC has started.
func (p *Producer) Send(ctx context.Context, message Message) (SendReceipt, error) {
	send := p.newSend()
	p.submit(ctx, send, message, 0)
	send.awaitResult(ctx)
	return send.receipt, send.err
}

// SendAsync puts a message in the buffer, waiting only if there is no room. ctx bounds only that
// wait: if ctx ends during it, the message is withdrawn. Messages of one FIFO group leave in the
// order of these calls.
func (p *Producer) SendAsync(ctx context.Context, message Message) (*PendingSend, error) {
	send := p.newSend()
	send.detached = true
	if !p.submit(ctx, send, message, 0) {
		send.awaitResult(ctx)
		return nil, send.err
	}
	if send.place != 0 {
		if err := send.awaitAdmitted(ctx); err != nil {
			return nil, err
		}
	}
	return send, nil
}

// Flush waits until every earlier send has its result, also those that still wait for room.
func (p *Producer) Flush(ctx context.Context) error {
	return p.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_flush_async(client, queue, tag, &c.err)
	}, nil)
}

// Recall cancels a delayed message before it is due, by the Topic and RecallHandle of its receipt.
func (p *Producer) Recall(ctx context.Context, topic, recallHandle string) error {
	return p.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_recall_async(client, str(topic), str(recallHandle), queue, tag, &c.err)
	}, nil)
}

// Transaction is a half message: stored, but invisible until it is committed. The proxy
// forgets it after 30 seconds, which leaves it to the [TransactionChecker].
type Transaction struct {
	_       growable
	Receipt SendReceipt

	session           *Session
	transactionHandle string
}

// SendInTransaction is Send for a half message, which stays invisible until its transaction is committed.
// Without [WithTransactionChecker] it fails with [ErrInvalidState].
func (p *Producer) SendInTransaction(ctx context.Context, message Message) (*Transaction, error) {
	send := p.newSend()
	p.submit(ctx, send, message, C.RMQ_MESSAGE_TRANSACTIONAL)
	if send.awaitResult(ctx); send.err != nil {
		return nil, send.err
	}
	return &Transaction{Receipt: send.receipt, session: p.Session, transactionHandle: send.transactionHandle}, nil
}

// Commit has the message delivered.
func (t *Transaction) Commit(ctx context.Context) error { return t.end(ctx, C.RMQ_ANSWER_COMMIT) }

// Rollback has the message discarded.
func (t *Transaction) Rollback(ctx context.Context) error { return t.end(ctx, C.RMQ_ANSWER_ROLLBACK) }

func (t *Transaction) end(ctx context.Context, resolution C.uint32_t) error {
	return t.session.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_end_transaction_async(client, str(t.transactionHandle), resolution, queue, tag, &c.err)
	}, nil)
}

// TransactionResolution is a [TransactionChecker]'s answer.
type TransactionResolution int

const (
	// TransactionUnknown leaves the transaction open, and the server asks again.
	TransactionUnknown TransactionResolution = iota
	// TransactionCommit has the message delivered.
	TransactionCommit
	// TransactionRollback has the message discarded.
	TransactionRollback
)

// TransactionChecker is asked about a transaction that was neither committed nor rolled back. A
// panic or the end of ctx counts as [TransactionUnknown].
type TransactionChecker func(ctx context.Context, message *ReceivedMessage) TransactionResolution

func (checker TransactionChecker) bind(event record) callback {
	message := event.messages()[0]
	return func(ctx context.Context) (reply, error) {
		switch checker(ctx, message) {
		case TransactionCommit:
			return answer(C.RMQ_ANSWER_COMMIT, ""), nil
		case TransactionRollback:
			return answer(C.RMQ_ANSWER_ROLLBACK, ""), nil
		}
		return answerFailed, nil
	}
}
