//! Holds a remedy to one standard: every pass of every case runs with it, and has its values checked.
//!
//! Getting past the failure is not enough. The passes behind a crash have never run, and may be wrong.

use std::iter;

use anyhow::Result;
use convprobe_model::case::Case;
use convprobe_model::case::axis::Limits;
use convprobe_model::engine::Engines;
use convprobe_model::journal::{PointWithTrials, Trial};
use convprobe_worker::protocol::Job;

use super::runs::{Proof, Runs, Tried};
use crate::runner::{Isolation, Runner};

/// Fills in the proof of each remedy that got past the failure. `others` are the remaining cases.
pub fn prove(runs: &mut Runs, others: &[(&Runs, Limits)], runner: &mut Runner) -> Result<()> {
    for tried in runs.tried.iter_mut().filter(|tried| tried.ran.works()) {
        let whole = whole_layer_with(tried, &runs.case, &runs.as_given, runner)?;

        // A full card slows everything, which is not the remedy's cost.
        if tried.ran.trials.iter().any(|trial| trial.limits.fill_the_card()) {
            tried.time_ms = whole.point.time_ms;
        }
        tried.proof = proof_of(tried, &whole, &runs.case, others, runner)?;
    }
    Ok(())
}

/// A run of every pass with the remedy, as PyTorch would make it. A checked one is not made again.
fn whole_layer_with(
    tried: &Tried,
    original: &Case,
    as_given: &[PointWithTrials],
    runner: &mut Runner,
) -> Result<PointWithTrials> {
    let layer = Case { passes: original.passes.clone(), ..tried.remedy.case.clone() };
    let is_of_the_layer = |trial: &Trial| {
        trial.is_as_torch() && trial.api == tried.ran.api() && trial.case.content() == layer.content()
    };

    // A remedy that only frees memory leaves the layer as it was given. An errata file does not.
    let as_given = as_given.iter().filter(|_| tried.file.is_none());
    let mut earlier = iter::once(&tried.ran).chain(as_given);
    match earlier.find(|ran| ran.point.checked && ran.trials.iter().all(is_of_the_layer)) {
        Some(ran) => Ok(ran.clone()),
        None => run_with(tried, layer, Limits::default(), runner),
    }
}

fn proof_of(
    tried: &Tried,
    whole: &PointWithTrials,
    original: &Case,
    others: &[(&Runs, Limits)],
    runner: &mut Runner,
) -> Result<Proof> {
    if !whole.works() {
        return Ok(Proof::FailsInAnotherWay);
    }

    let mut is_checked = whole.point.checked;
    for &(other, limits) in others {
        let changed = tried.remedy.applied_to(&other.case, original);
        let is_as_given = tried.file.is_none() && changed.content() == other.case.content();
        if is_as_given && other.failure().is_some() {
            return Ok(Proof::LeavesFailing(other.case.id.clone()));
        }
        if is_as_given && other.is_checked() {
            continue;
        }

        let mut ran = run_with(tried, changed.clone(), limits, runner)?;
        // Values are checked only on a card with room.
        if ran.works() && limits.fill_the_card() {
            ran = run_with(tried, changed, Limits::default(), runner)?;
        }
        if !ran.works() {
            return Ok(Proof::LeavesFailing(other.case.id.clone()));
        }
        is_checked &= ran.point.checked;
    }
    Ok(if is_checked { Proof::Holds } else { Proof::Unchecked })
}

fn run_with(tried: &Tried, case: Case, limits: Limits, runner: &mut Runner) -> Result<PointWithTrials> {
    let errata = tried.file.clone().map(|file| (file, tried.errata.clone()));
    let job = Job { api: tried.ran.api(), errata, measure: true, ..runner.job(case, limits) };
    let job = job.with_engines(Engines::Torch);

    runner.expect_runs(1)?;
    runner.run(&job, Isolation::under(limits))
}
