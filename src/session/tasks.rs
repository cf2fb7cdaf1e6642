//! The owner of a started client's background tasks. Stopping it drops them all.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::brief_tasks::BriefTasks;
use super::client::Client;
use super::retry::RetryDelay;
use crate::config::LogLevel;
use crate::error::{Error, Result, printable};

#[derive(Clone)]
pub(crate) struct TaskScope {
    client: Arc<Client>,
    runtime: Handle,
    stop: CancellationToken,
    tasks: TaskTracker,
    brief: Arc<BriefTasks>,
}

impl TaskScope {
    pub(super) fn new(client: Arc<Client>) -> Self {
        let (stop, tasks) = Default::default();
        let (brief, runner) = BriefTasks::new({
            let client = client.clone();
            move |panic| report_panic(&client, panic)
        });
        let scope = Self { client, runtime: Handle::current(), stop, tasks, brief };
        scope.spawn(runner);
        scope
    }

    /// Starts a task that cannot outlive this scope. A panic ends only the task, and is logged.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed first, as each layer around a future copies it.
        self.spawn_boxed(task.boxed());
    }

    /// [`Self::spawn`], at a fraction of the cost, for a task that each message has. It gets no
    /// turns forced on it, so it must not loop without waiting.
    pub(crate) fn spawn_brief(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Err(too_late) = self.brief.push(task.boxed()) {
            self.spawn_boxed(too_late);
        }
    }

    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        let task = log_panic(self.client.clone(), task).map(drop);
        self.tasks.spawn_on(self.stop.clone().run_until_cancelled_owned(task), &self.runtime);
    }

    /// Starts a task that the client cannot do without, and starts it again after a panic.
    pub(crate) fn spawn_restarting<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl Fn() -> F + Send + 'static,
    ) {
        let client = self.client.clone();
        self.spawn(async move {
            let mut delay = RetryDelay::default();
            while !log_panic(client.clone(), task()).await {
                delay.wait().await;
            }
        });
    }

    pub(crate) fn until_stopped<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        let work = self.stop.run_until_cancelled(Box::pin(work));
        work.map(|outcome| outcome.unwrap_or_else(|| Err(Error::closed())))
    }

    pub(super) fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
    }

    /// After [`Self::stop`], waits for the tasks to be dropped, which takes each one turn.
    pub(super) async fn ended(&self) {
        self.tasks.wait().await;
    }
}

/// Whether `task` ended without a panic. Not an `async fn`, which would hold `task` twice over.
fn log_panic(client: Arc<Client>, task: impl Future<Output = ()>) -> impl Future<Output = bool> {
    let outcome = AssertUnwindSafe(task).catch_unwind();
    outcome.map(move |outcome| outcome.map_err(|panic| report_panic(&client, panic)).is_ok())
}

fn report_panic(client: &Client, panic: Box<dyn Any + Send>) {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = printable(text.or(panic.downcast_ref().copied()).unwrap_or("no message"));
    let record = format!("a background task panicked, which is a bug in rmqcore: {text}");
    client.reporter.log(LogLevel::Error, record);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::sync::mpsc;
    use tokio::time::{Duration, timeout};

    use crate::config::ClientType;
    use crate::session::offline_cluster;

    #[tokio::test]
    async fn a_panic_in_the_background_is_logged_and_a_lasting_task_starts_again() {
        let tasks = offline_cluster(ClientType::Producer, &[]).tasks.clone();
        let (sender, mut heard) = mpsc::unbounded_channel();
        let logged = sender.clone();
        tasks.client.reporter.logs.add(move |log| drop(logged.send(log.message.clone()))).detach();
        let mut next = async || timeout(Duration::from_secs(60), heard.recv()).await.unwrap();

        tasks.spawn(async { panic!("once") });
        assert!(next().await.unwrap().ends_with("a bug in rmqcore: once"));
        tasks.spawn_brief(async { panic!("briefly") });
        assert!(next().await.unwrap().ends_with("a bug in rmqcore: briefly"));
        let starts = AtomicUsize::new(0);
        tasks.spawn_restarting(move || {
            let (start, sender) = (starts.fetch_add(1, Ordering::Relaxed), sender.clone());
            async move {
                assert!(start == 2, "start {start}");
                sender.send("at work".to_owned()).unwrap();
            }
        });
        for expected in ["start 0", "start 1", "at work"] {
            assert!(next().await.unwrap().ends_with(expected));
        }
    }
}
