// Answers to the core's questions, from the application's callbacks.
#pragma once

#include "codec.hpp"
#include "log.hpp"

namespace rmqcore::detail {

/// A request that has expired takes no answer, which is harmless.
inline void answer(const rmq_event_t& request, std::uint32_t verdict, std::string_view why = {}) {
    call_tolerating(RMQ_ERR_INVALID_HANDLE, rmq_request_answer, request.request, verdict, str(why));
}

inline void answer(const rmq_event_t& request, ConsumeResult result) {
    answer(request, result == ConsumeResult::Success ? RMQ_ANSWER_OK : RMQ_ANSWER_FAILED);
}

inline void answer(const rmq_event_t& request, TransactionResolution resolution) {
    switch (resolution) {
    case TransactionResolution::Commit: return answer(request, RMQ_ANSWER_COMMIT);
    case TransactionResolution::Rollback: return answer(request, RMQ_ANSWER_ROLLBACK);
    default: return answer(request, RMQ_ANSWER_FAILED);
    }
}

/// Borrows from `credentials`.
inline rmq_credentials_t encode(const Credentials& credentials) {
    rmq_credentials_t raw{};
    raw.size = sizeof raw;
    raw.access_key = str(credentials.access_key);
    raw.secret_key = str(credentials.secret_key);
    raw.security_token = str(credentials.security_token);
    raw.lifetime_ms = millis(credentials.lifetime, "the lifetime of the credentials");
    return raw;
}

/// A handler for requests of one kind. If `respond` throws, the answer is FAILED.
inline Pump::Handler responder(std::uint32_t kind, Log log, const char* who,
                               Pump::Handler respond) {
    return
        [kind, log = std::move(log), who, respond = std::move(respond)](const rmq_event_t& event) {
            if (event.kind != kind) return;
            const auto reason = log.guard(who, [&] { respond(event); });
            if (reason) rmq_request_answer(event.request, RMQ_ANSWER_FAILED, str(*reason), nullptr);
        };
}

template <class Callback>
void require(const Callback& callback, const char* name) {
    if (!callback) throw Error(ErrorCode::InvalidArgument, std::string(name) + " is empty");
}

} // namespace rmqcore::detail
