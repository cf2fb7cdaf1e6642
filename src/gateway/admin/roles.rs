//! Who may do what on the admin port: the roles, and the file of named tokens that have them.

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;

use crate::error::{Error, ErrorKind, Result};
use crate::gateway::net::{Reloaded, Reloader, TokenDigest, file, random_hex};
use crate::wire::v1::admin_service_server::SERVICE_NAME;

const MAX_NAME_LENGTH: usize = 64;
/// The RPCs that change nothing. Any other needs an operator, so a new one is closed by default.
const READS: [&str; 15] = [
    "CountClients",
    "GetClient",
    "GetClientConfig",
    "GetFleet",
    "GetOverrideStatus",
    "GetStackTrace",
    "GetStatus",
    "GetTraffic",
    "GetTrafficHistory",
    "ListChanges",
    "ListClients",
    "ListDynamicKeys",
    "ListOverrides",
    "ListRefusals",
    "WatchClients",
];

/// Each may do all that the one before it may.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Role {
    /// Reads `/metrics`.
    Metrics,
    /// Sees clients and overrides.
    Viewer,
    /// Changes them.
    Operator,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        ["metrics", "viewer", "operator"][self as usize]
    }

    /// The least role that may call the RPC at `path`.
    pub(crate) fn needed_for(path: &str) -> Self {
        match path.strip_prefix('/').and_then(|path| path.split_once('/')) {
            Some((SERVICE_NAME, method)) if READS.contains(&method) => Self::Viewer,
            Some((service, _)) if service.starts_with("grpc.reflection.") => Self::Viewer,
            _ => Self::Operator,
        }
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut roles = [Self::Metrics, Self::Viewer, Self::Operator].into_iter();
        roles.find(|role| role.name() == text).ok_or("a role is metrics, viewer or operator")
    }
}

#[derive(Clone)]
pub(crate) struct NamedToken {
    pub(crate) name: String,
    pub(crate) role: Role,
    digest: TokenDigest,
}

impl NamedToken {
    /// The errors quote nothing, since the line may hold a token by mistake.
    fn parse(line: &str) -> Result<Self, &'static str> {
        let [name, role, digest] = Vec::from_iter(line.split_whitespace())[..] else {
            return Err("write NAME ROLE sha256:DIGEST, as `rmqctl token create` prints it");
        };
        let digest = digest.strip_prefix("sha256:").and_then(TokenDigest::from_hex);
        let digest = digest.ok_or("give the token's digest, as sha256: and 64 hex digits")?;
        if digest == TokenDigest::of(b"") {
            return Err("this is the digest of an empty token");
        }
        Ok(Self { name: check_name(name)?.to_owned(), role: role.parse()?, digest })
    }
}

fn check_name(name: &str) -> Result<&str, &'static str> {
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.@".contains(it));
    (is_plain && (1..=MAX_NAME_LENGTH).contains(&name.len()))
        .then_some(name)
        .ok_or("a name is 1 to 64 ASCII letters, digits, and - _ . @")
}

/// A name may have several tokens, as during a rotation.
pub(crate) struct NamedTokens(Vec<NamedToken>);

impl NamedTokens {
    /// Those in the file, and then whatever it comes to hold.
    pub(crate) fn watch(path: &Path, reloader: &Reloader) -> Result<Reloaded<Self>> {
        let own = path.to_owned();
        let load = move || file::read("named tokens", &own, Self::parse);
        Ok(reloader.watch("the named tokens", [path], load()?, load))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (mut tokens, mut digests) = (Vec::new(), BTreeSet::new());
        for (line, number) in text.lines().zip(1..) {
            let (line, _comment) = line.split_once('#').unwrap_or((line, ""));
            if line.trim().is_empty() {
                continue;
            }
            let token = NamedToken::parse(line).map_err(|why| format!("line {number}: {why}"))?;
            if !digests.insert(token.digest.to_hex()) {
                return Err(format!("line {number}: an earlier line has the same token"));
            }
            tokens.push(token);
        }
        Ok(Self(tokens))
    }

    /// It compares with each, so the time taken does not tell which one matched.
    pub(crate) fn find(&self, presented: TokenDigest) -> Option<&NamedToken> {
        self.0.iter().fold(None, |found, it| if it.digest == presented { Some(it) } else { found })
    }
}

/// A new token, and its line for the file of named tokens.
pub fn create_token(name: &str, role: Role) -> Result<(String, String)> {
    check_name(name).map_err(|rule| Error::new(ErrorKind::InvalidArgument, rule))?;
    let secret = random_hex::<32>()?;
    let digest = TokenDigest::of(secret.as_bytes()).to_hex();
    Ok((secret, format!("{name} {} sha256:{digest}", role.name())))
}
