//go:build !cgo

package rmqcore

// Without cgo this is the build's one error. To keep it so, a file that needs the cgo files but does
// not import "C" has the constraint "cgo".
const _ int = "rmqcore needs cgo: set CGO_ENABLED=1 and install a C compiler; to cross-compile, also set CC"
