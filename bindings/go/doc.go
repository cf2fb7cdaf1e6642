// Package rmqcore is a client for Apache RocketMQ 5.
//
// [StartProducer], [StartSimpleConsumer], [StartPushConsumer] and [StartPullConsumer] give clients
// that move messages. Each embeds a [Session], which holds the connection and the configuration in
// force. All are safe for use by several goroutines, and should be closed when done.
//
// The package rmqtest gives each test a [MockCluster], and the module rmqotel adds OpenTelemetry.
//
// The package uses cgo. The released module has the library inside, and needs only a C compiler; on
// musl, as in Alpine, build with "-tags musl". A checkout of the repository finds the library by
// pkg-config: run "make install", and set PKG_CONFIG_PATH to lib/pkgconfig under the prefix.
package rmqcore

//go:generate go run ./internal/generate ../.. .
