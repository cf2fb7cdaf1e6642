//! The server's rules for topic and group names.

use crate::error::{Error, ErrorKind, Result, printable};

const MAX_TOPIC_LENGTH: usize = 127;
const MAX_GROUP_LENGTH: usize = 120;

pub(crate) fn check_topic(name: &str) -> Result<()> {
    check("topic", name, MAX_TOPIC_LENGTH, "rmq_sys_")
}

pub(crate) fn check_group(name: &str) -> Result<()> {
    check("group", name, MAX_GROUP_LENGTH, "CID_RMQ_SYS_")
}

/// Its greatest length is a setting of the proxy's, which enforces it.
pub(crate) fn check_lite_topic(name: &str) -> Result<()> {
    if !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b)) {
        return Ok(());
    }
    let rule = "must be one or more ASCII letters, digits, `_` and `-`";
    let message = format!("lite topic \"{}\" {rule}", printable(name));
    Err(Error::new(ErrorKind::InvalidArgument, message))
}

fn check(what: &str, name: &str, max_length: usize, reserved: &str) -> Result<()> {
    let rule = if !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"%_-|".contains(&b)) {
        "may hold only ASCII letters, digits, `%`, `_`, `-` and `|`".to_owned()
    } else if !(1..=max_length).contains(&name.len()) {
        format!("has {} characters; a {what} has 1 to {max_length}", name.len())
    } else if name.starts_with(reserved) {
        format!("starts with \"{reserved}\", which the server keeps for itself")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::InvalidArgument, format!("{what} \"{}\" {rule}", printable(name))))
}
