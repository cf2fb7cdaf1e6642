//! `rmqctl top`: clients' traffic, summed by their labels.

use std::io::IsTerminal;
use std::time::Duration;

use clap::ValueEnum;
use rmqcore::gateway::cli::{self, RATE_WINDOW};
use rmqcore::wire::v1::{Figures, GetTrafficRequest, TrafficRow};
use serde_json::{Map, Value};

use crate::admin::{self, Scope};
use crate::output::{Failure, Output, Result, or_dash, rfc3339};

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";
/// So that a live table fits a screen.
const LIVE_ROWS: usize = 30;
const SHOWN_ERROR_CHARACTERS: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    /// A row for each value of these keys, which are as in --where
    #[arg(
        long,
        value_name = "KEY,...",
        value_delimiter = ',',
        default_value = "app,rocketmq.client-id"
    )]
    by: Vec<String>,
    /// Put the highest of this column first [default: failures, and then traffic]
    #[arg(long, value_name = "COLUMN")]
    sort: Option<Column>,
    /// Print the table once, with all its rows
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, ValueEnum)]
enum Column {
    Clients,
    Sent,
    SentBytes,
    Received,
    Consumed,
    ConsumedBytes,
    Failures,
    Retries,
    DeadLetters,
    SendLatency,
    HandlerLatency,
    Buffered,
    Held,
}

type Pick = fn(&Figures) -> Option<u64>;

enum Formula {
    Clients,
    PerSecond(Pick),
    /// Microseconds over a count, in milliseconds.
    Mean(Pick, Pick),
    Level(Pick),
}

impl Column {
    /// Its name in JSON, its heading if the table has it, and where it comes from.
    fn spec(self) -> (&'static str, Option<&'static str>, Formula) {
        use Formula::*;
        match self {
            Self::Clients => ("clients", Some("CLIENTS"), Clients),
            Self::Sent => ("sent_per_s", Some("SENT/S"), PerSecond(|it| it.sent)),
            Self::SentBytes => ("sent_bytes_per_s", None, PerSecond(|it| it.sent_bytes)),
            Self::Received => ("received_per_s", Some("RECEIVED/S"), PerSecond(|it| it.received)),
            Self::Consumed => ("consumed_per_s", Some("CONSUMED/S"), PerSecond(|it| it.consumed)),
            Self::ConsumedBytes => {
                ("consumed_bytes_per_s", None, PerSecond(|it| it.consumed_bytes))
            }
            Self::Failures => ("failures_per_s", Some("FAILURES/S"), PerSecond(|it| it.failures)),
            Self::Retries => ("retries_per_s", Some("RETRIES/S"), PerSecond(|it| it.retries)),
            Self::DeadLetters => {
                ("dead_letters_per_s", Some("DEAD/S"), PerSecond(|it| it.dead_letters))
            }
            Self::SendLatency => (
                "send_latency_ms",
                Some("SEND-MS"),
                Mean(|it| it.send_micros, |it| it.send_attempts),
            ),
            Self::HandlerLatency => (
                "handler_latency_ms",
                Some("HANDLER-MS"),
                Mean(|it| it.handler_micros, |it| it.handled),
            ),
            Self::Buffered => ("buffered", Some("BUFFERED"), Level(|it| it.buffered)),
            Self::Held => ("held", Some("HELD"), Level(|it| it.held)),
        }
    }

    fn of(self, row: &TrafficRow) -> Option<f64> {
        let (total, recent) = (row.total.unwrap_or_default(), row.recent.unwrap_or_default());
        match self.spec().2 {
            Formula::Clients => Some(row.clients as f64),
            Formula::PerSecond(pick) => Some(pick(&recent)? as f64 / RATE_WINDOW.as_secs_f64()),
            Formula::Level(pick) => Some(pick(&total)? as f64),
            // The slowest listener may have finished nothing lately.
            Formula::Mean(micros, count) => [recent, total].iter().find_map(|figures| {
                let count = count(figures).filter(|count| *count > 0)?;
                Some((micros(figures)? / count) as f64 / 1000.0)
            }),
        }
    }
}

pub async fn run(args: Args, output: Output) -> Result {
    if args.once {
        return args.show(usize::MAX, output).await;
    }
    let mut has_shown = false;
    loop {
        match args.show(LIVE_ROWS, output).await {
            // A gateway that restarts in an incident must not end the view.
            Err(Failure::Failed(why)) if has_shown => why.lines().for_each(admin::warn),
            shown => shown?,
        }
        has_shown = true;
        tokio::time::sleep(REFRESH).await;
    }
}

impl Args {
    async fn show(&self, max_rows: usize, output: Output) -> Result {
        let request =
            GetTrafficRequest { selector: self.scope.selector.clone(), group_by: self.by.clone() };
        let ask = async |mut admin: admin::AdminClient, _: &_| {
            Ok(admin.get_traffic(request.clone()).await?.into_inner())
        };
        let replies = self.scope.admin.ask(ask).await?;
        replies.note_missing(|reply| &reply.missing_replicas).show(|replies| {
            let mut rows = cli::traffic(replies.into_iter().flat_map(|reply| reply.rows));
            let order = Vec::from_iter(self.sort.into_iter().chain([
                Column::Failures,
                Column::Sent,
                Column::Consumed,
            ]));
            // In thousandths, since floats have no order.
            let rank = |row: &TrafficRow| {
                Vec::from_iter(order.iter().map(|it| (it.of(row).unwrap_or(0.0) * 1000.0) as u64))
            };
            rows.sort_by_cached_key(|row| std::cmp::Reverse(rank(row)));
            if output.json {
                return output.json_line(&Value::from_iter(rows.iter().map(|row| self.json(row))));
            }
            if !self.once && std::io::stdout().is_terminal() {
                output.bytes(CLEAR_SCREEN)?;
            }
            self.table(&rows[..rows.len().min(max_rows)], output)?;
            match rows.len().saturating_sub(max_rows) {
                0 => Ok(()),
                more => output.line(&format!("({more} more rows; --once prints all)")),
            }
        })
    }

    /// It has the columns that are known of some row.
    fn table(&self, rows: &[TrafficRow], output: Output) -> Result {
        let mut columns = Column::value_variants().to_vec();
        columns.retain(|column| {
            let is_sorted_by = self.sort.is_some_and(|it| it.spec().0 == column.spec().0);
            (column.spec().1.is_some() || is_sorted_by)
                && rows.iter().any(|row| column.of(row).is_some())
        });
        let keys = self.by.iter().map(|key| key.trim_start_matches("rocketmq.").to_uppercase());
        let headings = columns.iter().map(|it| it.spec().1.unwrap_or(it.spec().0).to_uppercase());
        let cells = |row: &TrafficRow| {
            let number = |column: &Column| {
                column.of(row).map(|value| {
                    format!("{value:.*}", usize::from(value < 100.0 && value.fract() > 0.0))
                })
            };
            let error = row.last_error.as_ref().map(|error| {
                let time = rfc3339(error.time).unwrap_or_default();
                let text = String::from_iter(error.message.chars().take(SHOWN_ERROR_CHARACTERS));
                format!("{}Z {text}", time.get(11..19).unwrap_or_default())
            });
            let cells = self
                .by
                .iter()
                .map(|key| row.by.get(key).cloned())
                .chain(columns.iter().map(number));
            Vec::from_iter(cells.chain([error]).map(|cell| or_dash(cell.unwrap_or_default())))
        };
        output.table(keys.chain(headings).chain(["LAST ERROR".to_owned()]), rows.iter().map(cells))
    }

    fn json(&self, row: &TrafficRow) -> Value {
        let by = self.by.iter().map(|key| (key.clone(), row.by.get(key).cloned().into()));
        let mut fields = Map::from_iter([("by".to_owned(), Value::Object(by.collect()))]);
        for column in Column::value_variants() {
            let (Some(value), (name, _, formula)) = (column.of(row), column.spec()) else {
                continue;
            };
            let is_whole = matches!(formula, Formula::Clients | Formula::Level(_));
            fields.insert(
                name.to_owned(),
                if is_whole { (value as u64).into() } else { value.into() },
            );
            if let Formula::PerSecond(pick) = formula {
                let total = pick(&row.total.unwrap_or_default());
                fields.insert(name.trim_end_matches("_per_s").to_owned(), total.into());
            }
        }
        if let Some(error) = &row.last_error {
            fields.insert("last_error".to_owned(), error.message.clone().into());
            fields.insert("last_error_time".to_owned(), rfc3339(error.time).into());
        }
        fields.into()
    }
}
