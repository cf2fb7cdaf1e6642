//! `rmq_mock_*`: a cluster in memory, for tests.

use std::ffi::c_char;
use std::net::Ipv4Addr;
use std::time::Duration;

use super::constants::*;
use super::consumer::hand_out_batch;
use super::guard::guard;
use super::handle::{self, Kind, Object};
use super::memory::{Out, invalid, optional_text, sized, text, write_result};
use super::types::*;
use crate::error::Result;
use crate::mock::{Fault, GroupOptions, MockCluster, MockOptions, TopicOptions};

impl Object for MockCluster {
    const KIND: Kind = Kind::Mock;
}

fn check_flags(flags: u32, known: u32) -> Result<()> {
    (flags & !known == 0).then_some(()).ok_or_else(|| invalid("`flags` has an unknown bit"))
}

/// Applies `set` unless `value` is zero, which leaves the default.
fn unless_zero<T, V: Default + PartialEq>(target: T, value: V, set: impl FnOnce(T, V) -> T) -> T {
    if value == V::default() { target } else { set(target, value) }
}

unsafe fn read_options(from: *const rmq_mock_options_t) -> Result<MockOptions> {
    if from.is_null() {
        return Ok(MockOptions::default());
    }
    let given = sized("options", from)?;
    check_flags(given.flags, RMQ_MOCK_NO_AUTO_CREATE)?;
    let port = u16::try_from(given.port).map_err(|_| invalid("`port` is over 65535"))?;
    let options = MockOptions::default().with_listen((Ipv4Addr::LOCALHOST, port).into());
    let options = options.with_auto_create(given.flags & RMQ_MOCK_NO_AUTO_CREATE == 0);
    let options = unless_zero(options, given.brokers, MockOptions::with_brokers);
    Ok(unless_zero(options, given.max_bytes, MockOptions::with_max_bytes))
}

unsafe fn read_topic(from: *const rmq_mock_topic_t) -> Result<TopicOptions> {
    if from.is_null() {
        return Ok(TopicOptions::default());
    }
    let given = sized("topic", from)?;
    let options = unless_zero(TopicOptions::default(), given.queues, TopicOptions::with_queues);
    match optional_text("message_type", given.message_type)? {
        Some(message_type) => Ok(options.with_message_type(message_type.parse()?)),
        None => Ok(options),
    }
}

unsafe fn read_group(from: *const rmq_mock_group_t) -> Result<GroupOptions> {
    if from.is_null() {
        return Ok(GroupOptions::default());
    }
    let given = sized("group", from)?;
    check_flags(given.flags, RMQ_MOCK_GROUP_FIFO | RMQ_MOCK_GROUP_EXCLUSIVE)?;
    let options = GroupOptions::default().with_fifo(given.flags & RMQ_MOCK_GROUP_FIFO != 0);
    let options = options.with_exclusive(given.flags & RMQ_MOCK_GROUP_EXCLUSIVE != 0);
    let options = unless_zero(options, given.max_attempts, GroupOptions::with_max_attempts);
    let backoff = Duration::from_millis(given.backoff_ms.into());
    Ok(unless_zero(options, backoff, GroupOptions::with_backoff))
}

/// Starts a RocketMQ cluster in memory, for tests, on a loopback port and a thread of its own.
/// Topics and groups appear when they are first used. `options` may be NULL. No `rmq_mock_*` call
/// waits for a client. Since version 2, as they all are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_start(
    options: *const rmq_mock_options_t,
    mock: *mut rmq_mock_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let mock = Out::cleared("mock", mock, 0)?;
        mock.set(handle::insert(MockCluster::start_with(read_options(options)?)?));
        Ok(())
    })
}

/// Ends the cluster, and frees its port. Close its clients first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_release(mock: rmq_mock_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::remove::<MockCluster>(mock).map(drop))
}

/// Gives the value for a client's `endpoints`, and for a pull consumer's `pull.endpoints` too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_get_endpoints(
    mock: rmq_mock_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    let endpoints = || Ok(handle::get::<MockCluster>(mock)?.endpoints());
    guard(error, || write_result(buffer, capacity, length, endpoints))
}

/// Declares a topic that takes one type of message. One that was not declared takes every type.
/// `topic` may be NULL, for the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_create_topic(
    mock: rmq_mock_t,
    name: rmq_str_t,
    topic: *const rmq_mock_topic_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let options = read_topic(topic)?;
        handle::get::<MockCluster>(mock)?.create_topic(text("name", name)?, options)
    })
}

/// Declares a consumer group, or changes it. Clients learn of it when they connect. `group` may be
/// NULL, for the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_create_group(
    mock: rmq_mock_t,
    name: rmq_str_t,
    group: *const rmq_mock_group_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let options = read_group(group)?;
        handle::get::<MockCluster>(mock)?.create_group(text("name", name)?, options)
    })
}

/// Gives what a topic holds, in the order stored, and then the delayed messages that are not yet
/// due. Dead letters are in the topic `%DLQ%GROUP`. If `group` is not empty, it gives only that
/// group's backlog: those that it has not acked, dead-lettered, committed or filtered out. Read them
/// with `rmq_batch_get`, and release the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_get_messages(
    mock: rmq_mock_t,
    topic: rmq_str_t,
    group: rmq_str_t,
    batch: *mut rmq_batch_t,
    count: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        hand_out_batch(batch, count, || {
            let (mock, topic) = (handle::get::<MockCluster>(mock)?, text("topic", topic)?);
            match optional_text("group", group)? {
                Some(group) => mock.backlog(topic, group),
                None => mock.messages(topic),
            }
        })
    })
}

/// Moves the cluster's clock on: delayed messages come due, retries and expired deliveries become
/// visible, and open transactions are checked. Clients' own timers are not affected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_advance(
    mock: rmq_mock_t,
    ms: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || handle::get::<MockCluster>(mock)?.advance(Duration::from_millis(ms)))
}

/// Has RPCs fail or wait. Of several faults that match an RPC, the oldest applies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_inject(
    mock: rmq_mock_t,
    fault: *const rmq_mock_fault_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let given = sized("fault", fault)?;
        check_flags(given.flags, RMQ_MOCK_FAULT_LOSE_REPLY)?;
        let fault =
            Fault::on(text("rpc", given.rpc)?).with_delay(Duration::from_millis(given.delay_ms));
        let fault = unless_zero(fault, text("topic", given.topic)?, Fault::with_topic);
        let fault = unless_zero(fault, given.rocketmq_code, Fault::with_code);
        let fault = unless_zero(fault, given.times, Fault::with_times);
        let fault = unless_zero(fault, given.flags, |fault, _| fault.with_lost_reply());
        handle::get::<MockCluster>(mock)?.inject(fault)
    })
}

/// Removes all faults, and lets the RPCs that they delay go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_clear_faults(mock: rmq_mock_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::get::<MockCluster>(mock)?.clear_faults())
}

/// Takes the proxy down: connections break, new ones are closed, and clients' Settings are
/// forgotten. Messages and the groups' progress stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_stop_proxy(mock: rmq_mock_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::get::<MockCluster>(mock)?.stop_proxy())
}

/// Brings the proxy back, on the same port.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_mock_resume_proxy(mock: rmq_mock_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::get::<MockCluster>(mock)?.resume_proxy())
}
