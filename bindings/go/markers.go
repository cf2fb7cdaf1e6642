package rmqcore

import "sync"

// growable starts an exported struct. Programs then cannot compare it or write it without keys, so
// a later release may add a field of any type.
type growable [0]func()

// finalizable belongs in a struct whose finalizer releases a handle. Go packs tiny objects without
// pointers together, and finalizes none while one is alive. It also has "go vet" report a copy,
// which would outlive the handle.
type finalizable struct {
	_ growable
	_ [0]sync.Mutex
	_ *byte
}
