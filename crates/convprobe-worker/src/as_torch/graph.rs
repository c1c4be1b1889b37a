//! PyTorch's choice of a plan: the first that runs, or with benchmark on the fastest.

use convprobe_device::{Buffers, Failure, Span};
use convprobe_model::attempt::{Attempt, Outcome, Step};
use convprobe_model::case::{Conv, Pass};
use convprobe_model::engine::Offer;

use super::layer::TorchLayer;
use crate::context::JobContext;
use crate::measure::{self, PlanRun};
use crate::offers;

const GET_FAILED: &str = "GET was unable to find an engine to execute this computation";
const FIND_FAILED: &str = "FIND was unable to find an engine to execute this computation";

/// A dry run begins with this many offers.
const SHORTLIST: usize = 2;

/// A plan that takes part in a benchmark search.
struct BuiltPlan {
    offer: Offer,
    workspace_bytes: u64,
}

pub fn run(layer: &mut TorchLayer, pass: Pass, conv: &Conv, buffers: Buffers) -> Result<Attempt, Failure> {
    if layer.case.benchmark {
        return run_fastest(layer, pass, conv, buffers);
    }

    // A real run asks for whole lists as PyTorch does, since that may load libraries and take memory.
    if layer.context.device.is_dry_run()
        && let Some(chosen) = run_shortlist(layer, pass, conv, buffers)?
    {
        return Ok(chosen);
    }
    run_first(layer, pass, conv, buffers)
}

/// One of the first offers usually fits, and the whole list would take most of a dry run's time.
fn run_shortlist(
    layer: &mut TorchLayer,
    pass: Pass,
    conv: &Conv,
    buffers: Buffers,
) -> Result<Option<Attempt>, Failure> {
    let heuristic = layer.context.policy.heuristics(layer.case)[0];
    let mut offers = layer.context.announce(Step::Plan).first_offers(conv, heuristic, SHORTLIST)?;
    offers.retain(|offer| layer.accepts(conv, offer));

    Ok(layer.first_that_runs(pass, conv, buffers, &offers))
}

/// Each heuristic is asked only once the plans of the one before have all failed.
fn run_first(layer: &mut TorchLayer, pass: Pass, conv: &Conv, buffers: Buffers) -> Result<Attempt, Failure> {
    for heuristic in layer.context.policy.heuristics(layer.case) {
        layer.context.begin(pass, None);
        let mut offers = layer.context.announce(Step::Plan).offers(conv, heuristic)?;
        offers.retain(|offer| layer.accepts(conv, offer));

        if let Some(chosen) = layer.first_that_runs(pass, conv, buffers, &offers) {
            return Ok(chosen);
        }
    }
    Ok(layer.no_engine(pass, GET_FAILED))
}

fn run_fastest(
    layer: &mut TorchLayer,
    pass: Pass,
    conv: &Conv,
    buffers: Buffers,
) -> Result<Attempt, Failure> {
    layer.fill_for_a_search(conv, &buffers)?;

    layer.context.announce(Step::Plan);
    let offers = offers::selected(layer.context, layer.case, conv)?;
    let plans = build_plans(layer, pass, conv, offers)?;
    let ranked = rank_by_time(layer, pass, conv, buffers, plans)?;

    let chosen = layer.first_that_runs(pass, conv, buffers, &ranked);
    Ok(chosen.unwrap_or_else(|| layer.no_engine(pass, FIND_FAILED)))
}

fn build_plans(
    layer: &mut TorchLayer,
    pass: Pass,
    conv: &Conv,
    offers: Vec<Offer>,
) -> Result<Vec<BuiltPlan>, Failure> {
    let mut plans = Vec::new();
    for offer in offers {
        layer.context.begin(pass, Some(&offer.tag));
        match build_plan(layer.context, conv, offer) {
            Ok(plan) => plans.push(plan),
            Err(failure) => swallow_unless_fault(layer, failure, None)?,
        }
    }
    Ok(plans)
}

fn build_plan(context: &mut JobContext, conv: &Conv, offer: Offer) -> Result<BuiltPlan, Failure> {
    let workspace_bytes = context.announce(Step::Plan).build(conv, &offer.tag)?;
    context.announce_workspace(workspace_bytes)?;
    Ok(BuiltPlan { offer, workspace_bytes })
}

/// Times the first plans that run in one shared workspace, and returns them fastest first.
fn rank_by_time(
    layer: &mut TorchLayer,
    pass: Pass,
    conv: &Conv,
    buffers: Buffers,
    plans: Vec<BuiltPlan>,
) -> Result<Vec<Offer>, Failure> {
    let workspace = allocate_shared_workspace(layer, &plans);
    let buffers = Buffers { workspace, ..buffers };

    let mut timed = Vec::new();
    for plan in plans {
        if timed.len() == layer.case.plans_to_try() {
            break;
        }

        layer.context.begin(pass, Some(&plan.offer.tag));
        let workspace_bytes = Some(plan.workspace_bytes);
        match time_plan(layer.context, conv, buffers, &plan) {
            Ok(ms) => {
                layer.swallow(Attempt { time_ms: Some(ms), workspace_bytes, ..layer.context.ok_attempt() });
                timed.push((ms, plan.offer));
            }
            Err(failure) => swallow_unless_fault(layer, failure, workspace_bytes)?,
        }
    }
    layer.release_search_workspace(workspace);

    timed.sort_by(|(a_ms, _), (b_ms, _)| a_ms.total_cmp(b_ms));
    Ok(timed.into_iter().map(|(_, offer)| offer).collect())
}

/// The largest workspace that is wanted and looks possible, halved until it really is.
fn allocate_shared_workspace(layer: &mut TorchLayer, plans: &[BuiltPlan]) -> Span {
    let available = layer.available_bytes();
    let sizes = plans.iter().map(|plan| plan.workspace_bytes);

    let mut bytes = sizes.filter(|&bytes| bytes <= available).max().unwrap_or(0);
    loop {
        match layer.allocator.allocate(layer.context.device, bytes) {
            Ok(workspace) => return workspace,
            Err(_) => bytes /= 2,
        }
    }
}

/// The plan gets as much of the shared workspace in `buffers` as it asks for.
fn time_plan(
    context: &mut JobContext,
    conv: &Conv,
    mut buffers: Buffers,
    plan: &BuiltPlan,
) -> Result<f64, Failure> {
    if plan.workspace_bytes > buffers.workspace.bytes {
        context.announce(Step::Workspace);
        return Err(Failure::out_of_memory(plan.workspace_bytes, buffers.workspace.bytes));
    }
    buffers.workspace.bytes = plan.workspace_bytes;

    let run = PlanRun { conv, offer: &plan.offer, buffers: &buffers };
    let warm_up = run.execute(context)?;

    // PyTorch times one run after a warm-up. A measured run takes more care, so that chance does
    // not pick a slower plan and make that look like a change.
    if context.job.measure {
        return measure::time_one_round(context, run, warm_up);
    }
    Ok(context.device.execute(conv, &plan.offer.tag, &buffers)?.ms)
}

fn swallow_unless_fault(
    layer: &mut TorchLayer,
    failure: Failure,
    workspace_bytes: Option<u64>,
) -> Result<(), Failure> {
    if failure.outcome == Outcome::Fault {
        return Err(failure);
    }
    layer.swallow(Attempt { workspace_bytes, ..layer.context.failed_attempt(failure) });
    Ok(())
}
