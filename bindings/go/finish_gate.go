package rmqcore

import (
	"context"
	"sync"
)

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
