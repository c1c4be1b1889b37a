//! Decides what a hunt tries next: a fresh draw, or a change to a case that failed or that reached an
//! engine which few cases do. Also which engines are not worth their cost on it.
//!
//! A seed must keep giving the same cases, so the order in which random numbers are taken matters
//! throughout this module, and no measured time may decide a case.

mod draw;
mod extras;
mod faults;
mod leads;
mod load;
mod mutate;
mod random;
mod repair;
mod slow;
#[cfg(test)]
mod tests;

use convprobe_model::case::{Case, Pass};
use convprobe_model::journal::{Draw, Origin};

use draw::random_case;
use load::CaseLoad;
use mutate::{MutationRange, mutated};
use random::chance;

pub use draw::is_giant;
pub use faults::KnownFaults;
pub use leads::Leads;
pub use load::{SMALL_DRAWS, is_small};
pub use slow::SlowEngines;

/// An engine's number, with the operation within which it has a meaning.
pub type EngineId = (Pass, i64);

/// How many of the draws follow a lead.
const GUIDED_PERCENT: u32 = 50;

/// Draws the cases of one hunt.
pub struct Hunter {
    seed: u64,
    /// The user's layers, if the hunt is to stay near them.
    given: Vec<Case>,
    pub leads: Leads,
}

impl Hunter {
    /// With any `given` layers, the hunt tries them and then only cases near them.
    pub fn new(seed: u64, given: Vec<Case>) -> Hunter {
        Hunter { seed, given, leads: Leads::default() }
    }

    /// A draw whose origin is not `Mutated` is fixed by the seed and the index alone.
    pub fn draw(&mut self, index: u64) -> Draw {
        if let Some(case) = self.given.get(index as usize) {
            return Draw { index, origin: Origin::Given, case: case.clone() };
        }

        let mut rng = random::generator(self.seed, index);
        // Choosing a lead has a generator of its own, so that what was learnt shifts no other number.
        let mut lead_rng = rng.fork();

        if !self.given.is_empty() {
            let layer = &self.given[(index % self.given.len() as u64) as usize];
            let mut case = mutated(&mut rng, layer, MutationRange::Realistic);
            case.id = format!("near {} {index}", layer.id);
            return Draw { index, origin: Origin::Drawn, case };
        }

        let is_guided = chance(&mut lead_rng, GUIDED_PERCENT);
        let parent = if is_guided { self.leads.follow(&mut lead_rng) } else { None };
        let (origin, mut case) = match parent {
            Some(parent) => {
                let range = MutationRange::Any(CaseLoad::limit_of_draw(&mut rng, index));
                (Origin::Mutated, mutated(&mut rng, &parent, range))
            }
            None => (Origin::Drawn, random_case(&mut rng, index)),
        };
        case.id = format!("hunt-{}-{index}", self.seed);
        Draw { index, origin, case }
    }

    /// How many times the draws have gone round the user's layers.
    pub fn round_of(&self, index: u64) -> u64 {
        index / self.given.len().max(1) as u64
    }
}
