//! A shared secret that callers present in a header.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use http::HeaderValue;
use ring::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};

use super::file;
use crate::error::{Error, ErrorKind, Result};

const MAX_TOKEN_LENGTH: usize = 1024;

/// A secret that guards one of a gateway's ports. It is never printed.
#[derive(Clone)]
pub struct Token(SecretString);

impl Token {
    /// Reads a file that holds the token alone.
    pub fn from_file(path: &Path) -> Result<Self> {
        file::read("token", path, str::parse::<Self>)
    }

    /// One that nobody can guess, unless the system has no randomness to give.
    pub(super) fn random() -> Option<Self> {
        let mut bytes = [0; 16];
        getrandom::getrandom(&mut bytes).ok()?;
        Some(Self(hex::encode(bytes).into()))
    }

    /// Compares digests, so that the time taken tells nothing about the token.
    pub(super) fn accepts(&self, presented: Option<&[u8]>) -> bool {
        let expected = digest(&SHA256, self.0.expose_secret().as_bytes());
        presented.is_some_and(|presented| digest(&SHA256, presented).as_ref() == expected.as_ref())
    }

    /// The value of an `authorization` header.
    pub(super) fn bearer(&self) -> Option<HeaderValue> {
        self.header("Bearer ")
    }

    pub(super) fn header(&self, prefix: &str) -> Option<HeaderValue> {
        let mut value = HeaderValue::try_from([prefix, self.0.expose_secret()].concat()).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

impl FromStr for Token {
    type Err = Error;

    /// Ignores white space around the token, such as the newline that ends a file.
    fn from_str(text: &str) -> Result<Self> {
        let token = text.trim();
        if (1..=MAX_TOKEN_LENGTH).contains(&token.len())
            && token.bytes().all(|b| b.is_ascii_graphic())
        {
            return Ok(Self(token.into()));
        }
        let rule = format!("a token is one word of 1 to {MAX_TOKEN_LENGTH} ASCII characters");
        Err(Error::new(ErrorKind::Config, rule))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
