//! What the proxy saw.

use std::any::Any;
use std::ops::Deref;
use std::time::Instant;

use http::HeaderMap;

/// One request. It dereferences to the request itself.
#[derive(Clone, Debug)]
pub struct Seen<T> {
    pub request: T,
    /// Its place among the requests of every type.
    pub order: usize,
    /// The TCP connection that it came on, counted from 1.
    pub connection: usize,
    pub at: Instant,
    pub headers: HeaderMap,
}

impl<T> Seen<T> {
    /// Empty if there is no such header.
    pub fn header(&self, name: &str) -> &str {
        header(&self.headers, name)
    }
}

impl<T> Deref for Seen<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.request
    }
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |value| value.to_str().unwrap())
}

/// Where a request came from.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) connection: usize,
    pub(super) headers: HeaderMap,
}

impl Caller {
    pub(super) fn client_id(&self) -> &str {
        header(&self.headers, "x-mq-client-id")
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    requests: Vec<Box<dyn Any + Send>>,
    pub(super) accepted: usize,
    pub(super) open: usize,
}

impl Ledger {
    pub(super) fn record<T: Send + 'static>(&mut self, caller: &Caller, request: T) {
        let Caller { connection, headers } = caller.clone();
        let (order, at) = (self.requests.len(), Instant::now());
        self.requests.push(Box::new(Seen { request, order, connection, at, headers }));
    }

    pub(super) fn all<T: Clone + 'static>(&self) -> Vec<Seen<T>> {
        self.requests.iter().filter_map(|seen| seen.downcast_ref().cloned()).collect()
    }
}
