//! A shared secret that callers present in a header.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use http::HeaderValue;
use ring::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::file::{self, Reloaded, Reloader};
use crate::error::{Error, ErrorKind, Result};

const MAX_TOKEN_LENGTH: usize = 1024;
/// Beyond loopback, where a shorter one could be guessed.
const MIN_EXPOSED_LENGTH: usize = 16;

/// A secret that guards one of a gateway's ports. It is never printed.
#[derive(Clone)]
pub struct Token {
    secret: SecretString,
    /// Accepted too but never presented, so that a rotation locks nobody out.
    second: Option<SecretString>,
    file: Option<Arc<Path>>,
}

impl Token {
    /// Reads a file that holds the token alone, or during a rotation a second one on the next line.
    /// A gateway reads it again when it changes.
    pub fn from_file(path: &Path) -> Result<Self> {
        Ok(Self { file: Some(path.into()), ..file::read("token", path, str::parse::<Self>)? })
    }

    /// One that nobody can guess, unless the system has no randomness to give.
    pub(crate) fn random() -> Option<Self> {
        random_hex::<16>().ok()?.parse().ok()
    }

    /// This token, and then whatever its file comes to hold.
    pub(crate) fn watch(
        &self,
        name: &'static str,
        is_exposed: bool,
        reloader: &Reloader,
    ) -> Result<Reloaded<Self>> {
        let check = move |token: Self| {
            if is_exposed && token.secrets().any(|secret| secret.len() < MIN_EXPOSED_LENGTH) {
                let rule = format!(
                    "beyond loopback, {name} needs at least {MIN_EXPOSED_LENGTH} characters; make \
                     one with `openssl rand -hex 32`"
                );
                return Err(Error::new(ErrorKind::Config, rule));
            }
            Ok(token)
        };
        let own = self.clone();
        let load = move || check(own.file.as_deref().map_or(Ok(own.clone()), Self::from_file)?);
        Ok(reloader.watch(name, self.file.as_deref(), check(self.clone())?, load))
    }

    pub(crate) fn accepts(&self, presented: Option<&[u8]>) -> bool {
        presented.is_some_and(|token| self.has_digest(TokenDigest::of(token)))
    }

    pub(crate) fn has_digest(&self, presented: TokenDigest) -> bool {
        self.secrets().any(|secret| TokenDigest::of(secret.as_bytes()) == presented)
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        [&self.secret].into_iter().chain(&self.second).map(ExposeSecret::expose_secret)
    }

    /// A header value of `prefix` and the token, marked as sensitive.
    pub(crate) fn header(&self, prefix: &str) -> Option<HeaderValue> {
        let mut value =
            HeaderValue::try_from([prefix, self.secret.expose_secret()].concat()).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

impl FromStr for Token {
    type Err = Error;

    /// Ignores white space around the token, such as the newline that ends a file.
    fn from_str(text: &str) -> Result<Self> {
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        let is_token = |line: &&str| {
            line.len() <= MAX_TOKEN_LENGTH && line.bytes().all(|byte| byte.is_ascii_graphic())
        };
        if lines.len() > 1 && lines.iter().any(|line| line.starts_with('#')) {
            let rule = "a token file has no comments; delete the line that starts with #";
            return Err(Error::new(ErrorKind::Config, rule));
        }
        if (1..=2).contains(&lines.len()) && lines.iter().all(is_token) {
            let second = lines.get(1).map(|&second| second.into());
            return Ok(Self { secret: lines[0].into(), second, file: None });
        }
        let rule = format!(
            "a token is one word of 1 to {MAX_TOKEN_LENGTH} ASCII characters; a second may follow \
             on the next line"
        );
        Err(Error::new(ErrorKind::Config, rule))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// That many bytes from the system's randomness, for a secret.
pub(crate) fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::getrandom(&mut bytes)
        .map_err(|cause| Error::new(ErrorKind::Internal, format!("no random bytes: {cause}")))?;
    Ok(hex::encode(bytes))
}

/// A token's SHA-256. Two are compared in constant time.
#[derive(Clone, Copy)]
pub(crate) struct TokenDigest([u8; 32]);

impl TokenDigest {
    pub(crate) fn of(token: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, token).as_ref());
        Self(bytes)
    }

    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    pub(crate) fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

impl PartialEq for TokenDigest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}
