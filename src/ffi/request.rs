//! Requests to the host, which stand in for callbacks, and `rmq_request_*` to answer them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::answer_batcher::{AnswerBatcher, Reply};
use super::completion_queue::CompletionQueue;
use super::constants::*;
use super::encode::{self, Encoded};
use super::guard::guard;
use super::handle::{self, Kind, Object};
use super::instance::{Instance, MAX_CALLBACKS};
use super::memory::{array, bytes, invalid, sized, text};
use super::types::*;
use crate::callback::AsyncCallback;
use crate::config::Credentials;
use crate::consumer::{Listener, PushConsumer};
use crate::error::{Error, ErrorKind, Result};
use crate::message::ReceivedMessage;
use crate::runtime::lock;
use crate::session::{ConsumeResult, ProvidedCredentials, TransactionResolution};

enum Answer {
    Ok(String),
    Failed(String),
    /// The same for every message of the request.
    DeadLetter,
    Results(Vec<ConsumeResult>),
    Resolution(TransactionResolution),
    Credentials(ProvidedCredentials),
}

impl Answer {
    /// The result for each message, unless it has one of its own.
    fn for_all(&self) -> ConsumeResult {
        match self {
            Self::Ok(_) => ConsumeResult::Success,
            Self::DeadLetter => ConsumeResult::DeadLetter,
            Self::Results(results) if results.len() == 1 => results[0],
            _ => ConsumeResult::Failure,
        }
    }
}

struct Request {
    kind: u32,
    callbacks: Arc<Semaphore>,
    state: Mutex<RequestState>,
}

struct RequestState {
    /// `None` once the core no longer waits.
    reply: Option<Reply<Answer>>,
    claim: Option<OwnedSemaphorePermit>,
}

impl Object for Request {
    const KIND: Kind = Kind::Request;
}

/// Ends a request that the core no longer waits for.
struct Expiry(Arc<CompletionQueue>, rmq_request_t);

impl Drop for Expiry {
    fn drop(&mut self) {
        let Some(request) = handle::find::<Request>(self.1) else { return };
        let mut state = lock(&request.state);
        state.reply = None;
        // A claimed one counts as a running callback until its answer comes.
        if state.claim.is_none() && handle::discard(self.1) {
            self.0.withdraw(self.1);
        }
    }
}

/// Puts requests on one queue. An unanswered one never resolves: its caller has the timeout.
pub(super) struct HostRequester {
    queue: Arc<CompletionQueue>,
    tag: u64,
    answers: Arc<AnswerBatcher<Answer>>,
    callbacks: Arc<Semaphore>,
}

impl HostRequester {
    pub(super) fn new(
        instance: &Instance,
        kind: u32,
        queue: rmq_queue_t,
        tag: u64,
    ) -> Result<Self> {
        let callbacks = instance.callbacks.get(kind.wrapping_sub(RMQ_EVENT_VALIDATE) as usize);
        let callbacks = callbacks.ok_or_else(not_served)?.clone();
        Ok(Self { queue: handle::get(queue)?, tag, answers: Arc::default(), callbacks })
    }

    fn ask<T, R: FnOnce(Answer) -> T>(
        &self,
        event: Encoded,
        read: R,
    ) -> impl Future<Output = T> + use<T, R> {
        let (reply, answer) = self.answers.expect();
        let (kind, callbacks) = (event.head.kind, self.callbacks.clone());
        let state = Mutex::new(RequestState { reply: Some(reply), claim: None });
        let request = handle::insert(Request { kind, callbacks, state });
        self.queue.ask(self.tag, request, event);
        let expiry = Expiry(self.queue.clone(), request);
        async move {
            let _expiry = expiry;
            read(answer.await.unwrap_or(Answer::Failed(String::new())))
        }
    }

    pub(super) fn validate(
        &self,
        key: &str,
        value: &str,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        self.ask(encode::proposal(key, value), |answer| match answer {
            Answer::Failed(reason) => Err(reason),
            _ => Ok(()),
        })
    }

    fn into_listener(self, kind: u32) -> AsyncCallback<ReceivedMessage, ConsumeResult> {
        AsyncCallback::non_blocking(move |message| {
            self.ask(encode::messages(kind, &[message]), |answer| answer.for_all())
        })
    }

    fn into_batch_listener(self) -> AsyncCallback<Vec<ReceivedMessage>, Vec<ConsumeResult>> {
        AsyncCallback::non_blocking(move |messages: Vec<_>| {
            let (event, count) =
                (encode::messages(RMQ_EVENT_CONSUME_BATCH, &messages), messages.len());
            self.ask(event, move |answer| match answer {
                Answer::Results(results) => results,
                answer => vec![answer.for_all(); count],
            })
        })
    }
}

fn not_served() -> Error {
    invalid("`kind` is not a kind of request that can be served")
}

pub(super) unsafe fn read_credentials(given: &rmq_credentials_t) -> Result<Credentials> {
    super::memory::unused("credentials", given.reserved)?;
    let credentials = Credentials::new(
        text("access_key", given.access_key)?,
        text("secret_key", given.secret_key)?,
    );
    Ok(credentials.with_security_token(text("security_token", given.security_token)?))
}

fn deliver(request: rmq_request_t, answer: Answer) -> Result<()> {
    let fits = match (handle::get::<Request>(request)?.kind, &answer) {
        (_, Answer::Failed(_)) => true,
        (RMQ_EVENT_CREDENTIALS, answer) => matches!(answer, Answer::Credentials(_)),
        (RMQ_EVENT_CHECK_TRANSACTION, answer) => matches!(answer, Answer::Resolution(_)),
        (kind, Answer::DeadLetter | Answer::Results(_)) => {
            [RMQ_EVENT_CONSUME, RMQ_EVENT_CONSUME_BATCH, RMQ_EVENT_VERIFY_MESSAGE].contains(&kind)
        }
        (_, answer) => matches!(answer, Answer::Ok(_)),
    };
    if !fits {
        return Err(invalid("this kind of request does not take that answer"));
    }
    let reply = lock(&handle::remove::<Request>(request)?.state).reply.take();
    reply.and_then(|reply| reply.give(answer)).ok_or_else(handle::released::<Request>)
}

/// Opts in to requests of one `kind`, which then come on `queue` with `tag`: RMQ_EVENT_CREDENTIALS,
/// RMQ_EVENT_STACK_TRACE, RMQ_EVENT_VERIFY_MESSAGE, RMQ_EVENT_CHECK_TRANSACTION, RMQ_EVENT_CONSUME or
/// RMQ_EVENT_CONSUME_BATCH. Each but the last two must be answered within `callback-timeout`, and may
/// be served again to move it. One of those two is served once, and makes a push consumer fetch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_serve(
    client: rmq_client_t,
    kind: u32,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let instance = handle::get::<Instance>(client)?;
        let requester = HostRequester::new(&instance, kind, queue, tag)?;
        let session = instance.session.clone();
        let client = session.client()?.clone();
        let callbacks = || lock(&client.callbacks);
        match kind {
            RMQ_EVENT_CREDENTIALS => {
                client.set_credential_provider(AsyncCallback::non_blocking(move |()| {
                    requester.ask(encode::plain(kind, None), |answer| match answer {
                        Answer::Credentials(provided) => Ok(provided),
                        Answer::Failed(reason) => Err(reason),
                        _ => Err(String::new()),
                    })
                }))
            }
            RMQ_EVENT_STACK_TRACE => {
                callbacks().stack_trace = Some(AsyncCallback::non_blocking(move |()| {
                    requester.ask(encode::plain(kind, None), |answer| match answer {
                        Answer::Ok(stacks) => Some(stacks),
                        _ => None,
                    })
                }))
            }
            RMQ_EVENT_CHECK_TRANSACTION => {
                callbacks().check_transaction = Some(AsyncCallback::non_blocking(move |message| {
                    requester.ask(encode::messages(kind, &[message]), |answer| match answer {
                        Answer::Resolution(resolution) => resolution,
                        _ => TransactionResolution::Unknown,
                    })
                }))
            }
            RMQ_EVENT_VERIFY_MESSAGE => callbacks().verify = Some(requester.into_listener(kind)),
            RMQ_EVENT_CONSUME => drop(PushConsumer::attach(
                session,
                Listener::Single(requester.into_listener(kind)),
            )?),
            RMQ_EVENT_CONSUME_BATCH => drop(PushConsumer::attach(
                session,
                Listener::Batch(requester.into_batch_listener()),
            )?),
            _ => return Err(not_served()),
        }
        Ok(())
    })
}

/// Bounds the callbacks that are stuck. A host that runs each request on a thread or a task calls
/// this first, and after RMQ_OK must answer the request, however late. On any error it must not run
/// it: the request has expired, or, with RMQ_ERR_QUEUE_FULL, 256 claimed ones of its kind and client
/// are unanswered and it has been answered as FAILED. RMQ_EVENT_CONSUME needs no claim, since
/// `consumption-thread-count` bounds it. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_request_claim(request: rmq_request_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || {
        let found = handle::get::<Request>(request)?;
        let mut state = lock(&found.state);
        state.reply.as_ref().ok_or_else(handle::released::<Request>)?;
        state.claim =
            state.claim.take().or_else(|| found.callbacks.clone().try_acquire_owned().ok());
        if state.claim.is_some() {
            return Ok(());
        }
        drop(state);
        let reason = format!("{MAX_CALLBACKS} earlier calls of this callback have not returned");
        deliver(request, Answer::Failed(reason.clone()))?;
        Err(Error::new(ErrorKind::QueueFull, reason))
    })
}

/// Answers a request with an RMQ_ANSWER_* constant and the text, if any, that its kind asks for.
/// Bytes that are not UTF-8 are replaced. A request that has expired gives RMQ_ERR_INVALID_HANDLE,
/// which is harmless.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_request_answer(
    request: rmq_request_t,
    answer: u32,
    detail: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let detail = String::from_utf8_lossy(bytes("detail", detail)?).into_owned();
        let answer = match answer {
            RMQ_ANSWER_OK => Answer::Ok(detail),
            RMQ_ANSWER_FAILED => Answer::Failed(detail),
            RMQ_ANSWER_COMMIT => Answer::Resolution(TransactionResolution::Commit),
            RMQ_ANSWER_ROLLBACK => Answer::Resolution(TransactionResolution::Rollback),
            RMQ_ANSWER_DEAD_LETTER => Answer::DeadLetter,
            RMQ_ANSWER_RETRY_AFTER | RMQ_ANSWER_SUSPEND => {
                return Err(invalid("that answer has a delay; use rmq_request_answer_results"));
            }
            _ => return Err(invalid("`answer` is not an RMQ_ANSWER_* constant")),
        };
        deliver(request, answer)
    })
}

/// Answers a request to consume or verify, with one result for each of its messages, in order. Any
/// other `count` fails them all. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_request_answer_results(
    request: rmq_request_t,
    results: *const rmq_consume_result_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let read = |given: &rmq_consume_result_t| {
            super::memory::unused("results", given.reserved)?;
            let delay = Duration::from_millis(given.delay_ms);
            Ok(match given.answer {
                RMQ_ANSWER_OK => ConsumeResult::Success,
                RMQ_ANSWER_FAILED => ConsumeResult::Failure,
                RMQ_ANSWER_RETRY_AFTER => ConsumeResult::RetryAfter(delay),
                RMQ_ANSWER_SUSPEND => ConsumeResult::Suspend(delay),
                RMQ_ANSWER_DEAD_LETTER => ConsumeResult::DeadLetter,
                _ => {
                    return Err(invalid("a result's `answer` is not one that a listener can give"));
                }
            })
        };
        let results = array("results", results, count)?.iter().map(read).collect::<Result<_>>()?;
        deliver(request, Answer::Results(results))
    })
}

/// Answers an RMQ_EVENT_CREDENTIALS request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_request_answer_credentials(
    request: rmq_request_t,
    credentials: *const rmq_credentials_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let given = sized("credentials", credentials)?;
        let provided = match given.lifetime_ms {
            0 => read_credentials(&given)?.into(),
            millis => ProvidedCredentials::expiring_in(
                read_credentials(&given)?,
                Duration::from_millis(millis),
            ),
        };
        deliver(request, Answer::Credentials(provided))
    })
}
