package rmqcore

// A checkout links an installed library. In the released module, internal/pack puts static archives
// in place of this file.

// #cgo pkg-config: rmqcore
import "C"
