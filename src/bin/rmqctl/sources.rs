//! The flags that say where a client's configuration comes from.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rmqcore::{ClientType, Config, ConfigBuilder};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Configuration (ROCKETMQ_* variables are read too)")]
pub struct Args {
    /// The instance, as in producers.<NAME>.* and consumers.<NAME>.*
    #[arg(long)]
    name: Option<String>,
    /// A .properties or YAML file; a later one wins
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A directory with client.*, producer.* and consumer.* files, in place of ROCKETMQ_CONFIG_DIR
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// The profile, in place of ROCKETMQ_PROFILE
    #[arg(long)]
    profile: Option<String>,
    /// A value that wins over files and the environment
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = Pair)]
    values: Vec<(String, String)>,
}

impl Args {
    pub fn builder(&self, client_type: ClientType) -> ConfigBuilder {
        let mut builder = Config::builder(client_type);
        builder.load_external();
        if let Some(name) = &self.name {
            builder.name(name);
        }
        if let Some(profile) = &self.profile {
            builder.profile(profile);
        }
        if let Some(directory) = &self.config_dir {
            builder.load_dir(directory);
        }
        for file in &self.files {
            builder.load_file(file);
        }
        for (key, value) in &self.values {
            builder.set(key, value);
        }
        builder
    }

    /// With the values of `--topic` and `--group`. The topic replaces all other subscriptions.
    pub fn consumer(
        &self,
        client_type: ClientType,
        topic: Option<&str>,
        group: Option<&str>,
    ) -> ConfigBuilder {
        let mut builder = self.builder(client_type);
        for (key, value) in [("topic", topic), ("group", group)] {
            if let Some(value) = value {
                builder.set(key, value);
            }
        }
        if topic.is_some() {
            builder.single_topic();
        }
        builder
    }
}

/// [`Args`], for a command that suits every kind of client.
#[derive(clap::Args)]
#[group(skip)]
pub struct AnyClient {
    /// The kind of client
    #[arg(long = "type", value_name = "TYPE",
        value_parser = one_of(&["producer", "simple-consumer", "push-consumer", "pull-consumer"]))]
    client_type: ClientType,
    #[command(flatten)]
    sources: Args,
}

impl AnyClient {
    pub fn builder(&self) -> ConfigBuilder {
        self.sources.builder(self.client_type)
    }
}

pub fn one_of(types: &'static [&'static str]) -> impl TypedValueParser<Value = ClientType> {
    PossibleValuesParser::new(types).try_map(|name| name.parse::<ClientType>())
}

/// Reads `KEY=VALUE`. Unlike clap's parsers it does not repeat a bad argument, which may be a secret.
#[derive(Clone)]
pub struct Pair;

impl TypedValueParser for Pair {
    type Value = (String, String);

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &std::ffi::OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let pair = text.to_str().and_then(|text| text.split_once('='));
        pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or_else(|| {
            let flag = flag.and_then(clap::Arg::get_long).unwrap_or_default();
            let problem = format!("--{flag} takes KEY=VALUE, in UTF-8");
            command.clone().error(clap::error::ErrorKind::InvalidValue, problem)
        })
    }
}
