package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	. "rmqcore.invalid/go/internal/testenv"
)

func TestTheConsumeSpanLinksToTheSendSpan(t *testing.T) {
	for _, variable := range RocketMQVariables(t, "go-normal-6", "go-group-12") {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	var printed bytes.Buffer
	OK(t, run(Context(t), &printed))

	type identity struct{ TraceID, SpanID string }
	var sent []identity
	linked := map[identity]string{}
	for spans := json.NewDecoder(&printed); spans.More(); {
		var span struct {
			Name        string
			SpanContext identity
			Links       []struct{ SpanContext identity }
		}
		OK(t, spans.Decode(&span))
		if span.Name == "send go-normal-6" {
			sent = append(sent, span.SpanContext)
		}
		for _, link := range span.Links {
			linked[link.SpanContext] = span.Name
		}
	}
	Equal(t, len(sent), 1)
	Equal(t, linked[sent[0]], "process go-normal-6")
}
