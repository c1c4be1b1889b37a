//! A verdict's sentences on what happened here, and on what that does not show.

use convprobe_import::facts::is_same_gpu_model;
use convprobe_model::attempt::{Check, Outcome, OutcomeKey};
use convprobe_model::engine::Api;
use convprobe_model::journal::{DeviceKind, Platform, Trial};
use convprobe_model::text::units::{bytes, counted};
use convprobe_model::torch::dispatch;

use super::list::distinct;
use crate::commands::replay::runs::{Proof, Runs};
use crate::commands::replay::signs::ReportFacts;
use crate::render::words;

/// `under_pressure` is the failure on a nearly full card that reproduces the report, if one does.
pub fn what_happened(runs: &Runs, facts: &ReportFacts, under_pressure: Option<&Trial>) -> String {
    if let Some(failure) = runs.failure() {
        return how_it_fails(failure, facts);
    }

    let mut text = where_it_passes(runs);
    if let Some(failure) = under_pressure {
        text += &format!(" On a nearly full card: {}.", words::class(&OutcomeKey::of(&failure.attempt)));
    }
    text
}

fn api_name(api: Api) -> &'static str {
    match api {
        Api::Legacy => "the legacy API",
        Api::Graph => "the graph API",
    }
}

fn how_it_fails(failure: &Trial, facts: &ReportFacts) -> String {
    let mut text =
        format!("It fails as given, on {}: {}.", api_name(failure.api), words::ending(&failure.attempt));
    if !failure.is_as_torch() {
        text += " That is the engine that the report names; PyTorch's own choice here passes.";
    }
    if let Some(status) = &facts.status
        && !facts.agrees_with(&failure.attempt)
    {
        text += &format!(" The report has {status}.");
    }
    text
}

fn where_it_passes(runs: &Runs) -> String {
    let apis = distinct(runs.as_given.iter().map(|ran| api_name(ran.api())));
    let apis = apis.join(" and ");

    let passed = runs
        .attempts_on_every_engine()
        .filter(|attempt| attempt.is_success() && attempt.check != Check::None)
        .count();
    let offered = runs
        .attempts_on_every_engine()
        .filter(|attempt| attempt.outcome != Outcome::Unsupported && attempt.engine.is_some())
        .count();

    let engines = if passed == offered {
        format!("every engine here ({})", counted(passed, "configuration"))
    } else {
        format!("{passed} of {offered} engine configurations")
    };

    if runs.is_checked() && passed == 0 {
        return format!("It passes as given, on {apis}.");
    }
    if runs.is_checked() {
        return format!("It passes as given, on {apis}, and on {engines}.");
    }

    let mut text = format!("It runs as given, on {apis}, but its values were not checked.");
    if passed > 0 {
        text += &format!(" With the card free, they are right on {engines}.");
    }
    text
}

/// What was left out, what a result here says of the reporter's machine, and the limits of the fixes.
pub fn caveats(runs: &Runs, facts: &ReportFacts) -> Vec<String> {
    let mut caveats = runs.skipped.clone();
    if runs.failure().is_none() && !runs.is_checked() {
        caveats
            .push("As given, its values were not checked, so a wrong result would have gone unseen.".into());
    }
    if runs.platform.device.kind == DeviceKind::Cpu {
        caveats.push("This ran on convprobe's CPU device, which says nothing about cuDNN.".into());
    } else if runs.failure().is_none() {
        caveats.push(what_passing_leaves_open(&runs.platform, facts));
    }
    caveats.extend(caveats_on_fixes(runs));

    let trials = runs.as_given.iter().flat_map(|ran| &ran.trials);
    let bypass_reasons = trials.filter_map(|trial| trial.attempt.bypass.as_deref());
    caveats.extend(distinct(bypass_reasons.map(|reason| dispatch::bypass_note(reason) + ".")));
    caveats
}

fn what_passing_leaves_open(platform: &Platform, facts: &ReportFacts) -> String {
    let gpu = &platform.device.name;
    let cudnn = platform.cudnn.as_ref().map_or("", |cudnn| &cudnn.version);
    let has_this_gpu = facts.gpu.as_ref().is_some_and(|theirs| is_same_gpu_model(theirs, gpu));
    let has_this_cudnn = facts.text.versions.cudnn.as_ref().is_some_and(|theirs| theirs.to_string() == cudnn);
    if has_this_gpu && has_this_cudnn {
        return "The report has this GPU model and cuDNN, but a layer that passes by itself may still fail \
                inside its program."
            .into();
    }

    format!(
        "A result on {gpu} with cuDNN {cudnn} does not clear another GPU or cuDNN, which has other engines. {}",
        reported_platform(facts)
    )
}

fn reported_platform(facts: &ReportFacts) -> String {
    let software = match &facts.text.versions.cudnn {
        Some(version) => Some(format!("cuDNN {version}")),
        None => facts.old_software(),
    };
    if facts.gpu.is_none() && software.is_none() {
        return "The report names neither.".into();
    }

    let gpu = facts.gpu.as_deref().unwrap_or("an unnamed GPU");
    let software = software.as_deref().unwrap_or("an unnamed cuDNN");
    format!("The report has {gpu} and {software}.")
}

fn caveats_on_fixes(runs: &Runs) -> Vec<String> {
    let mut caveats = Vec::new();
    if let Some(memory) = runs.original_failure().and_then(|trial| trial.limits.memory) {
        caveats.push(format!(
            "The fixes were tried on this layer alone with {} free, where it fails unchanged.",
            bytes(memory)
        ));
    }

    if runs.tried.iter().any(|tried| tried.ran.works() && tried.proof == Proof::Unchecked) {
        caveats.push("With the fixes it runs, but its values were not checked.".into());
    }

    let failed = runs.tried.iter().filter(|tried| !tried.ran.works());
    let useless: Vec<&str> = failed.map(|tried| tried.remedy.name.as_str()).collect();
    if !useless.is_empty() {
        caveats.push(format!("Tried, and no help: {}.", useless.join(", ")));
    }

    if runs.tried.iter().any(|tried| tried.file.is_some() && tried.ran.works()) {
        caveats.push(
            "An errata file blocks its engines for every layer, and its numbers hold for this cuDNN only."
                .into(),
        );
    }
    caveats
}
