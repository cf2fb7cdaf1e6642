// The bare session, which every kind of client builds on.
#pragma once

#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "callbacks.hpp"
#include "detail/client.hpp"
#include "health.hpp"
#include "statistics.hpp"
#include "update.hpp"
#include "wait.hpp"
#include "watch.hpp"

namespace rmqcore {

/// One queue of a topic, on one broker replica.
struct MessageQueue {
    std::string broker;
    /// 0 for a master.
    std::int32_t broker_id = 0;
    /// The queue's number on that broker.
    std::int32_t id = 0;
    bool readable = false;
    bool writable = false;
    /// The proxies that serve it, as the key `endpoints` spells them.
    std::string endpoints;
    /// The types of message that it accepts.
    std::vector<std::string> message_types;

private:
    detail::NonAggregate non_aggregate_;
};

/// A topic's queues.
struct Route {
    std::string topic;
    std::vector<MessageQueue> queues;

private:
    detail::NonAggregate non_aggregate_;
};

/// One client instance: its configuration, its connections and the server's commands.
///
/// Any threads may call it at once, but none while it is moved or destroyed. A call that takes a
/// Wait blocks. An `_async` call throws if it is refused at once; later failures go to its future.
class Session {
public:
    /// Nothing connects until `start`, so callbacks can be put in place first.
    explicit Session(const Config& config) : client_(detail::Registry::make(config)) {}

    /// Makes a session and starts it.
    static Session connect(const Config& config, const Wait& wait = {}) {
        return started(Session(config), wait);
    }

    Session(Session&&) noexcept = default;
    Session& operator=(Session&& other) noexcept {
        if (this != &other) {
            end();
            client_ = std::move(other.client_);
        }
        return *this;
    }

    /// Closes the client within `close-timeout`, and logs a failure that no close has reported.
    ~Session() { end(); }

    /// Has the server accept the Settings and fetches the routes, within `startup-timeout`. After a
    /// failure it may be called again.
    void start(const Wait& wait = {}) {
        client().run(wait, detail::no_result, rmq_client_start_async);
    }
    [[nodiscard]] std::future<void> start_async(const CancelToken& token = {}) {
        return client().launch(token, detail::no_result, rmq_client_start_async);
    }

    /// Flushes or drains, tells the server and disconnects, within `close-timeout`. It is legal in
    /// any state, and goes on if the wait ends first. An exception reports unfinished work, and
    /// every later close throws it again. Inside a push listener it only begins the close.
    void close(const Wait& wait = {}) {
        if (client_) client_->close(wait);
    }
    [[nodiscard]] std::future<void> close_async() {
        try {
            return client().close_async();
        } catch (const Error& error) {
            const auto code = error.code();
            if (code != ErrorCode::Closed && code != ErrorCode::InvalidHandle) throw;
        }
        // It has been aborted or moved from.
        std::promise<void> ended;
        ended.set_value();
        return ended.get_future();
    }

    /// Waits until a close begun elsewhere has ended, or the client has been aborted. It begins no
    /// close, and does not report the close's result.
    void wait_closed(const Wait& wait = {}) const {
        if (client_) client_->wait_closed(wait);
    }

    /// Whether a close has begun, or the client has been aborted.
    bool is_closing() const { return detail::is_closing(native_handle()); }

    /// Stops at once: the server is not told, unsent messages are lost, and calls are cancelled.
    void abort() noexcept {
        if (client_ && !client_->inherited()) client_->release();
    }

    /// The id that the server knows the client by.
    std::string client_id() const { return detail::read(rmq_client_get_id, handle()); }

    /// A snapshot of the values in force, the server's `server.*` included.
    Config config() const {
        Config snapshot;
        detail::call(rmq_client_get_config, handle(), snapshot.handle_.out());
        return snapshot;
    }

    /// The protobuf bytes of the `Settings` that the client sends now.
    std::string settings() const { return detail::read(rmq_client_get_settings, handle()); }

    /// The gRPC metadata for one RPC under this client's id, signed now. Treat it as a secret.
    Pairs signed_headers() const {
        std::istringstream lines(detail::read(rmq_client_get_headers, handle()));
        Pairs headers;
        // Each line is `name: value`.
        for (std::string name; std::getline(lines, name, ':');) {
            std::getline(lines.ignore(), headers.emplace_back(name, "").second);
        }
        return headers;
    }

    /// A topic's queues and their endpoints, which are fetched if the client does not have them.
    Route route(std::string_view topic, const Wait& wait = {}) const {
        return client().run(wait, to_route, rmq_client_get_route_async, detail::str(topic));
    }
    [[nodiscard]] std::future<Route> route_async(std::string_view topic,
                                                 const CancelToken& token = {}) const {
        return client().launch(token, to_route, rmq_client_get_route_async, detail::str(topic));
    }

    /// The same, as JSON.
    std::string route_json(std::string_view topic, const Wait& wait = {}) const {
        return client().run(wait, detail::text_result, rmq_client_get_route_async,
                            detail::str(topic));
    }
    [[nodiscard]] std::future<std::string> route_json_async(std::string_view topic,
                                                            const CancelToken& token = {}) const {
        return client().launch(token, detail::text_result, rmq_client_get_route_async,
                               detail::str(topic));
    }

    Statistics statistics() const {
        return Statistics(detail::read(rmq_client_get_statistics, handle()));
    }

    /// Whether the client can do its work now. It makes no RPC, so a probe may call it often.
    Health health() const {
        Health found;
        try {
            std::uint32_t status = 0;
            found.reason = detail::read(rmq_client_get_health, handle(), &status);
            found.status = static_cast<HealthStatus>(status);
        } catch (const Error& error) {
            // An abort has released the handle, and a probe still needs its answer.
            if (!client_ || client_->inherited() || !is_closing()) throw;
            found.reason = error.what();
        }
        return found;
    }

    /// Takes the records from now on, one at a time and in order. Without one they go to stderr.
    void set_logger(Logger logger) { client().log_sink->set(std::move(logger)); }

    /// Listeners of events and of changes are called one at a time, in order.
    Watch on_event(EventListener listener) {
        detail::require(listener, "the listener");
        const auto decode = [listener = std::move(listener)](const rmq_event_t& event) {
            listener(to_session_event(detail::text(&event, event.data)));
        };
        return listen(decode, rmq_client_watch, std::uint32_t{RMQ_EVENT_SESSION});
    }

    /// Follows a dynamic, registered or `server.*` key.
    Watch on_change(std::string_view key, ChangeListener listener) {
        detail::require(listener, "the listener");
        const auto decode = [listener = std::move(listener)](const rmq_event_t& event) {
            const auto& raw = detail::as<rmq_key_event_t>(event);
            Change change;
            change.key = detail::text(&raw, raw.key);
            change.old_value = detail::optional_text(&raw, raw.old_value);
            change.new_value = detail::optional_text(&raw, raw.new_value);
            change.source = detail::text(&raw, raw.source);
            listener(change);
        };
        return listen(decode, rmq_client_listen, detail::str(key));
    }

    /// Makes `custom.<name>` dynamic, once. The validator is asked about every value, the one
    /// already loaded too, and must answer within `callback-timeout`.
    void register_key(std::string_view key, Validator validator = {}, const Wait& wait = {}) {
        auto& self = client();
        const auto dispatcher = validator_dispatcher(std::move(validator));
        try {
            self.run(wait, detail::no_result, rmq_client_register_async, detail::str(key),
                     dispatcher ? dispatcher->queue() : 0, 1U);
        } catch (const Error& error) {
            // A wait that was cut short may still have registered the key.
            if (dispatcher && error.code() != ErrorCode::Cancelled &&
                error.code() != ErrorCode::Timeout) {
                self.drop(dispatcher);
            }
            throw;
        }
    }
    /// If it fails, the validator is not destroyed before the client is.
    [[nodiscard]] std::future<void> register_key_async(std::string_view key,
                                                       Validator validator = {},
                                                       const CancelToken& token = {}) {
        const auto dispatcher = validator_dispatcher(std::move(validator));
        return client().launch(token, detail::no_result, rmq_client_register_async,
                               detail::str(key), dispatcher ? dispatcher->queue() : 0, 1U);
    }

    /// Makes all of the changes or, if a rule, a validator or the server refuses one, none.
    void update(const std::vector<Update>& updates, const Wait& wait = {}) {
        const auto raw = Update::encode(updates);
        client().run(wait, detail::no_result, rmq_client_update_async, raw.data(), raw.size());
    }
    [[nodiscard]] std::future<void> update_async(const std::vector<Update>& updates,
                                                 const CancelToken& token = {}) {
        const auto raw = Update::encode(updates);
        return client().launch(token, detail::no_result, rmq_client_update_async, raw.data(),
                               raw.size());
    }

    /// Overrides a dynamic key.
    void set(std::string key, const Value& value, const Wait& wait = {}) {
        update({Update::set(std::move(key), value)}, wait);
    }
    [[nodiscard]] std::future<void> set_async(std::string key, const Value& value,
                                              const CancelToken& token = {}) {
        return update_async({Update::set(std::move(key), value)}, token);
    }

    /// Deletes the override, so that the next layer's value is in force again.
    void erase(std::string key, const Wait& wait = {}) {
        update({Update::erase(std::move(key))}, wait);
    }
    [[nodiscard]] std::future<void> erase_async(std::string key, const CancelToken& token = {}) {
        return update_async({Update::erase(std::move(key))}, token);
    }

    /// Makes the client properties exactly these, and tells the server.
    void replace_properties(const Properties& properties, const Wait& wait = {}) {
        const auto raw = detail::pairs(properties);
        client().run(wait, detail::no_result, rmq_client_replace_properties_async, raw.data(),
                     raw.size());
    }
    [[nodiscard]] std::future<void> replace_properties_async(const Properties& properties,
                                                             const CancelToken& token = {}) {
        const auto raw = detail::pairs(properties);
        return client().launch(token, detail::no_result, rmq_client_replace_properties_async,
                               raw.data(), raw.size());
    }

    /// Reads the files again and applies what is dynamic, all or nothing.
    ReloadResult reload(const Wait& wait = {}) {
        return client().run(wait, to_reload_result, rmq_client_reload_async);
    }
    [[nodiscard]] std::future<ReloadResult> reload_async(const CancelToken& token = {}) {
        return client().launch(token, to_reload_result, rmq_client_reload_async);
    }

    /// The keys that can change.
    std::string dynamic_keys_json() const {
        return detail::read(rmq_client_get_dynamic_keys, handle());
    }
    /// The values set at run time and not deleted since.
    std::string overrides_json() const { return detail::read(rmq_client_get_overrides, handle()); }

    /// Swaps the keys together. If the server refuses them, the old ones stay.
    void set_credentials(const Credentials& credentials, const Wait& wait = {}) {
        const auto raw = detail::encode(credentials);
        client().run(wait, detail::no_result, rmq_client_set_credentials_async, &raw);
    }
    [[nodiscard]] std::future<void> set_credentials_async(const Credentials& credentials,
                                                          const CancelToken& token = {}) {
        const auto raw = detail::encode(credentials);
        return client().launch(token, detail::no_result, rmq_client_set_credentials_async, &raw);
    }

    /// It is asked at start-up, and again before the keys expire. If it fails, the last ones stay.
    void set_credential_provider(CredentialProvider provider) {
        detail::require(provider, "the provider");
        serve(RMQ_EVENT_CREDENTIALS, detail::Client::serial, "the credential provider",
              [provider = std::move(provider)](const rmq_event_t& event) {
                  const auto credentials = provider();
                  const auto raw = detail::encode(credentials);
                  detail::call_tolerating(RMQ_ERR_INVALID_HANDLE, rmq_request_answer_credentials,
                                          event.request, &raw);
              });
    }

    /// Answers the server's request for stacks. Without one it gets the core's own state.
    void set_stack_trace_provider(StackTraceProvider provider) {
        detail::require(provider, "the provider");
        serve(RMQ_EVENT_STACK_TRACE, detail::Client::serial, "the stack trace provider",
              [provider = std::move(provider)](const rmq_event_t& event) {
                  detail::answer(event, RMQ_ANSWER_OK, provider());
              });
    }

    /// Consumes a message that an operator sends as a test. A push consumer needs none.
    void set_message_verifier(MessageListener verifier) {
        serve_messages(RMQ_EVENT_VERIFY_MESSAGE, "the message verifier", std::move(verifier));
    }

    /// Settles the transactions that were neither committed nor rolled back. A producer needs one
    /// to send in a transaction.
    void set_transaction_checker(TransactionChecker checker) {
        serve_messages(RMQ_EVENT_CHECK_TRANSACTION, "the transaction checker", std::move(checker));
    }

    /// For calls to the C ABI. It stays this object's.
    rmq_client_t native_handle() const noexcept { return client_ ? client_->handle() : 0; }

private:
    friend class Consumer;
    friend class Producer;
    friend class PullConsumer;
    friend class PushConsumer;
    friend class SimpleConsumer;

    Session(const Config& config, ClientType type, const char* name)
        : Session(of_type(config, type, name)) {}

    template <class Made>
    static Made started(Made made, const Wait& wait) {
        try {
            made.start(wait);
        } catch (...) {
            // A close could outlast the wait, and there is nothing to flush.
            made.abort();
            throw;
        }
        return made;
    }

    detail::Client& client() const {
        if (!client_) throw Error(ErrorCode::InvalidHandle, "the client has been moved from");
        return client_->usable();
    }

    void serve(std::uint32_t kind, detail::Dispatcher::Options options, const char* who,
               detail::Dispatcher::Handler respond) {
        auto& self = client();
        self.serve(kind, options,
                   detail::request_handler(kind, self.log(), who, std::move(respond)));
    }

    static const Config& of_type(const Config& config, ClientType type, const std::string& name) {
        if (config.client_type() == type) return config;
        throw Error(ErrorCode::InvalidArgument,
                    "the configuration is for another type of client; start from " + name +
                        "::builder()");
    }

    static ReloadResult to_reload_result(const rmq_event_t& event) {
        return ReloadResult(detail::text_result(event));
    }

    static Route to_route(const rmq_event_t& event) {
        auto fields = detail::parse_json(detail::text_result(event));
        Route found;
        found.topic = fields["/topic"];
        const auto next = [&] { return "/queues/" + std::to_string(found.queues.size()); };
        for (auto path = next(); fields.count(path + "/id"); path = next()) {
            auto& queue = found.queues.emplace_back();
            queue.broker = fields[path + "/broker"];
            queue.broker_id = std::stoi(fields[path + "/broker_id"]);
            queue.id = std::stoi(fields[path + "/id"]);
            queue.readable = fields[path + "/readable"] == "true";
            queue.writable = fields[path + "/writable"] == "true";
            queue.endpoints = fields[path + "/endpoints"];
            queue.message_types = detail::json_list(fields, path + "/message_types");
        }
        return found;
    }

    static SessionEvent to_session_event(std::string json) {
        auto fields = detail::parse_json(json);
        SessionEvent event;
        event.json = std::move(json);
        event.kind = fields["/event"];
        event.client_id = fields["/client_id"];
        event.address = fields["/address"];
        event.reason = fields["/reason"];
        event.topic = fields["/topic"];
        event.command = fields["/command"];
        event.lite_topic = fields["/lite_topic"];
        event.changed = detail::json_list(fields, "/changed");
        event.needs_restart = detail::json_list(fields, "/needs_restart");
        const std::string prefix = "/values/";
        for (const auto& [path, value] : fields) {
            if (path.rfind(prefix, 0) == 0) event.values[path.substr(prefix.size())] = value;
        }
        return event;
    }

    rmq_client_t handle() const { return client().handle(); }

    /// Null without a validator.
    std::shared_ptr<detail::Dispatcher> validator_dispatcher(Validator validator) {
        if (!validator) return nullptr;
        const auto respond = [validator = std::move(validator)](const rmq_event_t& event) {
            const auto value = detail::as<rmq_key_event_t>(event).new_value;
            if (validator(detail::text(&event, value))) return detail::answer(event, RMQ_ANSWER_OK);
            detail::answer(event, RMQ_ANSWER_FAILED, "the validator returned false");
        };
        auto& self = client();
        return self.add_dispatcher(
            detail::Client::serial,
            detail::request_handler(RMQ_EVENT_VALIDATE, self.log(), "a validator", respond));
    }

    template <class Function, class Subject>
    Watch listen(detail::Dispatcher::Handler handler, Function function, Subject subject) {
        auto& self = client();
        const auto queue = self.listener_queue();
        Watch watch;
        watch.queue_ = queue;
        watch.tag_ =
            self.listeners->add(std::move(handler), [&](std::uint64_t tag, rmq_watch_t* out) {
                detail::call(function, self.handle(), subject, queue, tag, out);
            });
        watch.listeners_ = self.listeners;
        return watch;
    }

    template <class Decide>
    void serve_messages(std::uint32_t kind, const char* who, Decide decide) {
        detail::require(decide, who);
        serve(kind, detail::Client::parallel, who,
              [decide = std::move(decide)](const rmq_event_t& event) {
                  detail::answer(event, decide(detail::Deliveries::only(event)));
              });
    }

    /// Leaves `client_` in place, since callbacks may use this object until the close is over.
    void end() noexcept {
        if (!client_ || client_->inherited()) return;
        const auto finish = [ending = client_] {
            ending->close_and_release();
            detail::Registry::remove(ending);
        };
        if (!client_->in_push_listener()) return finish();
        try {
            std::thread(finish).detach();
        } catch (const std::system_error&) {
            finish(); // It then waits for this very listener, until `close-timeout`.
        }
    }

    std::shared_ptr<detail::Client> client_;
};

} // namespace rmqcore
