// rmqcore for C++17: a client for Apache RocketMQ 5. docs/cpp.md is the guide.
// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "config.hpp"
#include "producer.hpp"
#include "pull_consumer.hpp"
#include "push_consumer.hpp"
#include "session.hpp"
#include "simple_consumer.hpp"
