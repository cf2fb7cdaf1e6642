//! The failures that several admin calls have in common.

use tonic::Status;

use crate::error::{Error, printable};

pub(super) fn invalid(error: Error) -> Status {
    Status::invalid_argument(error.message())
}

pub(super) fn unknown(id: &str) -> Status {
    Status::not_found(format!("no client \"{}\" is connected", printable(id)))
}
