// The record of the public API: it stops compiling if a name goes or a signature changes.
// Add what you add. What has been released stays as it is.
#include <rmqcore/mock_cluster.hpp>
#include <rmqcore/rmqcore.hpp>

using namespace rmqcore;

namespace {

using std::future, std::optional, std::string, std::string_view, std::vector;
using Path = std::filesystem::path;
using Millis = std::chrono::milliseconds;
using Moment = optional<std::chrono::system_clock::time_point>;
using Token = const CancelToken&;
using Until = const Wait&;

template <class Type, class Owner>
constexpr bool is(Type Owner::*) {
    return true;
}
template <class Type>
constexpr bool is(Type*) {
    return true;
}

/// A field, a member function or a function, and its type.
#define HAS(name, ...) static_assert(is<__VA_ARGS__>(&name))
#define ALIAS(name, ...) static_assert(std::is_same_v<name, __VA_ARGS__>)
#define MADE_FROM(...) static_assert(std::is_constructible_v<__VA_ARGS__>)

template <auto...>
struct Enumerators {};
template <class To, class... From>
constexpr bool converts_from = (std::is_convertible_v<From, To> && ...);
template <class... T>
constexpr bool move_only =
    ((std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T> &&
      !std::is_copy_constructible_v<T>) &&
     ...);
template <class... T>
constexpr bool copyable =
    ((std::is_copy_constructible_v<T> && std::is_copy_assignable_v<T>) && ...);
template <class... T>
constexpr bool records =
    ((std::is_default_constructible_v<T> && !std::is_aggregate_v<T> && copyable<T>) && ...);

static_assert(move_only<ConfigBuilder, Config, Session, Producer, SimpleConsumer, PushConsumer,
                        Watch, Transaction>);
static_assert(records<Message, ReceivedMessage, SendReceipt, Change, SessionEvent, Credentials,
                      Route, MessageQueue>);
static_assert(copyable<Value, Filter, Update, ReloadResult, Statistics, SendResult, Wait,
                       CancelSource, CancelToken, AckError::Failure>);
static_assert(converts_from<Session*, Producer*, Consumer*>);
static_assert(converts_from<Consumer*, SimpleConsumer*, PushConsumer*>);
HAS(version, const char* const);

// Errors
using Codes = Enumerators<
    ErrorCode::Internal, ErrorCode::InvalidArgument, ErrorCode::InvalidHandle, ErrorCode::Forked,
    ErrorCode::BufferTooSmall, ErrorCode::QueueFull, ErrorCode::InvalidState, ErrorCode::Closed,
    ErrorCode::Cancelled, ErrorCode::Timeout, ErrorCode::Config, ErrorCode::InvalidProperties,
    ErrorCode::NotDynamic, ErrorCode::AlreadyRegistered, ErrorCode::PreconditionFailed,
    ErrorCode::Unavailable, ErrorCode::Tls, ErrorCode::Unauthorized, ErrorCode::TopicNotFound,
    ErrorCode::GroupNotFound, ErrorCode::Rejected, ErrorCode::Throttled, ErrorCode::Server,
    ErrorCode::Unsupported, ErrorCode::InvalidMessage, ErrorCode::BufferFull, ErrorCode::NoValue>;
static_assert(converts_from<std::runtime_error*, Error*> && converts_from<Error*, AckError*>);
static_assert(std::is_nothrow_copy_constructible_v<AckError>);
HAS(to_string, const char*(ErrorCode) noexcept);
MADE_FROM(Error, ErrorCode, string);
MADE_FROM(Error, ErrorCode, string, std::int32_t, bool);
HAS(Error::code, ErrorCode() const noexcept);
HAS(Error::rocketmq_code, std::int32_t() const noexcept);
HAS(Error::retriable, bool() const noexcept);
MADE_FROM(AckError, Error, vector<AckError::Failure>);
HAS(AckError::failures, const vector<AckError::Failure>&() const noexcept);
MADE_FROM(AckError::Failure, std::size_t, Error);
HAS(AckError::Failure::index, std::size_t);
HAS(AckError::Failure::error, Error);

// Waits
ALIAS(Wait::Clock, std::chrono::steady_clock);
static_assert(converts_from<Wait, CancelToken, Wait::Clock::time_point, Millis,
                            std::chrono::duration<double>>);
MADE_FROM(Wait, Millis, CancelToken);
MADE_FROM(Wait, Wait::Clock::time_point, CancelToken);
HAS(Wait::deadline, const optional<Wait::Clock::time_point>&() const noexcept);
HAS(Wait::token, Token() const noexcept);
MADE_FROM(CancelSource);
HAS(CancelSource::token, CancelToken() const);
HAS(CancelSource::cancel, void() const);
HAS(CancelToken::cancelled, bool() const noexcept);

// Configuration
using Types = Enumerators<ClientType::Producer, ClientType::SimpleConsumer,
                          ClientType::PushConsumer, FilterType::Tag, FilterType::Sql92>;
ALIAS(Properties, std::map<string, string>);
ALIAS(Pairs, vector<std::pair<string, string>>);
static_assert(
    converts_from<Value, string, string_view, const char*, bool, int, std::size_t, Millis>);
static_assert(!std::is_convertible_v<double, Value>, "it would pass as a boolean");
HAS(Value::text, const string&() const noexcept);
HAS(Filter::all, Filter());
HAS(Filter::tag, Filter(string));
HAS(Filter::sql92, Filter(string));
HAS(Filter::type, FilterType() const noexcept);
HAS(Filter::expression, const string&() const noexcept);
HAS(Config::client_type, ClientType() const);
HAS(Config::get, optional<string>(string_view) const);
HAS(Config::source, optional<string>(string_view) const);
HAS(Config::to_json, string() const);
HAS(Config::encode_settings, string() const);
HAS(Config::native_handle, rmq_config_t() const noexcept);
MADE_FROM(ConfigBuilder, ClientType);
HAS(ConfigBuilder::name, ConfigBuilder&(string_view));
HAS(ConfigBuilder::profile, ConfigBuilder&(string_view));
HAS(ConfigBuilder::set, ConfigBuilder&(string_view, const Value&));
HAS(ConfigBuilder::set_default, ConfigBuilder&(string_view, const Value&));
HAS(ConfigBuilder::set_property, ConfigBuilder&(string_view, string_view));
HAS(ConfigBuilder::replace_properties, ConfigBuilder&(const Properties&));
HAS(ConfigBuilder::remove_property, ConfigBuilder&(string_view));
HAS(ConfigBuilder::clear_properties, ConfigBuilder&());
HAS(ConfigBuilder::subscribe, ConfigBuilder&(string_view, const Filter&));
HAS(ConfigBuilder::load_external, ConfigBuilder&());
HAS(ConfigBuilder::load_external, ConfigBuilder&(const Pairs&));
HAS(ConfigBuilder::load_env, ConfigBuilder&());
HAS(ConfigBuilder::load_env, ConfigBuilder&(const Pairs&));
HAS(ConfigBuilder::load_dir, ConfigBuilder&(const Path&));
HAS(ConfigBuilder::load_file, ConfigBuilder&(const Path&));
HAS(ConfigBuilder::load_application_file, ConfigBuilder&(const Path&));
HAS(ConfigBuilder::load_pairs, ConfigBuilder&(string_view, const Pairs&));
HAS(ConfigBuilder::check_json, string() const);
HAS(ConfigBuilder::build, Config() const);
HAS(Update::set, Update(string, const Value&));
HAS(Update::erase, Update(string));
HAS(Update::set_property, Update(const string&, string));
HAS(Update::remove_property, Update(string));
HAS(Update::subscribe, Update(string, const Filter&));
HAS(Update::unsubscribe, Update(string));
HAS(ReloadResult::changed, const vector<string>&() const noexcept);
HAS(ReloadResult::needs_restart, const vector<string>&() const noexcept);
HAS(ReloadResult::json, const string&() const noexcept);

// Messages
MADE_FROM(Message, string);
MADE_FROM(Message, string, string);
HAS(Message::topic, string);
HAS(Message::body, string);
HAS(Message::tag, string);
HAS(Message::keys, vector<string>);
HAS(Message::properties, Properties);
HAS(Message::trace_context, string);
HAS(Message::message_group, string);
HAS(Message::deliver_at, Moment);
HAS(Message::priority, optional<std::uint32_t>);
HAS(SendReceipt::message_id, string);
HAS(SendReceipt::topic, string);
HAS(SendReceipt::offset, std::int64_t);
HAS(SendReceipt::recall_handle, string);
static_assert(converts_from<SendResult, SendReceipt, Error>);
HAS(SendResult::ok, bool() const noexcept);
HAS(SendResult::error, const Error*() const noexcept);
HAS(SendResult::value, const SendReceipt&() const&);
HAS(SendResult::value, SendReceipt() &&);
HAS(ReceivedMessage::message_id, string);
HAS(ReceivedMessage::topic, string);
HAS(ReceivedMessage::body, string);
HAS(ReceivedMessage::tag, string);
HAS(ReceivedMessage::keys, vector<string>);
HAS(ReceivedMessage::properties, Properties);
HAS(ReceivedMessage::trace_context, string);
HAS(ReceivedMessage::message_group, string);
HAS(ReceivedMessage::deliver_at, Moment);
HAS(ReceivedMessage::priority, optional<std::uint32_t>);
HAS(ReceivedMessage::born_host, string);
HAS(ReceivedMessage::born_at, Moment);
HAS(ReceivedMessage::delivery_attempt, std::uint32_t);
HAS(ReceivedMessage::queue_id, std::int32_t);
HAS(ReceivedMessage::queue_offset, std::int64_t);

// Callbacks
using Levels =
    Enumerators<LogLevel::Error, LogLevel::Warn, LogLevel::Info, LogLevel::Debug, LogLevel::Trace>;
using Answers =
    Enumerators<ConsumeResult::Success, ConsumeResult::Failure, TransactionResolution::Commit,
                TransactionResolution::Rollback, TransactionResolution::Unknown>;
HAS(to_string, const char*(LogLevel) noexcept);
ALIAS(Logger, std::function<void(LogLevel, const string&)>);
ALIAS(ChangeListener, std::function<void(const Change&)>);
ALIAS(Validator, std::function<bool(const string&)>);
ALIAS(EventListener, std::function<void(const SessionEvent&)>);
ALIAS(CredentialProvider, std::function<Credentials()>);
ALIAS(StackTraceProvider, std::function<string()>);
static_assert(ConsumeResult{} == ConsumeResult::Failure, "a default must lose no message");
static_assert(TransactionResolution{} == TransactionResolution::Unknown);
ALIAS(MessageListener, std::function<ConsumeResult(const ReceivedMessage&)>);
ALIAS(ConsumeHook,
      std::function<ConsumeResult(const ReceivedMessage&, const std::function<ConsumeResult()>&)>);
ALIAS(TransactionChecker, std::function<TransactionResolution(const ReceivedMessage&)>);
ALIAS(SendObserver, std::function<void(const SendResult&)>);
ALIAS(SendHook, std::function<SendObserver(Message&)>);
HAS(Change::key, string);
HAS(Change::old_value, optional<string>);
HAS(Change::new_value, optional<string>);
HAS(Change::source, string);
HAS(SessionEvent::kind, string);
HAS(SessionEvent::json, string);
HAS(SessionEvent::client_id, string);
HAS(SessionEvent::address, string);
HAS(SessionEvent::reason, string);
HAS(SessionEvent::topic, string);
HAS(SessionEvent::command, string);
HAS(SessionEvent::values, Properties);
HAS(SessionEvent::changed, vector<string>);
HAS(SessionEvent::needs_restart, vector<string>);
MADE_FROM(Credentials, string, string, string);
HAS(Credentials::access_key, string);
HAS(Credentials::secret_key, string);
HAS(Credentials::security_token, string);
HAS(Credentials::lifetime, Millis);
MADE_FROM(Watch);
HAS(Watch::reset, void() noexcept);
HAS(Watch::detach, void() noexcept);

// Sessions
MADE_FROM(Session, const Config&);
HAS(Session::connect, Session(const Config&, Until));
HAS(Session::start, void(Until));
HAS(Session::start_async, future<void>(Token));
HAS(Session::close, void(Until));
HAS(Session::close_async, future<void>());
HAS(Session::wait_closed, void(Until) const);
HAS(Session::abort, void() noexcept);
HAS(Session::client_id, string() const);
HAS(Session::config, Config() const);
HAS(Session::settings, string() const);
HAS(Session::signed_headers, Pairs() const);
HAS(Session::route, Route(string_view, Until) const);
HAS(Session::route_async, future<Route>(string_view, Token) const);
HAS(Session::route_json, string(string_view, Until) const);
HAS(Session::route_json_async, future<string>(string_view, Token) const);
HAS(Session::statistics, Statistics() const);
HAS(Session::set_logger, void(Logger));
HAS(Session::on_event, Watch(EventListener));
HAS(Session::on_change, Watch(string_view, ChangeListener));
HAS(Session::register_key, void(string_view, Validator, Until));
HAS(Session::register_key_async, future<void>(string_view, Validator, Token));
HAS(Session::update, void(const vector<Update>&, Until));
HAS(Session::update_async, future<void>(const vector<Update>&, Token));
HAS(Session::set, void(string, const Value&, Until));
HAS(Session::set_async, future<void>(string, const Value&, Token));
HAS(Session::erase, void(string, Until));
HAS(Session::erase_async, future<void>(string, Token));
HAS(Session::replace_properties, void(const Properties&, Until));
HAS(Session::replace_properties_async, future<void>(const Properties&, Token));
HAS(Session::reload, ReloadResult(Until));
HAS(Session::reload_async, future<ReloadResult>(Token));
HAS(Session::dynamic_keys_json, string() const);
HAS(Session::overrides_json, string() const);
HAS(Session::set_credentials, void(const Credentials&, Until));
HAS(Session::set_credentials_async, future<void>(const Credentials&, Token));
HAS(Session::set_credential_provider, void(CredentialProvider));
HAS(Session::set_stack_trace_provider, void(StackTraceProvider));
HAS(Session::set_message_verifier, void(MessageListener));
HAS(Session::set_transaction_checker, void(TransactionChecker));
HAS(Session::native_handle, rmq_client_t() const noexcept);
HAS(Route::topic, string);
HAS(Route::queues, vector<MessageQueue>);
HAS(MessageQueue::broker, string);
HAS(MessageQueue::broker_id, std::int32_t);
HAS(MessageQueue::id, std::int32_t);
HAS(MessageQueue::readable, bool);
HAS(MessageQueue::writable, bool);
HAS(MessageQueue::endpoints, string);
HAS(MessageQueue::message_types, vector<string>);
HAS(Statistics::at, std::uint64_t(const string&) const);
HAS(Statistics::json, const string&() const noexcept);

// Producers
MADE_FROM(Producer, const Config&);
HAS(Producer::builder, ConfigBuilder());
HAS(Producer::connect, Producer(const Config&, Until));
HAS(Producer::send, SendReceipt(const Message&, Until));
HAS(Producer::send_async, future<SendReceipt>(const Message&, Until));
HAS(Producer::send_many, vector<SendResult>(const vector<Message>&, Until));
HAS(Producer::send_many_async, future<vector<SendResult>>(const vector<Message>&, Until));
HAS(Producer::send_in_transaction, Transaction(const Message&, Until));
HAS(Producer::send_in_transaction_async, future<Transaction>(const Message&, Until));
HAS(Producer::flush, void(Until));
HAS(Producer::flush_async, future<void>(Token));
HAS(Producer::recall, void(string_view, string_view, Until));
HAS(Producer::recall_async, future<void>(string_view, string_view, Token));
HAS(Producer::add_send_hook, void(SendHook));
static_assert(std::is_default_constructible_v<Transaction>);
HAS(Transaction::receipt, const SendReceipt&() const noexcept);
HAS(Transaction::commit, void(Until));
HAS(Transaction::commit_async, future<void>(Token));
HAS(Transaction::rollback, void(Until));
HAS(Transaction::rollback_async, future<void>(Token));

// Consumers
using Received = vector<ReceivedMessage>;
HAS(Consumer::subscribe, void(string, const Filter&, Until));
HAS(Consumer::subscribe_async, future<void>(string, const Filter&, Token));
HAS(Consumer::unsubscribe, void(string, Until));
HAS(Consumer::unsubscribe_async, future<void>(string, Token));
MADE_FROM(SimpleConsumer, const Config&);
HAS(SimpleConsumer::builder, ConfigBuilder());
HAS(SimpleConsumer::connect, SimpleConsumer(const Config&, Until));
HAS(SimpleConsumer::receive, Received(std::uint32_t, Until));
HAS(SimpleConsumer::receive_async, future<Received>(std::uint32_t, Token));
HAS(SimpleConsumer::receive_invisible_for, Received(std::uint32_t, Millis, Until));
HAS(SimpleConsumer::receive_invisible_for_async, future<Received>(std::uint32_t, Millis, Token));
HAS(SimpleConsumer::ack, void(const ReceivedMessage&, Until));
HAS(SimpleConsumer::ack_async, future<void>(const ReceivedMessage&, Token));
HAS(SimpleConsumer::ack_many, void(const Received&, Until));
HAS(SimpleConsumer::ack_many_async, future<void>(const Received&, Token));
HAS(SimpleConsumer::change_invisible_duration, void(const ReceivedMessage&, Millis, Until));
HAS(SimpleConsumer::change_invisible_duration_async,
    future<void>(const ReceivedMessage&, Millis, Token));
MADE_FROM(PushConsumer, const Config&, MessageListener);
HAS(PushConsumer::builder, ConfigBuilder());
HAS(PushConsumer::connect, PushConsumer(const Config&, MessageListener, Until));
HAS(PushConsumer::add_consume_hook, void(ConsumeHook));

// Listener results, batches and the close signal
using Kind = ConsumeOutcome::Kind;
using Kinds =
    Enumerators<Kind::Success, Kind::Failure, Kind::RetryAfter, Kind::Suspend, Kind::DeadLetter>;
static_assert(records<ConsumeOutcome> && converts_from<ConsumeOutcome, ConsumeResult>);
HAS(ConsumeOutcome::retry_after, ConsumeOutcome(Millis));
HAS(ConsumeOutcome::suspend, ConsumeOutcome(Millis));
HAS(ConsumeOutcome::dead_letter, ConsumeOutcome());
HAS(ConsumeOutcome::kind, Kind() const noexcept);
HAS(ConsumeOutcome::delay, Millis() const noexcept);
ALIAS(BatchListener, std::function<vector<ConsumeOutcome>(const Received&)>);
ALIAS(
    OutcomeHook,
    std::function<ConsumeOutcome(const ReceivedMessage&, const std::function<ConsumeOutcome()>&)>);
using Decides = ConsumeOutcome (*)(const ReceivedMessage&);
MADE_FROM(PushConsumer, const Config&, Decides);
MADE_FROM(PushConsumer, const Config&, ConsumeResult (*)(const ReceivedMessage&));
HAS(PushConsumer::connect, PushConsumer(const Config&, Decides, Until));
HAS(PushConsumer::batched, PushConsumer(const Config&, BatchListener));
HAS(PushConsumer::add_outcome_hook, void(OutcomeHook));
HAS(Session::is_closing, bool() const);
HAS(this_listener::is_closing, bool());
HAS(SimpleConsumer::dead_letter, void(const ReceivedMessage&, Until));
HAS(SimpleConsumer::dead_letter_async, future<void>(const ReceivedMessage&, Token));
HAS(ReceivedMessage::original_topic, string);
HAS(ReceivedMessage::original_message_id, string);

// Lite topics
HAS(Message::lite_topic, string);
HAS(ReceivedMessage::lite_topic, string);
HAS(SessionEvent::lite_topic, string);
HAS(Consumer::subscribe_lite, void(string_view, const Position&, Until));
HAS(Consumer::subscribe_lite_async, future<void>(string_view, const Position&, Token));
HAS(Consumer::unsubscribe_lite, void(string_view, Until));
HAS(Consumer::unsubscribe_lite_async, future<void>(string_view, Token));
HAS(Consumer::lite_topics, vector<string>() const);

// Pull consumers
using Queues = vector<TopicQueue>;
using Offsets = std::map<TopicQueue, std::int64_t>;
using Pulling = Enumerators<ClientType::PullConsumer, ErrorCode::OffsetOutOfRange>;
static_assert(move_only<PullConsumer> && converts_from<Consumer*, PullConsumer*>);
static_assert(records<TopicQueue, QueueBounds> && copyable<Position>);
MADE_FROM(TopicQueue, string, string, std::int32_t);
ALIAS(decltype(TopicQueue() == TopicQueue() || TopicQueue() != TopicQueue() ||
               TopicQueue() < TopicQueue()),
      bool);
HAS(TopicQueue::topic, string);
HAS(TopicQueue::broker, string);
HAS(TopicQueue::id, std::int32_t);
HAS(QueueBounds::beginning, std::int64_t);
HAS(QueueBounds::end, std::int64_t);
HAS(ReceivedMessage::broker, string);
HAS(ReceivedMessage::stored_at, Moment);
HAS(ReceivedMessage::queue, TopicQueue() const);
HAS(Position::committed, Position() noexcept);
HAS(Position::before_committed, Position(std::int64_t) noexcept);
HAS(Position::beginning, Position() noexcept);
HAS(Position::end, Position() noexcept);
HAS(Position::offset, Position(std::int64_t) noexcept);
HAS(Position::time, Position(Moment::value_type) noexcept);
MADE_FROM(PullConsumer, const Config&);
HAS(PullConsumer::builder, ConfigBuilder());
HAS(PullConsumer::connect, PullConsumer(const Config&, Until));
HAS(PullConsumer::queues, Queues(string_view, Until) const);
HAS(PullConsumer::queues_async, future<Queues>(string_view, Token) const);
HAS(PullConsumer::assign, void(const Queues&, Until));
HAS(PullConsumer::assign_async, future<void>(const Queues&, Token));
HAS(PullConsumer::assignment, Queues(Until) const);
HAS(PullConsumer::assignment_async, future<Queues>(Token) const);
HAS(PullConsumer::poll, Received(std::uint32_t, Until));
HAS(PullConsumer::poll_for, Received(std::uint32_t, Millis, Until));
HAS(PullConsumer::seek, void(const Queues&, const Position&, Until));
HAS(PullConsumer::seek_async, future<void>(const Queues&, const Position&, Token));
HAS(PullConsumer::seek_all, void(const Position&, Until));
HAS(PullConsumer::seek_all_async, future<void>(const Position&, Token));
HAS(PullConsumer::pause, void(const Queues&));
HAS(PullConsumer::pause_all, void());
HAS(PullConsumer::resume, void(const Queues&));
HAS(PullConsumer::resume_all, void());
HAS(PullConsumer::position, std::int64_t(const TopicQueue&, Until) const);
HAS(PullConsumer::position_async, future<std::int64_t>(const TopicQueue&, Token) const);
HAS(PullConsumer::commit, void(Until));
HAS(PullConsumer::commit_async, future<void>(Token));
HAS(PullConsumer::commit_offsets, void(const Offsets&, Until));
HAS(PullConsumer::commit_offsets_async, future<void>(const Offsets&, Token));
HAS(PullConsumer::committed, optional<std::int64_t>(const TopicQueue&, Until) const);
HAS(PullConsumer::committed_async, future<optional<std::int64_t>>(const TopicQueue&, Token) const);
HAS(PullConsumer::offset_at,
    std::int64_t(const TopicQueue&, std::chrono::system_clock::time_point, Until) const);
HAS(PullConsumer::offset_at_async,
    future<std::int64_t>(const TopicQueue&, std::chrono::system_clock::time_point, Token) const);
HAS(PullConsumer::bounds, QueueBounds(const TopicQueue&, Until) const);

// Health
using Statuses =
    Enumerators<HealthStatus::Healthy, HealthStatus::Degraded, HealthStatus::Unhealthy>;
static_assert(records<Health>);
HAS(to_string, const char*(HealthStatus) noexcept);
HAS(Health::status, HealthStatus);
HAS(Health::reason, string);
HAS(Session::health, Health() const);

// The mock cluster
static_assert(move_only<MockCluster> && records<MockOptions, MockGroup, MockFault>);
HAS(MockOptions::brokers, std::uint32_t);
HAS(MockOptions::auto_create, bool);
HAS(MockOptions::port, std::uint32_t);
HAS(MockOptions::max_bytes, std::uint64_t);
HAS(MockGroup::fifo, bool);
HAS(MockGroup::exclusive, bool);
HAS(MockGroup::max_attempts, std::uint32_t);
HAS(MockGroup::backoff, Millis);
MADE_FROM(MockFault, string);
HAS(MockFault::rpc, string);
HAS(MockFault::topic, string);
HAS(MockFault::delay, Millis);
HAS(MockFault::rocketmq_code, std::int32_t);
HAS(MockFault::lose_reply, bool);
HAS(MockFault::times, std::uint32_t);
MADE_FROM(MockCluster);
MADE_FROM(MockCluster, const MockOptions&);
HAS(MockCluster::endpoints, string() const);
HAS(MockCluster::create_topic, void(string_view, string_view, std::uint32_t));
HAS(MockCluster::create_group, void(string_view, const MockGroup&));
HAS(MockCluster::messages, Received(string_view) const);
HAS(MockCluster::backlog, Received(string_view, string_view) const);
HAS(MockCluster::advance, void(Millis));
HAS(MockCluster::inject, void(const MockFault&));
HAS(MockCluster::clear_faults, void());
HAS(MockCluster::stop_proxy, void());
HAS(MockCluster::resume_proxy, void());
HAS(MockCluster::restart_proxy, void());
HAS(MockCluster::native_handle, rmq_mock_t() const noexcept);

/// A type does not show which arguments may be left out, so these calls leave out all that may.
[[maybe_unused]] void defaults(ConfigBuilder& builder, const Config& config, Session& session,
                               Producer& producer, Transaction& transaction,
                               SimpleConsumer& consumer) {
    builder.subscribe(""), Update::subscribe("");
    Session::connect(config), Producer::connect(config);
    SimpleConsumer::connect(config), PushConsumer::connect(config, {});
    session.start(), session.start_async().get();
    session.close(), session.wait_closed();
    session.route(""), session.route_async("").get();
    session.route_json(""), session.route_json_async("").get();
    session.register_key(""), session.register_key_async("").get();
    session.update({}), session.update_async({}).get();
    session.set("", 0), session.set_async("", 0).get();
    session.erase(""), session.erase_async("").get();
    session.replace_properties({}), session.replace_properties_async({}).get();
    session.reload(), session.reload_async().get();
    session.set_credentials({"", ""}), session.set_credentials_async({"", ""}).get();
    producer.send({"", ""}), producer.send_async({"", ""});
    producer.send_many({}).clear(), producer.send_many_async({}).get();
    producer.send_in_transaction({}).commit(), producer.send_in_transaction_async({}).wait();
    producer.flush(), producer.flush_async().get();
    producer.recall("", ""), producer.recall_async("", "").get();
    transaction.commit_async().get(), transaction.rollback(), transaction.rollback_async().get();
    consumer.subscribe(""), consumer.subscribe_async("").get();
    consumer.unsubscribe(""), consumer.unsubscribe_async("").get();
    consumer.receive(1).clear(), consumer.receive_async(1).get();
    consumer.receive_invisible_for(1, {}).clear(),
        consumer.receive_invisible_for_async(1, {}).get();
    consumer.ack({}), consumer.ack_async({}).get();
    consumer.ack_many({}), consumer.ack_many_async({}).get();
    consumer.change_invisible_duration({}, {});
    consumer.change_invisible_duration_async({}, {}).get();
    consumer.dead_letter({}), consumer.dead_letter_async({}).get();
    consumer.subscribe_lite(""), consumer.subscribe_lite_async("").get();
    consumer.unsubscribe_lite(""), consumer.unsubscribe_lite_async("").get();
    PushConsumer::connect(config, Decides{});
}

[[maybe_unused]] void defaults(const Config& config, PullConsumer& consumer, const Position& to) {
    PullConsumer::connect(config);
    consumer.queues(""), consumer.queues_async("").get();
    consumer.assign({}), consumer.assign_async({}).get();
    consumer.assignment(), consumer.assignment_async().get();
    consumer.poll(1).clear(), consumer.poll_for(1, {}).clear();
    consumer.seek({}, to), consumer.seek_async({}, to).get();
    consumer.seek_all(to), consumer.seek_all_async(to).get();
    consumer.position({}), consumer.position_async({}).get();
    consumer.commit(), consumer.commit_async().get();
    consumer.commit_offsets({}), consumer.commit_offsets_async({}).get();
    consumer.committed({}), consumer.committed_async({}).get();
    consumer.offset_at({}, {}), consumer.offset_at_async({}, {}).get();
    consumer.bounds({});
}

[[maybe_unused]] void defaults(MockCluster& mock) { mock.create_topic(""), mock.create_group(""); }

} // namespace
