#!/bin/sh
# Prints include/rmqcore/constants.hpp. Usage: generate.sh C_HEADER VERSION
set -eu
cat <<END
// Generated from rmqcore.h and Cargo.toml; \`make generate\` rewrites it.
#pragma once

#include <rmqcore.h>

#include <cstdint>

namespace rmqcore {

/// The version of these headers.
inline constexpr const char* version = "$2";

/// A newer library may give a code that is not listed.
enum class ErrorCode : std::int32_t {
END
awk '
/^\/\// { comment = comment "    /" $0 "\n"; next }
/^#define RMQ_ERR_/ {
    count = split(tolower($2), words, "_")
    name = ""
    for (i = 3; i <= count; i++) name = name toupper(substr(words[i], 1, 1)) substr(words[i], 2)
    printf "%s    %s = %s,\n", comment, name, $2
}
{ comment = "" }
' "$1"
printf '};\n\n} // namespace rmqcore\n'
