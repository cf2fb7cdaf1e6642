package rmqcore

// #include "rmqcore.h"
import "C"

import "context"

// Transaction is a message that the server has stored, and hides until it is committed. The proxy
// forgets it after 30 seconds, which leaves it to the [TransactionChecker].
type Transaction struct {
	_       growable
	Receipt SendReceipt

	session *Session
	ticket  string
}

// SendInTransaction is Send for a message that stays hidden until its transaction is committed.
// Without [WithTransactionChecker] it fails with [ErrInvalidState].
func (p *Producer) SendInTransaction(ctx context.Context, message Message) (*Transaction, error) {
	send := p.newSend()
	p.submit(ctx, send, message, C.RMQ_MESSAGE_TRANSACTIONAL)
	if send.settle(ctx); send.err != nil {
		return nil, send.err
	}
	return &Transaction{Receipt: send.receipt, session: p.Session, ticket: send.ticket}, nil
}

// Commit has the message delivered.
func (t *Transaction) Commit(ctx context.Context) error { return t.end(ctx, C.RMQ_ANSWER_COMMIT) }

// Rollback has the message discarded.
func (t *Transaction) Rollback(ctx context.Context) error { return t.end(ctx, C.RMQ_ANSWER_ROLLBACK) }

func (t *Transaction) end(ctx context.Context, resolution C.uint32_t) error {
	return t.session.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_end_transaction_async(client, str(t.ticket), resolution, queue, tag, &c.err)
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

func (checker TransactionChecker) bind(event record) decision {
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
