// The bare session, which every kind of client builds on.
#pragma once

#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "callbacks.hpp"
#include "detail/registry.hpp"
#include "detail/requests.hpp"
#include "statistics.hpp"
#include "update.hpp"
#include "wait.hpp"
#include "watch.hpp"

namespace rmqcore {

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

    /// The gRPC metadata for one call under this client's id, signed now. Treat it as a secret.
    Pairs signed_headers() const {
        const auto lines = detail::read(rmq_client_get_headers, handle());
        Pairs headers;
        for (std::size_t at = 0; at < lines.size();) {
            const auto colon = lines.find(": ", at);
            const auto stop = lines.find('\n', colon);
            headers.emplace_back(lines.substr(at, colon - at),
                                 lines.substr(colon + 2, stop - colon - 2));
            at = stop + 1;
        }
        return headers;
    }

    /// A topic's queues and their endpoints.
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

    /// Takes the records from now on, one at a time and in order. Without one they go to stderr.
    void set_logger(Logger logger) { client().log_sink->set(std::move(logger)); }

    /// Listeners of events and of changes are called one at a time, in order.
    Watch on_event(EventListener listener) {
        detail::require(listener, "the listener");
        const auto decode = [listener = std::move(listener)](const rmq_event_t& event) {
            const std::string label = "\"event\":\"";
            SessionEvent heard;
            heard.json = detail::text(&event, event.data);
            const auto name = heard.json.find(label) + label.size();
            heard.kind = heard.json.substr(name, heard.json.find('"', name) - name);
            listener(heard);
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
        const auto pump = validation_pump(std::move(validator));
        try {
            self.run(wait, detail::no_result, rmq_client_register_async, detail::str(key),
                     pump ? pump->queue() : 0, 1U);
        } catch (const Error& error) {
            // A wait that was cut short may still have registered the key.
            if (pump && error.code() != ErrorCode::Cancelled &&
                error.code() != ErrorCode::Timeout) {
                self.drop(pump);
            }
            throw;
        }
    }
    /// If it fails, the validator is not destroyed before the client is.
    [[nodiscard]] std::future<void> register_key_async(std::string_view key,
                                                       Validator validator = {},
                                                       const CancelToken& token = {}) {
        const auto pump = validation_pump(std::move(validator));
        return client().launch(token, detail::no_result, rmq_client_register_async,
                               detail::str(key), pump ? pump->queue() : 0, 1U);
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
        return client().run(wait, reloaded, rmq_client_reload_async);
    }
    [[nodiscard]] std::future<ReloadResult> reload_async(const CancelToken& token = {}) {
        return client().launch(token, reloaded, rmq_client_reload_async);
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
        serve(RMQ_EVENT_CREDENTIALS, detail::Client::in_order, "the credential provider",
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
        serve(RMQ_EVENT_STACK_TRACE, detail::Client::in_order, "the stack trace provider",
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

    void serve(std::uint32_t kind, detail::Pump::Shape shape, const char* who,
               detail::Pump::Handler respond) {
        auto& self = client();
        self.serve(kind, shape, detail::responder(kind, self.log(), who, std::move(respond)));
    }

    static const Config& of_type(const Config& config, ClientType type, const std::string& name) {
        if (config.client_type() == type) return config;
        throw Error(ErrorCode::InvalidArgument,
                    "the configuration is for another type of client; start from " + name +
                        "::builder()");
    }

    static ReloadResult reloaded(const rmq_event_t& event) {
        return ReloadResult(detail::text_result(event));
    }

    rmq_client_t handle() const { return client().handle(); }

    /// Null without a validator.
    std::shared_ptr<detail::Pump> validation_pump(Validator validator) {
        if (!validator) return nullptr;
        const auto respond = [validator = std::move(validator)](const rmq_event_t& event) {
            const auto value = detail::as<rmq_key_event_t>(event).new_value;
            if (validator(detail::text(&event, value))) return detail::answer(event, RMQ_ANSWER_OK);
            detail::answer(event, RMQ_ANSWER_FAILED, "the validator returned false");
        };
        auto& self = client();
        return self.add_pump(
            detail::Client::in_order,
            detail::responder(RMQ_EVENT_VALIDATE, self.log(), "a validator", respond));
    }

    template <class Function, class Subject>
    Watch listen(detail::Pump::Handler handler, Function function, Subject subject) {
        auto& self = client();
        const auto queue = self.notice_queue();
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
        serve(kind, detail::Client::side_by_side, who,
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
