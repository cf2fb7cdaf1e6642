//! Which faults strike and when, from a seed. Threads race, so a seed repeats the plan but not
//! every step of the run.

use std::hash::Hasher;
use std::time::Duration;

use siphasher::sip::SipHasher24;

use crate::scripted::Harm;

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Network(Harm),
    ForgetSettings,
    Restart,
    /// Only the scripted server can.
    #[allow(dead_code)]
    Throttle,
}

impl Fault {
    /// Whether every client must then make a new connection.
    pub fn severs(&self) -> bool {
        !matches!(
            self,
            Self::Network(Harm::Stall(_) | Harm::Delay(_)) | Self::ForgetSettings | Self::Throttle
        )
    }
}

/// Some messages, and a fault that strikes while they are under way.
pub struct Round {
    pub messages: usize,
    pub fault: Fault,
    /// How many of them have their result by then.
    pub after_results: usize,
}

pub struct Plan {
    pub seed: u64,
    pub rounds: Vec<Round>,
}

/// A number that depends only on these.
pub fn draw(seed: u64, purpose: &str, index: usize) -> usize {
    let mut hasher = SipHasher24::new_with_keys(seed, index as u64);
    hasher.write(purpose.as_bytes());
    hasher.finish() as usize
}

fn number(variable: &str, default: usize) -> usize {
    let Ok(text) = std::env::var(variable) else { return default };
    text.parse().unwrap_or_else(|cause| panic!("{variable}={text}: {cause}"))
}

impl Plan {
    /// Each kind of fault comes once, in a drawn order, before any comes again.
    pub fn from_environment(more: &[Fault]) -> Self {
        let harms = [
            Harm::Reset,
            Harm::CutReply,
            Harm::Stall(Duration::from_millis(1500)),
            Harm::Freeze,
            Harm::LoseReplies,
            Harm::HalfCloseClient,
            Harm::HalfCloseServer,
            Harm::Delay(Duration::from_millis(300)),
            Harm::GoAway,
        ];
        let mut kinds = Vec::from(harms.map(Fault::Network));
        kinds.extend([Fault::ForgetSettings, Fault::Restart].into_iter().chain(more.to_vec()));
        let seed = number("FAULTS_SEED", 1) as u64;
        let count = number("FAULTS_COUNT", kinds.len()).max(1);
        let messages = number("FAULTS_MESSAGES", 3000).div_ceil(count).max(1);
        let mut deck = Vec::new();
        let round = |index| {
            if deck.is_empty() {
                deck.clone_from(&kinds);
            }
            let fault = deck.swap_remove(draw(seed, "fault", index) % deck.len());
            Round { messages, fault, after_results: draw(seed, "moment", index) % messages }
        };
        Self { seed, rounds: (0..count).map(round).collect() }
    }
}
