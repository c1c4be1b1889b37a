//! Which engines a job runs, and which plans are worth building before their turn.

use std::collections::HashSet;

use convprobe_device::{Device, Failure};
use convprobe_model::attempt::Outcome;
use convprobe_model::case::{Case, Conv};
use convprobe_model::engine::{Api, Engines, Heuristic, Offer, Tag, algorithms};
use convprobe_model::torch::{dispatch, legacy};

use crate::context::JobContext;
use crate::protocol::{Compiled, Job};

/// PyTorch does not wait for its kernels, so a plan that faults is one that it keeps.
pub fn pytorch_keeps(outcome: Outcome) -> bool {
    matches!(outcome, Outcome::Ok | Outcome::Wrong | Outcome::Fault)
}

pub fn is_excluded(job: &Job, conv: &Conv, offer: &Offer) -> bool {
    job.excluded.contains(&(conv.operation, offer.tag.index))
}

/// Whether an earlier worker has dealt with it.
pub fn is_done(job: &Job, offer: &Offer) -> bool {
    job.done.contains(&offer.tag.to_string())
}

/// Every distinct offer of the lists that PyTorch asks for, in its order.
pub fn listed(context: &mut JobContext, case: &Case, conv: &Conv) -> Result<Vec<Offer>, Failure> {
    let mut offers = match context.job.api {
        Api::Graph => listed_by_graph_api(context, case, conv)?,
        Api::Legacy => listed_by_legacy_api(context.device, case, conv)?,
    };

    let mut seen = HashSet::new();
    offers.retain(|offer| seen.insert(offer.tag.clone()));
    Ok(offers)
}

fn listed_by_graph_api(context: &mut JobContext, case: &Case, conv: &Conv) -> Result<Vec<Offer>, Failure> {
    let mut offers = Vec::new();
    for heuristic in context.policy.heuristics(case) {
        offers.extend(context.device.offers(conv, heuristic)?);
    }

    // A job that goes beyond PyTorch's choice gets this list even where PyTorch asks for another.
    if context.job.engines != Engines::Torch {
        offers.extend(context.device.offers(conv, Heuristic::Instant)?);
    }
    Ok(offers)
}

fn listed_by_legacy_api(device: &mut dyn Device, case: &Case, conv: &Conv) -> Result<Vec<Offer>, Failure> {
    let math = legacy::math_type(case);

    let mut offers = Vec::new();
    if case.deterministic {
        offers.push(algorithms::offer(conv.operation, legacy::DEFAULT_ALGORITHM, math));
    }
    offers.extend(device.offers(conv, Heuristic::Legacy { math })?);
    offers.extend(algorithms::every_offer(conv));
    Ok(offers)
}

/// Those of the listed offers that the job asks for. A pinned engine need not be listed.
pub fn selected(context: &mut JobContext, case: &Case, conv: &Conv) -> Result<Vec<Offer>, Failure> {
    let job = context.job;

    let mut offers = listed(context, case, conv)?;
    offers.retain(|offer| match &job.engines {
        Engines::Torch => context.policy.accepts(case, conv, offer),
        Engines::All | Engines::Exhaustive => true,
        Engines::Pinned(tag) => tag.selects(&offer.tag),
    });

    if let Engines::Pinned(tag) = &job.engines
        && offers.is_empty()
    {
        offers.push(unlisted(context.device, conv, tag)?);
    }

    offers.retain(|offer| !is_excluded(job, conv, offer));
    Ok(offers)
}

/// A configuration that no list offers, with its engine's notes.
fn unlisted(device: &mut dyn Device, conv: &Conv, tag: &Tag) -> Result<Offer, Failure> {
    if tag.api == Api::Legacy {
        return Ok(algorithms::offer(conv.operation, tag.index, tag.math().unwrap_or(0)));
    }

    let engines = device.engines(conv)?;
    match engines.into_iter().find(|engine| engine.offer.tag.selects(tag)) {
        Some(engine) => Ok(Offer { tag: tag.clone(), ..engine.offer }),
        None => Ok(Offer::plain(tag.clone())),
    }
}

/// Starts building the plans that this job and the next ones will need, and drops those of other cases.
pub fn build_ahead(context: &mut JobContext) {
    let job = context.job;
    if !context.may_build_ahead || job.api == Api::Legacy {
        return;
    }

    let current = as_it_will_run(job, &job.case);
    let upcoming: Vec<Case> = job.upcoming.iter().map(|case| as_it_will_run(job, case)).collect();

    let expected_cases = [&current].into_iter().chain(&upcoming).chain(&job.prefetch);
    let expected: Vec<Conv> = expected_cases.flat_map(convs_of).collect();
    context.device.forget_all_but(&expected);

    for conv in job.prefetch.iter().flat_map(convs_of) {
        context.device.prefetch(&conv);
    }

    if job.compiled != Compiled::LeftOut {
        start_compiling(context, &current, |offer| !is_done(job, offer));
    }
    for case in &upcoming {
        start_compiling(context, case, |_| true);
    }
}

fn start_compiling(context: &mut JobContext, case: &Case, is_wanted: impl Fn(&Offer) -> bool) {
    for conv in convs_of(case) {
        // Whatever goes wrong here goes wrong again, and is reported, when the case runs.
        let mut offers = selected(context, case, &conv).unwrap_or_default();

        // Without a search, PyTorch seldom gets past its first plan.
        if context.job.engines == Engines::Torch && !case.benchmark {
            offers.truncate(1);
        }

        for offer in offers.iter().filter(|offer| offer.compiles && is_wanted(offer)) {
            context.device.build_ahead(&conv, &offer.tag);
        }
    }
}

fn as_it_will_run(job: &Job, case: &Case) -> Case {
    if job.engines == Engines::Torch { dispatch::as_dispatched(case) } else { case.clone() }
}

fn convs_of(case: &Case) -> impl Iterator<Item = Conv> {
    case.passes.iter().map(|&pass| Conv::new(case, pass))
}
