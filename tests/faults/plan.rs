//! The phases, their faults and each message's handling, from a seed. Threads race, so a seed
//! repeats the plan but not every step of the run.

use std::hash::Hasher;
use std::time::Duration;

use siphasher::sip::SipHasher24;

use crate::harness::Harm;
use crate::ledger::{Conditions, Flow};

/// Consumers in each group.
pub const CONSUMERS: usize = 2;
/// Messages are sent in turns of these. A FIFO message waits for the one before, so they are fewer.
const TURN: [Flow; 8] = {
    use Flow::{FifoPush, FifoSimple, Push, Simple};
    [Simple, Push, FifoSimple, Simple, Push, FifoPush, Simple, Push]
};

#[derive(Clone, Debug, PartialEq)]
pub enum Disturbance<F> {
    /// Of this consumer of each group, in good order.
    Restart(usize),
    Network(Harm),
    ForgetSettings,
    Server(F),
}

/// What the application does with a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handling {
    pub takes: Duration,
    /// How many times it fails before it succeeds.
    pub failures: usize,
}

pub type Messages = Vec<(Flow, Handling)>;

/// A disturbance, with the messages that are sent before it, during it and after it.
pub struct Round<F> {
    pub disturbance: Disturbance<F>,
    pub messages: [Messages; 3],
}

pub enum Phase<F> {
    Quiet(Messages),
    Disturbed(Conditions, Vec<Round<F>>),
}

/// What suits a server.
pub struct Workload {
    pub slowest_handler: Duration,
    /// Whether some messages always fail, which takes a server with dead-letter queues.
    pub poison: bool,
}

pub struct Plan<F> {
    pub seed: u64,
    pub phases: Vec<Phase<F>>,
}

fn number(variable: &str, default: usize) -> usize {
    let Ok(text) = std::env::var(variable) else { return default };
    text.parse().unwrap_or_else(|cause| panic!("{variable}={text}: {cause}"))
}

impl<F: Clone> Plan<F> {
    /// Each kind of fault comes once, in a drawn order, before any comes again. The last phase is
    /// quiet, to show that faults leave nothing behind that costs attempts.
    pub fn from_environment(server_faults: &[F], workload: Workload) -> Self {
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
        let mut kinds = Vec::from(harms.map(Disturbance::Network));
        kinds.push(Disturbance::ForgetSettings);
        kinds.extend(server_faults.iter().cloned().map(Disturbance::Server));

        let seed = number("FAULTS_SEED", 1) as u64;
        let mut dice = Dice { seed, rolls: 0, workload };
        let mut deck = Vec::new();
        let faults = Vec::from_iter((0..number("FAULTS_COUNT", kinds.len()).max(1)).map(|_| {
            if deck.is_empty() {
                deck.clone_from(&kinds);
            }
            deck.swap_remove(dice.below(deck.len()))
        }));
        let restarts = (0..2 * CONSUMERS).map(|n| Disturbance::Restart(n % CONSUMERS)).collect();

        let total = number("FAULTS_MESSAGES", 4000);
        let turns = |percent: usize| (total * percent).div_ceil(100 * TURN.len()).max(1);
        let phases = vec![
            Phase::Quiet(dice.messages(turns(35))),
            Phase::Disturbed(Conditions::Restarts, dice.rounds(restarts, turns(15))),
            Phase::Disturbed(Conditions::Faults, dice.rounds(faults, turns(25))),
            Phase::Quiet(dice.messages(turns(25))),
        ];
        Self { seed, phases }
    }
}

/// One turn of messages that succeed at once.
pub fn plain_turn() -> Messages {
    TURN.map(|flow| (flow, Handling::default())).into()
}

struct Dice {
    seed: u64,
    rolls: u64,
    workload: Workload,
}

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.rolls += 1;
        SipHasher24::new_with_keys(self.seed, self.rolls).finish() as usize % limit
    }

    fn rounds<F>(&mut self, disturbances: Vec<Disturbance<F>>, turns: usize) -> Vec<Round<F>> {
        let turns_in_part = turns.div_ceil(3 * disturbances.len());
        let messages = self.messages(turns_in_part * 3 * disturbances.len());
        let mut parts = messages.chunks(turns_in_part * TURN.len());
        let round = |disturbance| Round {
            disturbance,
            messages: [(); 3].map(|()| parts.next().unwrap().to_vec()),
        };
        disturbances.into_iter().map(round).collect()
    }

    /// Each flow gets every kind of handling, however few its messages. Rare kinds are evenly
    /// spaced, so that no batch holds two of the slowest and outlasts its invisible duration.
    fn messages(&mut self, turns: usize) -> Messages {
        let takes = |takes| Handling { takes, failures: 0 };
        let fails = |failures| Handling { takes: Duration::ZERO, failures };
        let slowest = self.workload.slowest_handler;
        let mut one_in = vec![
            (4, takes(Duration::from_millis(2))),
            (200, takes(slowest / 100)),
            (2000, takes(slowest / 10)),
            (700, fails(1)),
            (6000, takes(slowest)),
        ];
        one_in.extend(self.workload.poison.then_some((2000, fails(usize::MAX))));

        let mut messages = plain_turn().repeat(turns);
        for flow in Flow::ALL {
            let mut own = Vec::from_iter(messages.iter_mut().filter(|(of, _)| *of == flow));
            for (period, handling) in &one_in {
                let first = self.below(own.len().min(*period));
                for (_, planned) in own.iter_mut().skip(first).step_by(*period) {
                    planned.takes = planned.takes.max(handling.takes);
                    planned.failures = planned.failures.max(handling.failures);
                }
            }
        }
        messages
    }
}
