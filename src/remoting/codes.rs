//! The protocol's numbers: requests, results and flags.

pub(crate) const PULL_MESSAGE: i32 = 11;
pub(crate) const QUERY_CONSUMER_OFFSET: i32 = 14;
pub(crate) const UPDATE_CONSUMER_OFFSET: i32 = 15;
pub(crate) const SEARCH_OFFSET_BY_TIMESTAMP: i32 = 29;
pub(crate) const GET_MAX_OFFSET: i32 = 30;
pub(crate) const GET_MIN_OFFSET: i32 = 31;
pub(crate) const GET_CONSUMER_LIST_BY_GROUP: i32 = 38;

pub(crate) const SUCCESS: i32 = 0;
pub(crate) const SYSTEM_ERROR: i32 = 1;
pub(crate) const SYSTEM_BUSY: i32 = 2;
pub(crate) const REQUEST_CODE_NOT_SUPPORTED: i32 = 3;
pub(crate) const NO_PERMISSION: i32 = 16;
pub(crate) const TOPIC_NOT_EXIST: i32 = 17;
pub(crate) const PULL_NOT_FOUND: i32 = 19;
pub(crate) const PULL_RETRY_IMMEDIATELY: i32 = 20;
pub(crate) const PULL_OFFSET_MOVED: i32 = 21;
pub(crate) const QUERY_NOT_FOUND: i32 = 22;
pub(crate) const SUBSCRIPTION_PARSE_FAILED: i32 = 23;
pub(crate) const SUBSCRIPTION_NOT_EXIST: i32 = 24;
pub(crate) const SUBSCRIPTION_GROUP_NOT_EXIST: i32 = 26;
pub(crate) const INVALID_PARAMETER: i32 = 29;

/// Bits of a pull's `sysFlag`.
pub(crate) const MAY_WAIT: u32 = 2;
pub(crate) const HAS_FILTER: u32 = 4;
