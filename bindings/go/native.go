package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"sync"
	"unsafe"
)

// status is what the library's functions return.
type status = C.int32_t

// call is the reusable memory of one call into the library.
type call struct {
	err     C.rmq_error_t
	length  C.size_t
	message C.rmq_message_v2_t
	texts   []C.rmq_str_t
	pairs   []C.rmq_pair_t
	pins    runtime.Pinner
}

var (
	calls = sync.Pool{New: func() any { return new(call) }}
	// Go starts a thread for each goroutine that lingers in C, so only a few may enter at once.
	callers = make(chan struct{}, max(4, runtime.NumCPU()))
)

// invoke makes a call that does not block.
func invoke(function func(*call) status) error {
	callers <- struct{}{}
	defer func() { <-callers }()
	return invokeBlocking(function)
}

// invokeBlocking makes a call that may wait for a disk, without holding up other calls.
func invokeBlocking(function func(*call) status) error {
	c := calls.Get().(*call)
	defer c.recycle()
	if function(c) == C.RMQ_OK {
		return nil
	}
	return newError(c.err.code, c.err.rocketmq_code, c.err.flags, C.GoString(&c.err.message[0]))
}

func (c *call) recycle() {
	clear(c.texts)
	clear(c.pairs)
	c.message, c.texts, c.pairs = C.rmq_message_v2_t{}, c.texts[:0], c.pairs[:0]
	c.pins.Unpin()
	calls.Put(c)
}

// str lends text as an argument.
func str(text string) C.rmq_str_t {
	if text == "" {
		return C.rmq_str_t{}
	}
	return C.rmq_str_t{ptr: (*C.char)(unsafe.Pointer(unsafe.StringData(text))), len: C.size_t(len(text))}
}

// chars lends bytes as an argument.
func chars(bytes []byte) *C.char {
	return (*C.char)(unsafe.Pointer(unsafe.SliceData(bytes)))
}

// pin lends text as part of a struct or an array, until the call ends.
func (c *call) pin(text string) C.rmq_str_t {
	lent := str(text)
	if lent.ptr != nil {
		c.pins.Pin(lent.ptr)
	}
	return lent
}

func (c *call) addText(text string) {
	c.texts = append(c.texts, c.pin(text))
}

func (c *call) addPair(key, value string) {
	c.pairs = append(c.pairs, C.rmq_pair_t{key: c.pin(key), value: c.pin(value)})
}

// sortedPairs lends a map in a fixed order, so that the same input always gives the same error.
func (c *call) sortedPairs(values map[string]string) (*C.rmq_pair_t, C.size_t) {
	keys := make([]string, 0, len(values))
	for key := range values {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	for _, key := range keys {
		c.addPair(key, values[key])
	}
	return array(c, c.pairs)
}

// array lends a slice until the call ends. The pointer is never NULL, which can mean "not given".
func array[T any](c *call, items []T) (*T, C.size_t) {
	first := unsafe.SliceData(items)
	if cap(items) == 0 {
		first = new(T)
	}
	c.pins.Pin(first)
	return first, C.size_t(len(items))
}

func (c *call) userAgent() *C.rmq_user_agent_t {
	return &C.rmq_user_agent_t{size: C.sizeof_rmq_user_agent_t, language: c.pin("go"), version: c.pin(Version)}
}

// getter is a call that writes its result to a buffer, and the result's length to c.length.
type getter func(c *call, buffer *C.char, capacity C.size_t) status

// read calls get with a buffer that grows until the result fits.
func read(invoke func(func(*call) status) error, get getter) ([]byte, error) {
	for length := 1023; ; {
		buffer := make([]byte, length+1)
		err := invoke(func(c *call) status {
			code := get(c, chars(buffer), C.size_t(len(buffer)))
			length = int(c.length)
			return code
		})
		if err == nil {
			return buffer[:length], nil
		}
		if !errors.Is(err, ErrBufferTooSmall) {
			return nil, err
		}
	}
}

// decode parses the result of a call that gives JSON.
func decode[T any](data []byte, err error) (value T, _ error) {
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// LibraryVersion is the release of the rmqcore library that the program has loaded.
func LibraryVersion() string {
	return C.GoString(C.rmq_library_version())
}

func checkABI() error {
	if loaded := C.rmq_abi_version(); loaded < C.RMQ_ABI_VERSION {
		return errorf(ErrUnsupported, "librmqcore %s has ABI version %d, but this package needs %d; install rmqcore %s or later",
			LibraryVersion(), loaded, C.RMQ_ABI_VERSION, Version)
	}
	return nil
}

// growable starts an exported struct. Programs then cannot compare it or write it without keys, so
// a later release may add a field of any type.
type growable [0]func()

// finalizable belongs in a struct whose finalizer releases a handle. Its pointer keeps the struct out
// of the tiny allocator, where one live object delays the finalizers of its neighbours. Its mutex
// makes "go vet" report a copy, which would outlive the handle.
type finalizable struct {
	_ growable
	_ [0]sync.Mutex
	_ *byte
}
