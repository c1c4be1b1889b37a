//! What a hunt learns about engines from their attempts, and which of them it leaves out of a case.

use std::time::Duration;

use convprobe_model::attempt::{Attempt, Outcome, PytorchUse, Step};
use convprobe_model::case::Case;
use convprobe_model::engine::Tag;
use convprobe_model::journal::{Coverage, Draw, Finding, Origin};

use crate::search::hunt::{EngineId, KnownFaults, SlowEngines};

/// One draw in this many runs the engines that are expected to fault, since that is only a guess.
const DRAWS_PER_REVISIT: u64 = 29;

/// What engines have cost so far, in workers and in time.
#[derive(Default)]
pub struct EngineCosts {
    faults: KnownFaults,
    slow: SlowEngines,
}

/// The engines that are not worth their cost on one case.
#[derive(Default)]
pub struct LeftOut {
    pub always: Vec<EngineId>,
    /// Their fault is worth meeting again if PyTorch would meet it by default.
    pub unless_chosen: Vec<EngineId>,
}

impl EngineCosts {
    /// `timeout` is the least that an attempt took which outlasted it.
    pub fn learn(&mut self, case: &Case, attempts: &[Attempt], timeout: Duration) {
        let mut times = Vec::new();
        for attempt in attempts.iter().filter(|attempt| has_executed(attempt) && !is_fused(case, attempt)) {
            let Some(engine) = engine_of(case, attempt) else { continue };

            if costs_a_worker(attempt) {
                self.faults.add(engine, case);
            }
            if let Some(ms) = attempt.time_ms {
                times.push((engine, ms));
            } else if attempt.outcome == Outcome::Timeout && attempt.step == Some(Step::Execute) {
                times.push((engine, timeout.as_secs_f64() * 1e3));
            }
        }
        self.slow.learn(case, &times);
    }

    /// Nothing is left out of the user's own cases. `coverage` is told what is left out of the others.
    pub fn left_out_of(&self, draw: &Draw, findings: &[&Finding], coverage: &mut Coverage) -> LeftOut {
        if draw.origin == Origin::Given || draw.case.runs_fused() {
            return LeftOut::default();
        }

        let slow = self.slow.expected_on(&draw.case);
        let is_revisit = draw.index.is_multiple_of(DRAWS_PER_REVISIT);
        let faulty = if is_revisit { Vec::new() } else { self.faults.expected_on(&draw.case) };

        for (engines, noted) in [(&slow, &mut coverage.too_slow), (&faulty, &mut coverage.too_faulty)] {
            for &(operation, index) in engines {
                noted.entry(operation).or_default().insert(index);
            }
        }

        let (unless_chosen, always): (Vec<_>, Vec<_>) =
            faulty.into_iter().partition(|&engine| may_rank_higher(engine, findings));
        LeftOut { always: [slow, always].concat(), unless_chosen }
    }
}

pub fn engine_of(case: &Case, attempt: &Attempt) -> Option<EngineId> {
    Some((case.operation(attempt.pass), attempt.tag()?.index))
}

/// Whether an attempt got as far as running its plan.
pub fn has_executed(attempt: &Attempt) -> bool {
    attempt.outcome >= Outcome::Ok && matches!(attempt.step, None | Some(Step::Execute | Step::Check))
}

/// A fused graph's engines have the numbers of others, so nothing is learnt from them by number.
pub fn is_fused(case: &Case, attempt: &Attempt) -> bool {
    case.epilogue(attempt.pass).is_fused()
}

pub fn costs_a_worker(attempt: &Attempt) -> bool {
    has_executed(attempt) && matches!(attempt.outcome, Outcome::Fault | Outcome::Error | Outcome::Timeout)
}

/// Whether the engine's fault is a finding, but none that PyTorch was seen to meet by default.
/// PyTorch passes over a plan that answers with an error, so only a fault can become one.
fn may_rank_higher((operation, index): EngineId, findings: &[&Finding]) -> bool {
    let faults = findings.iter().filter(|finding| {
        let tag = finding.engine.as_deref().and_then(|tag| tag.parse::<Tag>().ok());
        finding.outcome == Outcome::Fault
            && finding.case.operation(finding.pass) == operation
            && tag.is_some_and(|tag| tag.index == index)
    });
    faults.map(|finding| finding.worst_pytorch_use()).min().is_some_and(|worst| worst != PytorchUse::Default)
}
