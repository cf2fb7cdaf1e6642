//! `rmq_builder_*`.

use std::ffi::c_char;
use std::sync::Mutex;

use super::config::{CLIENT_TYPES, json};
use super::constants::{RMQ_FILTER_SQL92, RMQ_FILTER_TAG};
use super::guard::guard;
use super::handle::{self, Kind, Object};
use super::memory::{self, Out, array, invalid, text, write_result};
use super::types::*;
use crate::config::{Config, ConfigBuilder, Filter};
use crate::error::Result;
use crate::runtime::lock;

type Builder = Mutex<ConfigBuilder>;

impl Object for Builder {
    const KIND: Kind = Kind::Builder;
}

fn edit(
    builder: rmq_builder_t,
    change: impl FnOnce(&mut ConfigBuilder) -> Result<&mut ConfigBuilder>,
) -> Result<()> {
    change(&mut lock(&*handle::get::<Builder>(builder)?)).map(drop)
}

/// A copy, so that reading files holds up no other call on the builder.
fn snapshot(builder: rmq_builder_t) -> Result<ConfigBuilder> {
    Ok(lock(&*handle::get::<Builder>(builder)?).clone())
}

/// An environment may hold any bytes. A variable that is not UTF-8 counts as unset.
unsafe fn environment<'a>(
    variables: *const rmq_pair_t,
    count: usize,
) -> Result<Option<Vec<(&'a str, &'a str)>>> {
    let readable = |pair: &rmq_pair_t| {
        text("variables", pair.key).ok().zip(text("variables", pair.value).ok())
    };
    let given = array("variables", variables, count)?.iter().filter_map(readable);
    Ok((!variables.is_null()).then(|| given.collect()))
}

/// Starts a configuration for an RMQ_CLIENT_* type. It reads no file or variable unless told to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_new(
    client_type: u32,
    builder: *mut rmq_builder_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let builder = Out::cleared("builder", builder, 0)?;
        let known = CLIENT_TYPES.iter().find(|row| row.0 == client_type);
        let (_, client_type) =
            known.ok_or_else(|| invalid("`client_type` is not an RMQ_CLIENT_* constant"))?;
        builder.set(handle::insert(Mutex::new(Config::builder(*client_type))));
        Ok(())
    })
}

/// Names the instance, so that `producers.<name>.` or `consumers.<name>.` keys apply to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_set_name(
    builder: rmq_builder_t,
    name: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| Ok(b.name(text("name", name)?))))
}

/// Chooses the profile, in place of ROCKETMQ_PROFILE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_set_profile(
    builder: rmq_builder_t,
    profile: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| Ok(b.profile(text("profile", profile)?))))
}

/// Sets a key, above files and the environment. It is checked by `rmq_builder_build`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_set(
    builder: rmq_builder_t,
    key: rmq_str_t,
    value: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| Ok(b.set(text("key", key)?, text("value", value)?))))
}

/// Sets a key, below files and the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_set_default(
    builder: rmq_builder_t,
    key: rmq_str_t,
    value: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| Ok(b.set_default(text("key", key)?, text("value", value)?))))
}

/// Sets a client property. A call that fails changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_set_property(
    builder: rmq_builder_t,
    key: rmq_str_t,
    value: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| b.set_property(text("key", key)?, text("value", value)?)))
}

/// Replaces all client properties set in code. A call that fails changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_replace_properties(
    builder: rmq_builder_t,
    properties: *const rmq_pair_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        edit(builder, |b| b.replace_properties(memory::pairs("properties", properties, count)?))
    })
}

/// Removes a client property set in code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_remove_property(
    builder: rmq_builder_t,
    key: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| Ok(b.remove_property(text("key", key)?))))
}

/// Removes all client properties set in code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_clear_properties(
    builder: rmq_builder_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| Ok(b.clear_properties())))
}

/// Subscribes a consumer to a topic, with an RMQ_FILTER_* type of expression.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_subscribe(
    builder: rmq_builder_t,
    topic: rmq_str_t,
    filter_type: u32,
    expression: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let filter = match filter_type {
            RMQ_FILTER_TAG => Filter::tag(text("expression", expression)?),
            RMQ_FILTER_SQL92 => Filter::sql92(text("expression", expression)?),
            _ => return Err(invalid("`filter_type` is not an RMQ_FILTER_* constant")),
        };
        edit(builder, |b| Ok(b.subscribe(text("topic", topic)?, filter)))
    })
}

/// Adds a .properties or YAML file. Files are read by `rmq_builder_build`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_load_file(
    builder: rmq_builder_t,
    path: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| Ok(b.load_file(text("path", path)?))))
}

/// Adds an application's own file, of which only the keys under `rocketmq.` are read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_load_application_file(
    builder: rmq_builder_t,
    path: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| Ok(b.load_application_file(text("path", path)?))))
}

/// Adds a directory: its `client` file, the role's file, and those of the profile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_load_dir(
    builder: rmq_builder_t,
    path: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || edit(builder, |b| Ok(b.load_dir(text("path", path)?))))
}

/// Adds a host framework's keys and values as if they were a file called `origin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_load_pairs(
    builder: rmq_builder_t,
    origin: rmq_str_t,
    pairs: *const rmq_pair_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        edit(builder, |b| {
            Ok(b.load_pairs(text("origin", origin)?, memory::pairs("pairs", pairs, count)?))
        })
    })
}

/// Adds the ROCKETMQ_* variables. With NULL `variables` they are the process's own; otherwise
/// these stand in for its whole environment, in placeholders too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_load_env(
    builder: rmq_builder_t,
    variables: *const rmq_pair_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        edit(builder, |b| {
            Ok(match environment(variables, count)? {
                Some(variables) => b.load_env_from(variables),
                None => b.load_env(),
            })
        })
    })
}

/// `rmq_builder_load_env`, and the directory that ROCKETMQ_CONFIG_DIR names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_load_external(
    builder: rmq_builder_t,
    variables: *const rmq_pair_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        edit(builder, |b| {
            Ok(match environment(variables, count)? {
                Some(variables) => b.load_external_from(variables),
                None => b.load_external(),
            })
        })
    })
}

/// Blocks while it reads the files. Gives every problem as JSON: `errors`, `warnings` and
/// `notices` (such as the active profiles), each a list of objects with `message`, `key`, `file`
/// and `line`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_check(
    builder: rmq_builder_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || write_result(buffer, capacity, length, || json(&snapshot(builder)?.check())))
}

/// Blocks while it reads the files. A failure lists every error, one a line. The builder stays
/// usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_build(
    builder: rmq_builder_t,
    config: *mut rmq_config_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let config = Out::cleared("config", config, 0)?;
        config.set(handle::insert(snapshot(builder)?.build()?));
        Ok(())
    })
}

/// Releases the builder. Configurations built from it are not affected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_builder_release(
    builder: rmq_builder_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || handle::remove::<Builder>(builder).map(drop))
}
