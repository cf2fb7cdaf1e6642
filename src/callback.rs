//! How the core calls back: listeners, which are notified, and async callbacks, which answer.

use std::fmt;
use std::future::Future;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};

use crate::callback_pool;
use crate::runtime::lock;

/// Keeps a listener registered. Dropping it removes the listener.
#[must_use = "the listener is removed when this is dropped"]
pub struct Watch(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Watch {
    pub(crate) fn new(remove: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(remove)))
    }

    /// Leaves the listener registered for as long as its client lives.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(remove) = self.0.take() {
            remove();
        }
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Watch")
    }
}

type Listener<T> = Arc<dyn Fn(&T) + Send + Sync>;

/// Functions told about each `T`, in the order that they were added.
pub(crate) struct Listeners<T>(Arc<Mutex<Vec<Listener<T>>>>);

impl<T> Default for Listeners<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: 'static> Listeners<T> {
    pub(crate) fn add(&self, listener: impl Fn(&T) + Send + Sync + 'static) -> Watch {
        let listener: Listener<T> = Arc::new(listener);
        let (list, added) = (Arc::downgrade(&self.0), Arc::downgrade(&listener));
        lock(&self.0).push(listener);
        Watch::new(move || {
            // Holding `added` makes the listener drop after the list is unlocked.
            if let (Some(list), Some(added)) = (list.upgrade(), added.upgrade()) {
                lock(&list).retain(|listener| !Arc::ptr_eq(listener, &added));
            }
        })
    }

    /// A listener may hold its own client, which would otherwise never be freed.
    pub(crate) fn clear(&self) {
        let listeners = std::mem::take(&mut *lock(&self.0));
        drop(listeners);
    }

    /// No lock is held meanwhile, and a listener's panic harms nobody else.
    pub(crate) fn notify(&self, value: &T) {
        let listeners = lock(&self.0).clone();
        for listener in listeners {
            let _ = catch_unwind(AssertUnwindSafe(|| listener(value)));
        }
    }
}

/// A function of the application's whose answer the core waits for, such as a validator.
pub(crate) struct AsyncCallback<Q, A>(
    Arc<dyn Fn(Q) -> BoxFuture<'static, Option<A>> + Send + Sync>,
);

impl<Q, A> Clone for AsyncCallback<Q, A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<Q: Send + 'static, A: Send + 'static> AsyncCallback<Q, A> {
    /// For the application's own code, which may block.
    pub(crate) fn new<F>(function: impl Fn(Q) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = A> + Send + 'static,
    {
        let function = Arc::new(function);
        Self(Arc::new(move |argument| {
            let function = function.clone();
            callback_pool::run(async move { function(argument).await }.boxed()).boxed()
        }))
    }

    /// For code of ours that never blocks, and so can stay on the core's thread.
    pub(crate) fn non_blocking<F>(function: impl Fn(Q) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = A> + Send + 'static,
    {
        Self(Arc::new(move |argument| function(argument).map(Some).boxed()))
    }

    /// `None` if the application panics or says nothing in time.
    pub(crate) async fn call(&self, argument: Q, timeout: Duration) -> Option<A> {
        let answer = AssertUnwindSafe(async { (self.0)(argument).await }).catch_unwind();
        tokio::time::timeout(timeout, answer).await.ok()?.ok()?
    }
}
