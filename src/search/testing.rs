//! A probe with invented results, for the searches' tests.

use anyhow::Result;
use convprobe_model::attempt::{Outcome, OutcomeKey, Step};
use convprobe_model::case::Pass;

use super::probe::{Place, Probe, Sample, Signature, is_predictable};

pub fn ok() -> OutcomeKey {
    OutcomeKey::plain(Outcome::Ok)
}

pub fn failure(outcome: Outcome) -> OutcomeKey {
    OutcomeKey { outcome, status: None, pass: Some(Pass::Fwd), step: Some(Step::Execute) }
}

pub fn wrong_if(is_wrong: bool) -> OutcomeKey {
    if is_wrong { failure(Outcome::Wrong) } else { ok() }
}

/// How a real card fills up: from each of `edges` on, an earlier step is the one that fails.
pub fn out_of_memory_from(x: u64, edges: [u64; 3]) -> OutcomeKey {
    let (outcome, pass, step) = match edges.iter().filter(|&&edge| x >= edge).count() {
        0 => return ok(),
        1 => (Outcome::Oom, Pass::Wgrad, Step::WeightGradient),
        2 => (Outcome::Error, Pass::Dgrad, Step::Handle),
        _ => (Outcome::Oom, Pass::Dgrad, Step::InputGradient),
    };
    OutcomeKey { outcome, status: Some("a status".into()), pass: Some(pass), step: Some(step) }
}

/// Answers from a function, with the imperfections of a real device, and records what was run.
pub struct FakeProbe {
    pub truth: Box<dyn Fn(Place) -> OutcomeKey>,
    /// How far off predictions are, or `None` if there are none.
    pub bias: Option<i64>,
    /// How many places earlier a reused worker runs out.
    pub leftover: u64,
    /// These fail on every other run, starting with the first.
    pub flaky: Vec<u64>,
    pub landmarks: Vec<u64>,
    pub engine_changes_at: u64,
    pub engine_changes_back_at: u64,
    pub lacks_workspace_from: u64,
    pub slow_from: u64,
    pub runs: Vec<Place>,
    pub fresh_runs: usize,
}

impl FakeProbe {
    pub fn new(truth: impl Fn(Place) -> OutcomeKey + 'static) -> FakeProbe {
        FakeProbe {
            truth: Box::new(truth),
            bias: None,
            leftover: 0,
            flaky: Vec::new(),
            landmarks: Vec::new(),
            engine_changes_at: u64::MAX,
            engine_changes_back_at: u64::MAX,
            lacks_workspace_from: u64::MAX,
            slow_from: u64::MAX,
            runs: Vec::new(),
            fresh_runs: 0,
        }
    }

    pub fn predicting(self, bias: i64) -> FakeProbe {
        FakeProbe { bias: Some(bias), ..self }
    }

    fn signature(&self, x: u64, key: OutcomeKey) -> Signature {
        let mut signature = Signature::plain(key);
        signature.squeezed = x >= self.lacks_workspace_from;
        if signature.is_ok() {
            let has_changed = (self.engine_changes_at..self.engine_changes_back_at).contains(&x);
            let engine = if has_changed { "eng1" } else { "eng0" };
            signature.engines.insert(Pass::Fwd, engine.into());
        }
        signature
    }
}

impl Probe for FakeProbe {
    fn run(&mut self, [x, y]: Place, fresh: bool) -> Result<Sample> {
        let earlier_runs = self.runs.iter().filter(|&&place| place == [x, y]).count();
        self.runs.push([x, y]);
        self.fresh_runs += usize::from(fresh);

        let key = if self.flaky.contains(&x) && earlier_runs % 2 == 0 {
            failure(Outcome::Fault)
        } else if fresh {
            (self.truth)([x, y])
        } else {
            (self.truth)([x + self.leftover, y])
        };
        let time_ms = if x >= self.slow_from { 9.0 } else { 1.0 };
        Ok(Sample { signature: self.signature(x, key), fresh, time_ms: Some(time_ms) })
    }

    fn predict(&mut self, [x, y]: Place) -> Result<Option<Signature>> {
        let Some(bias) = self.bias else { return Ok(None) };

        let truth = (self.truth)([x.saturating_add_signed(bias), y]);
        let key = if is_predictable(&truth) { OutcomeKey { status: None, ..truth } } else { ok() };
        Ok(Some(self.signature(x, key)))
    }

    fn landmarks(&self, _row: u64) -> Vec<u64> {
        self.landmarks.clone()
    }
}
