package rmqcore

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"testing"
	"time"

	. "rmqcore.invalid/go/internal/testenv"
)

func idleSession(t *testing.T, options ...Option) *Session {
	session := Must(NewSession(ProducerType, append(options, WithEndpoints(SilentServer(t)))...))
	t.Cleanup(session.Abort)
	return session
}

func TestAnOlderLibraryIsRefusedWithTheFix(t *testing.T) {
	Is(t, checkABI(0), ErrUnsupported)
	Contains(t, checkABI(0).Error(), "install rmqcore "+Version)
	OK(t, checkABI(1000))
}

func TestDurationsNeverRoundToZero(t *testing.T) {
	Equal(t, FormatDuration(time.Nanosecond), "1ms")
	Equal(t, FormatDuration(-time.Nanosecond), "-1ms")
	Equal(t, FormatDuration(0), "0ms")
	Equal(t, FormatDuration(2*time.Second), "2000ms")
}

func TestStatisticsHasExactlyTheLibrarysFields(t *testing.T) {
	ours := Must(decode[map[string]uint64](json.Marshal(Statistics{})))
	Equal(t, ours, Must(decode[map[string]uint64](idleSession(t).client.statisticsJSON())))
}

func TestEventsOfUnknownKindsAreSkippedBySize(t *testing.T) {
	var logs Logs
	session := idleSession(t, WithLogger(logs.Logger()))
	var events record
	for _, kind := range []uint32{99, 199, 299} {
		events = binary.NativeEndian.AppendUint32(events, 4096)
		events = binary.NativeEndian.AppendUint32(events, kind)
		events = append(events, bytes.Repeat([]byte{0xff}, 4096-8)...)
	}
	for range 3 {
		var event record
		event, events = events.split()
		session.client.dispatch(event)
		session.client.forwardLog(event)
		session.client.notify(event)
	}
	Equal(t, len(events), 0)
	Equal(t, logs.String(), "")
}
