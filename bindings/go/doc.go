// Package rmqcore is a client for Apache RocketMQ 5.
//
// [StartProducer], [StartSimpleConsumer], [StartPushConsumer] and [StartPullConsumer] give clients
// that move messages. Each embeds a [Session], which holds the connection and the configuration in
// force. All are safe for use by several goroutines, and should be closed when done.
//
// The package rmqtest gives each test a [MockCluster], and the module rmqotel adds OpenTelemetry.
//
// The package uses cgo, and finds the rmqcore library by pkg-config. If the build cannot find it,
// run "make install" in rmqcore's repository, and set PKG_CONFIG_PATH to lib/pkgconfig under the
// prefix that you installed to.
package rmqcore

//go:generate go run ./internal/generate ../.. .
