//! `rmqctl connect`.

use rmqcore::{Event, Session};
use tokio::sync::mpsc;

use crate::output::{Output, Result};
use crate::signals;
use crate::sources::AnyClient;

/// Events that wait for stdout.
const MAX_WAITING: usize = 16_384;

#[derive(serde::Serialize)]
#[serde(tag = "event", rename = "ready")]
struct Ready<'a> {
    client_id: &'a str,
}

pub async fn run(client: AnyClient, output: Output) -> Result {
    let session = Session::new(client.builder().build()?)?;
    let (sender, mut events) = mpsc::channel(MAX_WAITING);
    let _listening = session.on_event(move |event| {
        if !matches!(event, Event::Ready { .. }) && sender.try_send(event.clone()).is_err() {
            tracing::warn!("stdout is not being read, so this event is left out: {event}");
        }
    })?;
    let stop = signals::start(&session).await?;
    let printing = async {
        output.json_line(&Ready { client_id: session.client_id() })?;
        while let Some(Some(event)) = stop.run_until_cancelled(events.recv()).await {
            output.json_line(&event)?;
        }
        Result::<()>::Ok(())
    };
    let printed = printing.await;
    session.close().await?;
    printed?;
    std::iter::from_fn(|| events.try_recv().ok()).try_for_each(|event| output.json_line(&event))
}
