//! The messages of one call: each has its own deadline and its own result.

use std::pin::pin;

use tokio::time::{Instant, timeout_at};

use super::buffer::Job;
use crate::config::format_duration;
use crate::error::{Error, ErrorKind, Result};
use crate::session::Run;
use crate::wire::v2;

/// Messages of one topic and type. More than one are all normal messages.
pub(super) struct Parcel {
    pub(super) jobs: Vec<Job>,
    pub(super) attempts_made: u32,
    /// Why they have not been stored yet.
    pub(super) obstacle: Option<Error>,
}

impl Parcel {
    pub(super) fn new(jobs: Vec<Job>) -> Self {
        Self { jobs, attempts_made: 0, obstacle: None }
    }

    /// One parcel for each message.
    pub(super) fn split(self) -> impl Iterator<Item = Self> {
        let Self { jobs, attempts_made, obstacle } = self;
        jobs.into_iter().map(move |job| Self {
            jobs: vec![job],
            attempts_made,
            obstacle: obstacle.clone(),
        })
    }

    pub(super) fn fail(&mut self, error: &Error) {
        self.jobs.drain(..).for_each(|mut job| job.finish(Err(error.clone())));
    }

    /// Keeps the messages that have no result and are still wanted.
    pub(super) fn shed(&mut self) {
        self.jobs.retain_mut(|job| {
            if !job.is_finished() && job.is_withdrawn() {
                job.finish(Err(Error::cancelled()));
            }
            !job.is_finished()
        });
    }

    /// Awaits `work`, failing each message whose time runs out meanwhile. They stay in place, so
    /// that a reply's entries still match. `None` once all have failed.
    pub(super) async fn outlast<T>(
        &mut self,
        run: &Run,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        loop {
            let live = self.jobs.iter().filter(|job| !job.is_finished());
            let deadline = live.map(|job| job.deadline).min()?;
            if let Ok(outcome) = timeout_at(deadline, &mut work).await {
                return Some(outcome);
            }
            let (error, now) = (self.timed_out(run), Instant::now());
            for job in self.jobs.iter_mut().filter(|job| job.deadline <= now) {
                job.finish(Err(error.clone()));
            }
        }
    }

    fn timed_out(&self, run: &Run) -> Error {
        let limit = format_duration(run.client.config().options().send_timeout);
        let outage = || Some(run.links.any()).filter(|link| !link.is_ready());
        (self.obstacle.clone())
            .or_else(|| outage().map(|link| link.last_error()))
            .unwrap_or_else(|| Error::new(ErrorKind::Timeout, "the server is too slow"))
            .with_kind(ErrorKind::Timeout)
            .context(format_args!("no confirmation in {limit} (`send-timeout`)"))
    }

    /// Moves the messages into a request; [`Self::unpack`] takes them back for the next attempt.
    pub(super) fn pack(&mut self, queue_id: i32) -> v2::SendMessageRequest {
        let take = |job: &mut Job| {
            let mut message = std::mem::take(&mut *job.message);
            message.system_properties.get_or_insert_default().queue_id = queue_id;
            message
        };
        v2::SendMessageRequest { messages: self.jobs.iter_mut().map(take).collect() }
    }

    pub(super) fn unpack(&mut self, request: v2::SendMessageRequest) {
        for (job, message) in self.jobs.iter_mut().zip(request.messages) {
            *job.message = message;
        }
    }

    /// Gives each message what the reply says of it, unless that is a passing fault: then it stays,
    /// and the fault is returned. A stock proxy answers any number of messages with one entry.
    pub(super) fn settle(
        &mut self,
        entries: &[v2::SendResultEntry],
        link: &str,
        describe: impl Fn(Error) -> Error,
    ) -> Result<()> {
        if let [only] = entries {
            v2::Status::check(only.status.as_ref())?;
            for (job, position) in self.jobs.iter_mut().zip(0..) {
                job.stored(only, position, link);
            }
            return Ok(());
        }
        // A message that the reply leaves out may or may not have been stored.
        if entries.len() != self.jobs.len() {
            let (results, messages) = (entries.len(), self.jobs.len());
            let problem = format!("the reply has {results} results for {messages} messages");
            return Err(Error::new(ErrorKind::Server, problem));
        }
        let mut outcome = Ok(());
        for (job, entry) in self.jobs.iter_mut().zip(entries) {
            match v2::Status::check(entry.status.as_ref()) {
                Ok(()) => job.stored(entry, 0, link),
                Err(fault) if fault.is_retriable() => outcome = Err(fault),
                Err(refusal) => job.finish(Err(describe(refusal))),
            }
        }
        outcome
    }
}
