# Generated from rmqcore.h by tools/generate_abi.py; `make generate` rewrites it.
# ruff: noqa: E501
# fmt: off

import ctypes as c
from typing import Any

RMQ_ABI_VERSION = 2
RMQ_OK = 0
RMQ_ERR_INTERNAL = 1
RMQ_ERR_INVALID_ARGUMENT = 2
RMQ_ERR_INVALID_HANDLE = 3
RMQ_ERR_FORKED = 4
RMQ_ERR_BUFFER_TOO_SMALL = 5
RMQ_ERR_QUEUE_FULL = 6
RMQ_ERR_INVALID_STATE = 7
RMQ_ERR_CLOSED = 8
RMQ_ERR_CANCELLED = 9
RMQ_ERR_TIMEOUT = 10
RMQ_ERR_CONFIG = 11
RMQ_ERR_INVALID_PROPERTIES = 12
RMQ_ERR_NOT_DYNAMIC = 13
RMQ_ERR_ALREADY_REGISTERED = 14
RMQ_ERR_PRECONDITION_FAILED = 15
RMQ_ERR_UNAVAILABLE = 16
RMQ_ERR_TLS = 17
RMQ_ERR_UNAUTHORIZED = 18
RMQ_ERR_TOPIC_NOT_FOUND = 19
RMQ_ERR_GROUP_NOT_FOUND = 20
RMQ_ERR_REJECTED = 21
RMQ_ERR_THROTTLED = 22
RMQ_ERR_SERVER = 23
RMQ_ERR_UNSUPPORTED = 24
RMQ_ERR_INVALID_MESSAGE = 25
RMQ_ERR_BUFFER_FULL = 26
RMQ_ERR_NO_VALUE = 27
RMQ_ERR_OFFSET_OUT_OF_RANGE = 28
RMQ_FLAG_RETRIABLE = 1
RMQ_CLIENT_PRODUCER = 1
RMQ_CLIENT_SIMPLE_CONSUMER = 2
RMQ_CLIENT_PUSH_CONSUMER = 3
RMQ_CLIENT_PULL_CONSUMER = 4
RMQ_POSITION_COMMITTED = 1
RMQ_POSITION_BEGINNING = 2
RMQ_POSITION_END = 3
RMQ_POSITION_OFFSET = 4
RMQ_POSITION_TIME = 5
RMQ_POSITION_CURRENT = 6
RMQ_ALL_QUEUES = 4294967295
RMQ_FILTER_TAG = 1
RMQ_FILTER_SQL92 = 2
RMQ_LOG_ERROR = 1
RMQ_LOG_WARN = 2
RMQ_LOG_INFO = 3
RMQ_LOG_DEBUG = 4
RMQ_LOG_TRACE = 5
RMQ_UPDATE_SET = 1
RMQ_UPDATE_DELETE = 2
RMQ_UPDATE_REMOVE_PROPERTY = 3
RMQ_UPDATE_SUBSCRIBE_TAG = 4
RMQ_UPDATE_SUBSCRIBE_SQL92 = 5
RMQ_UPDATE_UNSUBSCRIBE = 6
RMQ_MESSAGE_HAS_PRIORITY = 1
RMQ_MESSAGE_TRANSACTIONAL = 2
RMQ_EVENT_DONE = 1
RMQ_EVENT_SENT = 2
RMQ_EVENT_RECEIVED = 3
RMQ_EVENT_ACKED = 4
RMQ_EVENT_SENT_MANY = 5
RMQ_EVENT_QUEUES = 6
RMQ_EVENT_OFFSET = 7
RMQ_EVENT_LOG = 100
RMQ_EVENT_SESSION = 101
RMQ_EVENT_CHANGE = 102
RMQ_EVENT_OVERFLOW = 103
RMQ_EVENT_VALIDATE = 200
RMQ_EVENT_CREDENTIALS = 201
RMQ_EVENT_STACK_TRACE = 202
RMQ_EVENT_VERIFY_MESSAGE = 203
RMQ_EVENT_CHECK_TRANSACTION = 204
RMQ_EVENT_CONSUME = 205
RMQ_EVENT_CONSUME_BATCH = 206
RMQ_ANSWER_OK = 1
RMQ_ANSWER_FAILED = 2
RMQ_ANSWER_COMMIT = 3
RMQ_ANSWER_ROLLBACK = 4
RMQ_ANSWER_RETRY_AFTER = 5
RMQ_ANSWER_DEAD_LETTER = 6
RMQ_ANSWER_SUSPEND = 7
RMQ_HEALTH_HEALTHY = 1
RMQ_HEALTH_DEGRADED = 2
RMQ_HEALTH_UNHEALTHY = 3
RMQ_MOCK_NO_AUTO_CREATE = 1
RMQ_MOCK_GROUP_FIFO = 1
RMQ_MOCK_GROUP_EXCLUSIVE = 2
RMQ_MOCK_FAULT_LOSE_REPLY = 1

rmq_builder_t = c.c_uint64
rmq_config_t = c.c_uint64
rmq_queue_t = c.c_uint64
rmq_client_t = c.c_uint64
rmq_watch_t = c.c_uint64
rmq_request_t = c.c_uint64
rmq_batch_t = c.c_uint64
rmq_mock_t = c.c_uint64


class rmq_str_t(c.Structure):
    _fields_ = (
        ("ptr", c.c_char_p),
        ("len", c.c_size_t),
    )


class rmq_error_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("code", c.c_int32),
        ("rocketmq_code", c.c_int32),
        ("flags", c.c_uint32),
        ("message", c.c_char * 4080),
    )


class rmq_pair_t(c.Structure):
    _fields_ = (
        ("key", rmq_str_t),
        ("value", rmq_str_t),
    )


class rmq_user_agent_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("language", rmq_str_t),
        ("version", rmq_str_t),
    )


class rmq_update_t(c.Structure):
    _fields_ = (
        ("kind", c.c_uint32),
        ("reserved", c.c_uint32),
        ("key", rmq_str_t),
        ("value", rmq_str_t),
    )


class rmq_credentials_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("access_key", rmq_str_t),
        ("secret_key", rmq_str_t),
        ("security_token", rmq_str_t),
        ("lifetime_ms", c.c_uint64),
    )


class rmq_consume_result_t(c.Structure):
    _fields_ = (
        ("answer", c.c_uint32),
        ("reserved", c.c_uint32),
        ("delay_ms", c.c_uint64),
    )


class rmq_message_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("flags", c.c_uint32),
        ("topic", rmq_str_t),
        ("body", rmq_str_t),
        ("tag", rmq_str_t),
        ("message_group", rmq_str_t),
        ("trace_context", rmq_str_t),
        ("keys", c.POINTER(rmq_str_t)),
        ("key_count", c.c_size_t),
        ("properties", c.POINTER(rmq_pair_t)),
        ("property_count", c.c_size_t),
        ("deliver_at_ms", c.c_int64),
        ("priority", c.c_uint32),
        ("reserved", c.c_uint32),
    )


class rmq_send_result_t(c.Structure):
    _fields_ = (
        ("code", c.c_int32),
        ("rocketmq_code", c.c_int32),
        ("flags", c.c_uint32),
        ("reserved", c.c_uint32 * 7),
        ("offset", c.c_int64),
        ("message_id", c.c_char * 48),
    )


class rmq_span_t(c.Structure):
    _fields_ = (
        ("offset", c.c_uint32),
        ("len", c.c_uint32),
    )


class rmq_delivery_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("delivery_attempt", c.c_uint32),
        ("queue_id", c.c_int32),
        ("priority", c.c_int32),
        ("queue_offset", c.c_int64),
        ("born_at_ms", c.c_int64),
        ("deliver_at_ms", c.c_int64),
        ("message_id", rmq_span_t),
        ("topic", rmq_span_t),
        ("body", rmq_span_t),
        ("tag", rmq_span_t),
        ("message_group", rmq_span_t),
        ("trace_context", rmq_span_t),
        ("born_host", rmq_span_t),
        ("receipt", rmq_span_t),
        ("keys", rmq_span_t),
        ("properties", rmq_span_t),
        ("stored_at_ms", c.c_int64),
        ("broker", rmq_span_t),
        ("lite_topic", rmq_span_t),
        ("original_topic", rmq_span_t),
        ("original_message_id", rmq_span_t),
    )


class rmq_topic_queue_t(c.Structure):
    _fields_ = (
        ("topic", rmq_str_t),
        ("broker", rmq_str_t),
        ("id", c.c_int32),
        ("reserved", c.c_uint32),
        ("offset", c.c_int64),
    )


class rmq_mock_options_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("flags", c.c_uint32),
        ("brokers", c.c_uint32),
        ("port", c.c_uint32),
        ("max_bytes", c.c_uint64),
    )


class rmq_mock_topic_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("queues", c.c_uint32),
        ("message_type", rmq_str_t),
    )


class rmq_mock_group_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("flags", c.c_uint32),
        ("max_attempts", c.c_uint32),
        ("backoff_ms", c.c_uint32),
    )


class rmq_mock_fault_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("flags", c.c_uint32),
        ("rpc", rmq_str_t),
        ("topic", rmq_str_t),
        ("rocketmq_code", c.c_int32),
        ("times", c.c_uint32),
        ("delay_ms", c.c_uint64),
    )


class rmq_event_t(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("kind", c.c_uint32),
        ("tag", c.c_uint64),
        ("request", rmq_request_t),
        ("code", c.c_int32),
        ("rocketmq_code", c.c_int32),
        ("flags", c.c_uint32),
        ("reserved", c.c_uint32),
        ("data", rmq_span_t),
    )


class rmq_log_event_t(c.Structure):
    _fields_ = (
        ("event", rmq_event_t),
        ("level", c.c_uint32),
        ("reserved", c.c_uint32),
    )


class rmq_key_event_t(c.Structure):
    _fields_ = (
        ("event", rmq_event_t),
        ("key", rmq_span_t),
        ("old_value", rmq_span_t),
        ("new_value", rmq_span_t),
        ("source", rmq_span_t),
    )


class rmq_message_v2_t(c.Structure):
    _fields_ = (
        ("message", rmq_message_t),
        ("lite_topic", rmq_str_t),
    )


class rmq_sent_event_t(c.Structure):
    _fields_ = (
        ("event", rmq_event_t),
        ("offset", c.c_int64),
        ("message_id", rmq_span_t),
        ("topic", rmq_span_t),
        ("recall_handle", rmq_span_t),
        ("transaction", rmq_span_t),
    )


class rmq_send_outcome_t(c.Structure):
    _fields_ = (
        ("code", c.c_int32),
        ("rocketmq_code", c.c_int32),
        ("flags", c.c_uint32),
        ("reserved", c.c_uint32),
        ("message", rmq_span_t),
        ("offset", c.c_int64),
        ("message_id", rmq_span_t),
        ("topic", rmq_span_t),
        ("recall_handle", rmq_span_t),
    )


class rmq_sent_many_event_t(c.Structure):
    _fields_ = (
        ("event", rmq_event_t),
        ("outcomes", rmq_span_t),
    )


class rmq_messages_event_t(c.Structure):
    _fields_ = (
        ("event", rmq_event_t),
        ("deliveries", rmq_span_t),
    )


class rmq_acked_event_t(c.Structure):
    _fields_ = (
        ("event", rmq_event_t),
        ("failures", rmq_span_t),
    )


class rmq_failure_t(c.Structure):
    _fields_ = (
        ("index", c.c_uint32),
        ("code", c.c_int32),
        ("rocketmq_code", c.c_int32),
        ("flags", c.c_uint32),
        ("message", rmq_span_t),
    )


class rmq_listed_queue_t(c.Structure):
    _fields_ = (
        ("topic", rmq_span_t),
        ("broker", rmq_span_t),
        ("id", c.c_int32),
        ("reserved", c.c_uint32),
    )


class rmq_queues_event_t(c.Structure):
    _fields_ = (
        ("event", rmq_event_t),
        ("queues", rmq_span_t),
    )


class rmq_offset_event_t(c.Structure):
    _fields_ = (
        ("event", rmq_event_t),
        ("offset", c.c_int64),
    )


# Whether each blocks, its result and its parameters.
FUNCTIONS: dict[str, tuple[bool, Any, list[Any]]] = {
    "rmq_abi_version": (False, c.c_uint32, []),
    "rmq_library_version": (False, c.c_char_p, []),
    "rmq_error_name": (False, c.c_char_p, [c.c_int32]),
    "rmq_json_flatten": (False, c.c_int32, [rmq_str_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_builder_new": (False, c.c_int32, [c.c_uint32, c.POINTER(rmq_builder_t), c.POINTER(rmq_error_t)]),
    "rmq_builder_set_name": (False, c.c_int32, [rmq_builder_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_set_profile": (False, c.c_int32, [rmq_builder_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_set": (False, c.c_int32, [rmq_builder_t, rmq_str_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_set_default": (False, c.c_int32, [rmq_builder_t, rmq_str_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_set_property": (False, c.c_int32, [rmq_builder_t, rmq_str_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_replace_properties": (False, c.c_int32, [rmq_builder_t, c.POINTER(rmq_pair_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_remove_property": (False, c.c_int32, [rmq_builder_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_clear_properties": (False, c.c_int32, [rmq_builder_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_subscribe": (False, c.c_int32, [rmq_builder_t, rmq_str_t, c.c_uint32, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_load_file": (False, c.c_int32, [rmq_builder_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_load_application_file": (False, c.c_int32, [rmq_builder_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_load_dir": (False, c.c_int32, [rmq_builder_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_load_pairs": (False, c.c_int32, [rmq_builder_t, rmq_str_t, c.POINTER(rmq_pair_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_load_env": (False, c.c_int32, [rmq_builder_t, c.POINTER(rmq_pair_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_load_external": (False, c.c_int32, [rmq_builder_t, c.POINTER(rmq_pair_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_builder_check": (True, c.c_int32, [rmq_builder_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_builder_build": (True, c.c_int32, [rmq_builder_t, c.POINTER(rmq_config_t), c.POINTER(rmq_error_t)]),
    "rmq_builder_release": (False, c.c_int32, [rmq_builder_t, c.POINTER(rmq_error_t)]),
    "rmq_config_get_client_type": (False, c.c_int32, [rmq_config_t, c.POINTER(c.c_uint32), c.POINTER(rmq_error_t)]),
    "rmq_config_get": (False, c.c_int32, [rmq_config_t, rmq_str_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_config_get_duration_ms": (False, c.c_int32, [rmq_config_t, rmq_str_t, c.POINTER(c.c_uint64), c.POINTER(rmq_error_t)]),
    "rmq_config_get_source": (False, c.c_int32, [rmq_config_t, rmq_str_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_config_to_json": (False, c.c_int32, [rmq_config_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_config_encode_settings": (False, c.c_int32, [rmq_config_t, c.POINTER(rmq_user_agent_t), c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_config_release": (False, c.c_int32, [rmq_config_t, c.POINTER(rmq_error_t)]),
    "rmq_queue_new": (False, c.c_int32, [c.c_uint32, c.POINTER(rmq_queue_t), c.POINTER(rmq_error_t)]),
    "rmq_queue_poll": (True, c.c_int32, [rmq_queue_t, c.c_int64, c.c_void_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_queue_cancel": (False, c.c_int32, [rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_queue_set_wake_socket": (False, c.c_int32, [rmq_queue_t, c.c_int64, c.POINTER(rmq_error_t)]),
    "rmq_wake_socket_pair": (False, c.c_int32, [c.POINTER(c.c_int64), c.POINTER(c.c_int64), c.POINTER(rmq_error_t)]),
    "rmq_wake_socket_wait": (True, c.c_int32, [c.c_int64, c.POINTER(rmq_error_t)]),
    "rmq_wake_socket_close": (False, c.c_int32, [c.c_int64, c.POINTER(rmq_error_t)]),
    "rmq_queue_release": (False, c.c_int32, [rmq_queue_t, c.POINTER(rmq_error_t)]),
    "rmq_client_new": (False, c.c_int32, [rmq_config_t, c.POINTER(rmq_user_agent_t), c.POINTER(rmq_client_t), c.POINTER(rmq_error_t)]),
    "rmq_client_start": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_error_t)]),
    "rmq_client_start_async": (False, c.c_int32, [rmq_client_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_close": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_error_t)]),
    "rmq_client_close_async": (False, c.c_int32, [rmq_client_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_wait_closed": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_error_t)]),
    "rmq_client_wait_closed_async": (False, c.c_int32, [rmq_client_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_is_closing": (False, c.c_int32, [rmq_client_t, c.POINTER(c.c_uint32), c.POINTER(rmq_error_t)]),
    "rmq_client_release": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_error_t)]),
    "rmq_client_get_id": (False, c.c_int32, [rmq_client_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_config": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_config_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_log_level": (False, c.c_int32, [rmq_client_t, c.POINTER(c.c_uint32), c.POINTER(rmq_error_t)]),
    "rmq_client_get_settings": (False, c.c_int32, [rmq_client_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_headers": (False, c.c_int32, [rmq_client_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_statistics": (False, c.c_int32, [rmq_client_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_health": (False, c.c_int32, [rmq_client_t, c.POINTER(c.c_uint32), c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_route": (True, c.c_int32, [rmq_client_t, rmq_str_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_route_async": (False, c.c_int32, [rmq_client_t, rmq_str_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_watch": (False, c.c_int32, [rmq_client_t, c.c_uint32, rmq_queue_t, c.c_uint64, c.POINTER(rmq_watch_t), c.POINTER(rmq_error_t)]),
    "rmq_watch_release": (False, c.c_int32, [rmq_watch_t, c.POINTER(rmq_error_t)]),
    "rmq_client_register": (True, c.c_int32, [rmq_client_t, rmq_str_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_register_async": (False, c.c_int32, [rmq_client_t, rmq_str_t, rmq_queue_t, c.c_uint64, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_listen": (False, c.c_int32, [rmq_client_t, rmq_str_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_watch_t), c.POINTER(rmq_error_t)]),
    "rmq_client_update": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_update_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_client_update_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_update_t), c.c_size_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_set": (True, c.c_int32, [rmq_client_t, rmq_str_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_client_delete": (True, c.c_int32, [rmq_client_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_client_replace_properties": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_pair_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_client_replace_properties_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_pair_t), c.c_size_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_set_credentials": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_credentials_t), c.POINTER(rmq_error_t)]),
    "rmq_client_set_credentials_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_credentials_t), rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_reload": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_error_t)]),
    "rmq_client_reload_async": (False, c.c_int32, [rmq_client_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_get_dynamic_keys": (False, c.c_int32, [rmq_client_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_overrides": (False, c.c_int32, [rmq_client_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_serve": (False, c.c_int32, [rmq_client_t, c.c_uint32, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_request_claim": (False, c.c_int32, [rmq_request_t, c.POINTER(rmq_error_t)]),
    "rmq_request_answer": (False, c.c_int32, [rmq_request_t, c.c_uint32, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_request_answer_results": (False, c.c_int32, [rmq_request_t, c.POINTER(rmq_consume_result_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_request_answer_credentials": (False, c.c_int32, [rmq_request_t, c.POINTER(rmq_credentials_t), c.POINTER(rmq_error_t)]),
    "rmq_client_send": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_message_t), c.POINTER(rmq_send_result_t), c.POINTER(rmq_error_t)]),
    "rmq_client_send_many": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_message_t), c.c_size_t, c.POINTER(rmq_send_result_t), c.POINTER(rmq_error_t)]),
    "rmq_client_send_many_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_message_t), c.c_size_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_send_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_message_t), rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_enqueue_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_message_t), c.POINTER(c.c_uint64), rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_wait_admitted_async": (False, c.c_int32, [rmq_client_t, c.c_uint64, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_wait_for_room_async": (False, c.c_int32, [rmq_client_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_flush": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_error_t)]),
    "rmq_client_flush_async": (False, c.c_int32, [rmq_client_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_end_transaction": (True, c.c_int32, [rmq_client_t, rmq_str_t, c.c_uint32, c.POINTER(rmq_error_t)]),
    "rmq_client_end_transaction_async": (False, c.c_int32, [rmq_client_t, rmq_str_t, c.c_uint32, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_recall": (True, c.c_int32, [rmq_client_t, rmq_str_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_client_recall_async": (False, c.c_int32, [rmq_client_t, rmq_str_t, rmq_str_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_receive": (True, c.c_int32, [rmq_client_t, c.c_uint32, c.c_uint64, c.POINTER(rmq_batch_t), c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_receive_async": (False, c.c_int32, [rmq_client_t, c.c_uint32, c.c_uint64, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_batch_get": (False, c.c_int32, [rmq_batch_t, c.c_size_t, c.POINTER(c.POINTER(rmq_delivery_t)), c.POINTER(rmq_error_t)]),
    "rmq_batch_release": (False, c.c_int32, [rmq_batch_t, c.POINTER(rmq_error_t)]),
    "rmq_client_ack": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_str_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_client_ack_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_str_t), c.c_size_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_change_invisible": (True, c.c_int32, [rmq_client_t, rmq_str_t, c.c_uint64, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_change_invisible_async": (False, c.c_int32, [rmq_client_t, rmq_str_t, c.c_uint64, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_dead_letter": (True, c.c_int32, [rmq_client_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_client_dead_letter_async": (False, c.c_int32, [rmq_client_t, rmq_str_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_subscribe_lite": (True, c.c_int32, [rmq_client_t, rmq_str_t, c.c_uint32, c.c_int64, c.POINTER(rmq_error_t)]),
    "rmq_client_subscribe_lite_async": (False, c.c_int32, [rmq_client_t, rmq_str_t, c.c_uint32, c.c_int64, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_unsubscribe_lite": (True, c.c_int32, [rmq_client_t, rmq_str_t, c.POINTER(rmq_error_t)]),
    "rmq_client_unsubscribe_lite_async": (False, c.c_int32, [rmq_client_t, rmq_str_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_get_lite_topics": (False, c.c_int32, [rmq_client_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_queues": (True, c.c_int32, [rmq_client_t, rmq_str_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_get_queues_async": (False, c.c_int32, [rmq_client_t, rmq_str_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_assign": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_client_assign_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_size_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_poll": (True, c.c_int32, [rmq_client_t, c.c_uint32, c.c_int64, c.POINTER(rmq_batch_t), c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_client_wait_for_messages_async": (False, c.c_int32, [rmq_client_t, c.c_int64, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_seek": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_size_t, c.c_uint32, c.c_int64, c.POINTER(rmq_error_t)]),
    "rmq_client_seek_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_size_t, c.c_uint32, c.c_int64, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_pause": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_client_resume": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_client_commit": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_size_t, c.POINTER(rmq_error_t)]),
    "rmq_client_commit_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_size_t, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_client_get_offset": (True, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_uint32, c.c_int64, c.POINTER(c.c_int64), c.POINTER(rmq_error_t)]),
    "rmq_client_get_offset_async": (False, c.c_int32, [rmq_client_t, c.POINTER(rmq_topic_queue_t), c.c_uint32, c.c_int64, rmq_queue_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_mock_start": (False, c.c_int32, [c.POINTER(rmq_mock_options_t), c.POINTER(rmq_mock_t), c.POINTER(rmq_error_t)]),
    "rmq_mock_release": (False, c.c_int32, [rmq_mock_t, c.POINTER(rmq_error_t)]),
    "rmq_mock_get_endpoints": (False, c.c_int32, [rmq_mock_t, c.c_char_p, c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_mock_create_topic": (False, c.c_int32, [rmq_mock_t, rmq_str_t, c.POINTER(rmq_mock_topic_t), c.POINTER(rmq_error_t)]),
    "rmq_mock_create_group": (False, c.c_int32, [rmq_mock_t, rmq_str_t, c.POINTER(rmq_mock_group_t), c.POINTER(rmq_error_t)]),
    "rmq_mock_get_messages": (False, c.c_int32, [rmq_mock_t, rmq_str_t, rmq_str_t, c.POINTER(rmq_batch_t), c.POINTER(c.c_size_t), c.POINTER(rmq_error_t)]),
    "rmq_mock_advance": (False, c.c_int32, [rmq_mock_t, c.c_uint64, c.POINTER(rmq_error_t)]),
    "rmq_mock_inject": (False, c.c_int32, [rmq_mock_t, c.POINTER(rmq_mock_fault_t), c.POINTER(rmq_error_t)]),
    "rmq_mock_clear_faults": (False, c.c_int32, [rmq_mock_t, c.POINTER(rmq_error_t)]),
    "rmq_mock_stop_proxy": (False, c.c_int32, [rmq_mock_t, c.POINTER(rmq_error_t)]),
    "rmq_mock_resume_proxy": (False, c.c_int32, [rmq_mock_t, c.POINTER(rmq_error_t)]),
}
