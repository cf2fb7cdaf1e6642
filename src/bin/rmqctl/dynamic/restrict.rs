//! `rmqctl limit`, `pause`, `resume`, `block` and `unblock`: short forms of `dynamic set` and `delete`.

use rmqcore::gateway::cli::adding_topics;

use super::edit::{self, EditOptions, SetOptions};
use crate::output::{Output, Result, ignore_closed_output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Limit how many messages a second each matching client sends or consumes
    Limit(Limit),
    /// Make the matching consumers stop fetching; they finish what they hold
    Pause(Add),
    /// End the pause that has exactly these --where terms
    Resume(Remove),
    /// Make the matching producers' sends fail
    Block(Add),
    /// End the block that has exactly these --where terms
    Unblock(Remove),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("rate").args(["send_rate", "consume_rate"]).required(true).multiple(true))]
pub struct Limit {
    /// For each producer; 0 is no limit
    #[arg(long, value_name = "N")]
    send_rate: Option<u64>,
    /// For each consumer; 0 is no limit
    #[arg(long, value_name = "N")]
    consume_rate: Option<u64>,
    #[command(flatten)]
    options: SetOptions,
}

#[derive(clap::Args)]
pub struct Add {
    /// Only this topic, besides any named before; repeat it for several
    #[arg(long, short, value_delimiter = ',', default_value = "*", value_parser = NonEmpty::new())]
    topic: Vec<String>,
    #[command(flatten)]
    options: SetOptions,
}

#[derive(clap::Args)]
pub struct Remove {
    /// Only this topic; repeat it for several [default: all]
    #[arg(long, short, value_delimiter = ',')]
    topic: Vec<String>,
    #[command(flatten)]
    options: EditOptions,
}

type NonEmpty = clap::builder::NonEmptyStringValueParser;

pub async fn run(command: Command, output: Output) -> Result {
    let key = match command {
        Command::Pause(_) | Command::Resume(_) => "paused-topics",
        _ => "blocked-topics",
    };
    match command {
        Command::Limit(Limit { send_rate, consume_rate, options }) => {
            let mut outcome = Ok(());
            for (key, rate) in [("send-rate", send_rate), ("consume-rate", consume_rate)] {
                let Some(rate) = rate else { continue };
                let request = options.request(key.to_owned(), rate.to_string());
                let set = edit::set(request, &options.edit.target(), output).await;
                outcome = outcome.and(ignore_closed_output(set));
            }
            outcome
        }
        Command::Pause(Add { topic, options }) | Command::Block(Add { topic, options }) => {
            let request = adding_topics(options.request(key.to_owned(), topic.join(",")));
            edit::set(request, &options.edit.target(), output).await
        }
        Command::Resume(Remove { topic, options })
        | Command::Unblock(Remove { topic, options }) => {
            edit::delete(options.deletion(key.to_owned(), topic), &options.target(), output).await
        }
    }
}
