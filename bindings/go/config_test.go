package rmqcore_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func writeFile(t *testing.T, dir, name, content string) string {
	path := filepath.Join(dir, name)
	OK(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestOptionsWinOverTheEnvironmentWhichWinsOverFiles(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "client.properties", "custom.file=kept\nmax-attempts=4\nnamespace=file\nproducers.audit.send-timeout=7s\n")
	t.Setenv("ROCKETMQ_CONFIG_DIR", dir)
	t.Setenv("ROCKETMQ_MAX_ATTEMPTS", "5")
	t.Setenv("ROCKETMQ_NAMESPACE", "environment")
	producer := newProducer(t, gateway.Listen, rmqcore.WithValue("namespace", "code"), rmqcore.WithExternalConfig(), rmqcore.WithName("audit"))
	for key, want := range map[string]string{"custom.file": "kept", "max-attempts": "5", "namespace": "code", "send-timeout": "7s"} {
		Equal(t, Must(producer.Get(key)), want)
	}
}

func TestAnUnrelatedVariableThatIsNotTextDoesNoHarm(t *testing.T) {
	t.Setenv("LEGACY_NAME", "\xb6\xa9\xb5\xa5")
	t.Setenv("ROCKETMQ_MAX_ATTEMPTS", "5")
	Equal(t, Must(newProducer(t, gateway.Listen, rmqcore.WithExternalConfig()).Get("max-attempts")), "5")
}

func TestCheckNamesTheFileAndLine(t *testing.T) {
	path := writeFile(t, t.TempDir(), "client.properties", "endpoints=localhost:8081\nmax-attempts=many\n")
	builder := Must(rmqcore.NewConfigBuilder(rmqcore.ProducerType))
	OK(t, builder.LoadFile(path))
	problems := Must(builder.Check()).Errors
	Equal(t, len(problems), 1)
	Equal(t, problems[0], rmqcore.ConfigDiagnostic{Message: problems[0].Message, Key: "max-attempts", File: path, Line: 2})
	_, err := builder.Build()
	Is(t, err, rmqcore.ErrConfig)
	Contains(t, err.Error(), problems[0].Message)
}

func TestCheckNamesTheActiveProfile(t *testing.T) {
	path := writeFile(t, t.TempDir(), "application.properties", "spring.profiles.active=prod\nrocketmq.endpoints=localhost:8081\n")
	builder := Must(rmqcore.NewConfigBuilder(rmqcore.ProducerType))
	OK(t, builder.LoadFile(path))
	Contains(t, Must(builder.Check()).Notices[0].Message, "prod")
}

func TestValuesOfAnyLengthComeBackWhole(t *testing.T) {
	for _, length := range []int{0, 1022, 1023, 1024, 60_000} {
		value := strings.Repeat("v", length)
		config := Must(newProducer(t, gateway.Listen, rmqcore.WithValue("custom.long", value)).Config())
		Equal(t, Must(config.Get("custom.long")), value)
		var shown struct{ Custom map[string]string }
		OK(t, json.Unmarshal(Must(json.Marshal(config)), &shown))
		Equal(t, shown.Custom["long"], value)
	}
}

func TestAConfigMustSuitItsClientAndStandAlone(t *testing.T) {
	config := Must(newProducer(t, gateway.Listen).Config())
	_, err := rmqcore.NewSimpleConsumer(rmqcore.WithConfig(config))
	Is(t, err, rmqcore.ErrInvalidArgument)
	Contains(t, err.Error(), "is for a producer")
	_, err = rmqcore.NewProducer(rmqcore.WithConfig(config), rmqcore.WithTopics("orders"))
	Is(t, err, rmqcore.ErrInvalidArgument)
	_, err = rmqcore.NewPushConsumer(nil)
	Is(t, err, rmqcore.ErrInvalidArgument)
	_, err = new(rmqcore.Config).Get("endpoints")
	Is(t, err, rmqcore.ErrInvalidHandle)
}

func TestSecretsAreNeverShown(t *testing.T) {
	credentials := rmqcore.NewCredentials("app", "marker-1", "marker-2")
	// fmt and encoding/json look inside a program's own structs, and not always through methods.
	type settings struct{ Exported, unexported rmqcore.Credentials }
	var shown strings.Builder
	for _, value := range []any{credentials, &credentials, settings{credentials, credentials}, rmqcore.UpdateSet("secret-key", "marker-3")} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%d"} {
			fmt.Fprintf(&shown, verb, value)
		}
		slog.New(slog.NewJSONHandler(&shown, nil)).Info("keys", "value", value)
		slog.New(slog.NewTextHandler(&shown, nil)).Info("keys", "value", value)
	}
	shown.Write(Must(json.Marshal(Must(newProducer(t, gateway.Listen, rmqcore.WithCredentials(credentials)).Config()))))
	Contains(t, shown.String(), "AccessKey:app")
	Equal(t, strings.Count(shown.String(), "marker"), 0)
}
