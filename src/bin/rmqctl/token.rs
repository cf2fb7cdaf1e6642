//! `rmqctl token`: making a named token for the admin port.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use rmqcore::gateway::cli::{Role, create_token};
use serde_json::json;

use crate::output::{Failure, Output, Result};
use crate::platform::for_owner_only;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a new token to a file, and print its line for the gateway's --named-tokens-file
    Create {
        /// Who or what will use it, as the audit log is to name them
        name: String,
        /// metrics (reads /metrics), viewer (sees everything) or operator (changes it too)
        #[arg(long)]
        role: Role,
        /// The new file for the token, which only you can read
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

pub fn run(Command::Create { name, role, out }: Command, output: Output) -> Result {
    let (secret, line) = create_token(&name, role)?;
    let file = for_owner_only(OpenOptions::new().write(true).create_new(true)).open(&out);
    file.and_then(|mut file| writeln!(file, "{secret}"))
        .map_err(|cause| Failure::Failed(format!("cannot create {}: {cause}", out.display())))?;
    if output.json { output.json_line(&json!({"line": line})) } else { output.line(&line) }
}
