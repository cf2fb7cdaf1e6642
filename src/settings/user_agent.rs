//! Which SDK is calling.

use std::env::consts;
use std::str::FromStr;

use crate::error::{Error, ErrorKind, Result, printable};
use crate::sys;
use crate::wire::v2;

const MAX_VERSION_LENGTH: usize = 64;

/// The language of an SDK. RocketMQ has no name for C, so C programs report [`Language::Cpp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Language {
    Cpp,
    CSharp,
    Go,
    Java,
    NodeJs,
    Php,
    Python,
    Ruby,
    Rust,
    Other,
}

/// Our name, the proxy's header value, and the protocol's enum. The proxy kills Telemetry on a
/// header value that it does not know, and its names are not the enum's.
const LANGUAGES: [(Language, &str, &str, v2::Language); 10] = [
    (Language::Cpp, "cpp", "CPP", v2::Language::Cpp),
    (Language::CSharp, "csharp", "DOTNET", v2::Language::DotNet),
    (Language::Go, "go", "GO", v2::Language::Golang),
    (Language::Java, "java", "JAVA", v2::Language::Java),
    (Language::NodeJs, "nodejs", "NODE_JS", v2::Language::NodeJs),
    (Language::Php, "php", "PHP", v2::Language::Php),
    (Language::Python, "python", "PYTHON", v2::Language::Python),
    (Language::Ruby, "ruby", "RUBY", v2::Language::Ruby),
    (Language::Rust, "rust", "RUST", v2::Language::Rust),
    (Language::Other, "other", "OTHER", v2::Language::Unspecified),
];

impl FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        LANGUAGES.iter().find(|row| row.1 == name).map(|row| row.0).ok_or_else(|| {
            let known = LANGUAGES.map(|row| row.1).join(", ");
            let message = format!("unknown language \"{}\"; use one of {known}", printable(name));
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }
}

/// The language and version that a client reports. The default is this crate's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserAgent {
    language: Language,
    version: String,
}

impl UserAgent {
    /// The version travels in a header, so it is 1 to 64 visible ASCII characters.
    pub fn new(language: Language, version: &str) -> Result<Self> {
        if !(1..=MAX_VERSION_LENGTH).contains(&version.len())
            || !version.bytes().all(|b| b.is_ascii_graphic())
        {
            let message =
                format!("an SDK's version is 1 to {MAX_VERSION_LENGTH} visible ASCII characters");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(Self { language, version: version.to_owned() })
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    pub(crate) fn language_header(&self) -> &'static str {
        LANGUAGES[self.language as usize].2
    }

    pub(crate) fn to_wire(&self) -> v2::Ua {
        v2::Ua {
            language: LANGUAGES[self.language as usize].3.into(),
            version: self.version.clone(),
            platform: format!("{} {} rmqcore/{}", consts::OS, consts::ARCH, crate::VERSION),
            hostname: sys::host_name(),
        }
    }
}

impl Default for UserAgent {
    fn default() -> Self {
        Self { language: Language::Rust, version: crate::VERSION.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_language_indexes_its_own_row() {
        for (index, row) in super::LANGUAGES.iter().enumerate() {
            assert_eq!(row.0 as usize, index);
        }
    }
}
