package rmqcore

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// SendHook is called before each send, on the sender's goroutine. It may change message, which is a
// copy but for the bytes of its Body, and whose Properties is never nil. Unless finish is nil, it is
// then called once with the result, before the sender gets that. A panic in the hook fails the send;
// one in finish is only logged.
type SendHook func(ctx context.Context, message *Message) (finish func(SendReceipt, error))

// finishes is what the hooks of one message have returned, outermost first.
type finishes []func(SendReceipt, error)

func (p *Producer) runHooks(ctx context.Context, message Message) (Message, finishes, error) {
	var returned finishes
	properties := make(map[string]string, len(message.Properties))
	maps.Copy(properties, message.Properties)
	message.Keys, message.Properties = slices.Clone(message.Keys), properties
	err := p.client.guard("send hook", func() {
		for _, hook := range p.hooks {
			if finish := hook(ctx, &message); finish != nil {
				returned = append(returned, finish)
			}
		}
	})
	if err != nil {
		err = errorf(ErrInvalidMessage, "%v", err)
	}
	return message, returned, err
}

func (f finishes) run(cl *client, receipt SendReceipt, err error) {
	for i := len(f) - 1; i >= 0; i-- {
		_ = cl.guard("send hook", func() { f[i](receipt, err) })
	}
}

// finishApart is at the bottom of the stack of an asynchronous send's finish hooks.
func (send *PendingSend) finishApart() {
	defer send.producer.client.sendHooks.Done()
	defer close(send.done)
	defer send.producer.finishing.leave()
	send.finishes.run(send.producer.client, send.receipt, send.err)
}

// With this many asynchronous sends whose hooks are being told their result, SendAsync waits.
const maxFinishing = 1024

// finishGate counts those sends. It never delays a hook, for which another hook may be waiting.
type finishGate struct {
	mu      sync.Mutex
	running int
	opened  chan struct{} // Nil while the gate is open.
}

func (g *finishGate) enter() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running++; g.running == maxFinishing {
		g.opened = make(chan struct{})
	}
}

func (g *finishGate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running == maxFinishing {
		close(g.opened)
		g.opened = nil
	}
	g.running--
}

// awaitFinishing has stuck hooks hold senders back, rather than pile up goroutines. A finish hook
// is let through, as it would be waiting for itself.
func (p *Producer) awaitFinishing(ctx context.Context) {
	p.finishing.mu.Lock()
	opened := p.finishing.opened
	p.finishing.mu.Unlock()
	if opened == nil || isCalledFrom((*PendingSend).finishApart) {
		return
	}
	select {
	case <-opened:
	case <-ctx.Done():
	case <-p.client.lifetime.Done():
	}
}
