//! `rmqctl top`: clients' traffic, summed by their labels.

use std::io::IsTerminal;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rmqcore::gateway::cli::{self, COLUMNS, Column, Formula};
use rmqcore::wire::v1::{GetTrafficHistoryRequest, GetTrafficRequest, TrafficPoint, TrafficRow};
use serde_json::{Map, Value, json};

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
    #[arg(long, value_name = "COLUMN", value_parser = column())]
    sort: Option<Column>,
    /// Print the table once, with all its rows
    #[arg(long)]
    once: bool,
    /// Print the last 15 minutes of all clients instead
    #[arg(long, conflicts_with_all = ["by", "sort", "selector"])]
    history: bool,
    #[command(flatten)]
    scope: Scope,
}

fn column() -> impl TypedValueParser<Value = Column> {
    let names = PossibleValuesParser::new(COLUMNS.map(|column| column.name));
    names.try_map(|name| Column::named(&name).ok_or("there is no such column"))
}

/// Its name in JSON.
fn field(column: Column) -> String {
    let name = column.name.replace('-', "_");
    match column.formula {
        Formula::PerSecond(_) => name + "_per_s",
        Formula::Mean(..) => name + "_ms",
        Formula::Clients | Formula::Level(_) => name,
    }
}

fn number(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0 && value.fract() > 0.0))
}

pub async fn run(args: Args, output: Output) -> Result {
    if args.history {
        return history(&args.scope.admin, output).await;
    }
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

async fn history(gateways: &admin::Args, output: Output) -> Result {
    let ask = async |mut admin: admin::AdminClient, _: &_| {
        Ok(admin.get_traffic_history(GetTrafficHistoryRequest::default()).await?.into_inner())
    };
    gateways.ask(ask).await?.note_missing(|reply| &reply.missing_replicas).show(|replies| {
        print_history(cli::history(replies.into_iter().flat_map(|reply| reply.points)), output)
    })
}

pub fn print_history(points: Vec<TrafficPoint>, output: Output) -> Result {
    if output.json {
        let point = |TrafficPoint { time, sent_per_s, consumed_per_s, failures_per_s }| {
            json!({"time": rfc3339(time), "sent_per_s": sent_per_s,
                "consumed_per_s": consumed_per_s, "failures_per_s": failures_per_s})
        };
        return output.json_line(&Value::from_iter(points.into_iter().map(point)));
    }
    let cells = |it: TrafficPoint| {
        let rates = [it.sent_per_s, it.consumed_per_s, it.failures_per_s].map(number);
        Vec::from_iter(rfc3339(it.time).into_iter().chain(rates))
    };
    output.table(["TIME", "SENT/S", "CONSUMED/S", "FAILURES/S"], points.into_iter().map(cells))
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
            Column::sort(&mut rows, self.sort);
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
        let columns = Column::shown(rows, self.sort);
        let keys = self.by.iter().map(|key| key.trim_start_matches("rocketmq.").to_uppercase());
        let headings = columns.iter().map(|it| it.title.to_uppercase().replace(' ', "-"));
        let cells = |row: &TrafficRow| {
            let error = row.last_error.as_ref().map(|error| {
                let time = rfc3339(error.time).unwrap_or_default();
                let text = String::from_iter(error.message.chars().take(SHOWN_ERROR_CHARACTERS));
                format!("{}Z {text}", time.get(11..19).unwrap_or_default())
            });
            let cells = self
                .by
                .iter()
                .map(|key| row.by.get(key).cloned())
                .chain(columns.iter().map(|column| column.of(row).map(number)));
            Vec::from_iter(cells.chain([error]).map(|cell| or_dash(cell.unwrap_or_default())))
        };
        output.table(keys.chain(headings).chain(["LAST ERROR".to_owned()]), rows.iter().map(cells))
    }

    fn json(&self, row: &TrafficRow) -> Value {
        let by = self.by.iter().map(|key| (key.clone(), row.by.get(key).cloned().into()));
        let mut fields = Map::from_iter([("by".to_owned(), Value::Object(by.collect()))]);
        for column in COLUMNS {
            let (Some(value), name) = (column.of(row), field(column)) else { continue };
            if let Formula::PerSecond(pick) = column.formula {
                let total = pick(&row.total.unwrap_or_default());
                fields.insert(name.trim_end_matches("_per_s").to_owned(), total.into());
            }
            let is_whole = matches!(column.formula, Formula::Clients | Formula::Level(_));
            fields.insert(name, if is_whole { (value as u64).into() } else { value.into() });
        }
        if let Some(error) = &row.last_error {
            fields.insert("last_error".to_owned(), error.message.clone().into());
            fields.insert("last_error_time".to_owned(), rfc3339(error.time).into());
        }
        fields.into()
    }
}
