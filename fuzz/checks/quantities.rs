//! Any text as a duration, a size and a count, against plain arithmetic.

use rmqcore::{ClientType, Config};

use super::support::assert_fit_to_print;

const MS: u128 = 1_000_000;
const HOUR: u128 = 3_600_000 * MS;

type Units = &'static [(&'static str, u128)];
const TIME: Units =
    &[("ns", 1), ("us", 1000), ("ms", MS), ("s", 1000 * MS), ("m", 60_000 * MS), ("h", HOUR)];
const BYTES: Units = &[("", 1), ("KB", 1 << 10), ("MB", 1 << 20), ("GB", 1 << 30)];

/// With the ranges that the manual gives.
const OPTIONS: [(&str, Units, u128, u128); 5] = [
    ("request-timeout", TIME, MS, HOUR),
    ("invisible-duration", TIME, 10 * MS, 12 * HOUR),
    ("control.startup-wait", TIME, 0, HOUR),
    ("max-inflated-size", BYTES, 1, 2 << 30),
    ("consumption-thread-count", &[("", 1)], 1, 10_000),
];

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for (key, units, min, max) in OPTIONS {
        let shown = read(key, &text);
        let amount = shown.as_ref().map(|shown| measure(shown, units).expect("a canonical form"));
        if let Some(meant) = measure(&text, units) {
            assert_eq!(amount, Some(meant).filter(|n| (min..=max).contains(n)), "{key}");
        }
        if let (Some(shown), Some(amount)) = (shown, amount) {
            assert!((min..=max).contains(&amount), "{key}={shown}");
            assert_eq!(read(key, &shown), Some(shown), "{key}");
        }
    }
}

fn read(key: &str, text: &str) -> Option<String> {
    let mut builder = Config::builder(ClientType::SimpleConsumer);
    match builder.set("endpoints", "127.0.0.1:1").set("group", "g").set(key, text).build() {
        Ok(config) => Some(config.get(key).unwrap().unwrap().value().to_owned()),
        Err(error) => {
            assert!(error.message().starts_with(key), "{error}");
            assert_fit_to_print(error.message());
            None
        }
    }
}

/// `None` unless the text is a number without leading zeros, and one of the units.
fn measure(text: &str, units: Units) -> Option<u128> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let number = digits.parse::<u128>().ok().filter(|number| number.to_string() == digits)?;
    Some(number.saturating_mul(units.iter().find(|(name, _)| *name == unit)?.1))
}
