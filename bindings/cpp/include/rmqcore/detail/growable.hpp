// What lets a public struct gain fields.
#pragma once

namespace rmqcore::detail {

/// As a private member it rules out positional initialisers and structured bindings, which a new
/// field would break.
struct Growable {
    bool unused = false;
};

} // namespace rmqcore::detail
