//! `convprobe replay`: whether a reported failure happens here, why, and what cures it.

pub mod errata_file;
mod proof;
pub mod remedies;
pub mod runs;
pub mod signs;
mod stages;
pub mod verdict;
pub mod view;

use std::path::{Path, PathBuf};

use anyhow::Result;
use convprobe_import::facts::repaired;
use convprobe_model::case::Case;
use convprobe_model::case::axis::Limits;
use convprobe_model::journal::{DeviceKind, Record, Verdict};
use convprobe_model::text::units::counted;

use crate::os::stop;
use crate::runner::Runner;
use runs::Runs;
use signs::ReportFacts;
pub use stages::FREE_MIB;
use stages::{ErrataWanted, Stages};
pub use verdict::Shapes;

/// What was reported.
pub struct ReplayOptions {
    pub cases: Vec<(Case, Limits)>,
    /// The words of all reports.
    pub text: String,
    /// Where to save an errata file.
    pub errata_folder: PathBuf,
}

/// The verdict on the case that is likeliest to be the reported one.
pub struct ReplayResult {
    pub verdict: Verdict,
    /// Some case fails as given.
    pub fails: bool,
    /// Some case neither failed nor finished.
    pub has_timed_out: bool,
    /// The time ran out before every stage had run.
    pub ran_out_of_time: bool,
}

/// One case, with what the report says of it and what has run of it.
struct Subject {
    runs: Runs,
    facts: ReportFacts,
    limits: Limits,
}

impl Subject {
    fn run_as_given(case: &Case, limits: Limits, text: &str, runner: &mut Runner) -> Result<Subject> {
        let facts = ReportFacts::read(text, Some(case));
        let runs = Stages { runner, facts: &facts, limits, errata: None }.as_given(case)?;
        Ok(Subject { runs, facts, limits })
    }

    fn run_every_engine(&mut self, runner: &mut Runner) -> Result<()> {
        Stages { runner, facts: &self.facts, limits: self.limits, errata: None }.every_engine(&mut self.runs)
    }

    /// Looks for remedies, and tries them on the `others` too.
    fn investigate(
        &mut self,
        others: &[Subject],
        errata_folder: Option<&Path>,
        runner: &mut Runner,
    ) -> Result<()> {
        let failing = others.iter().filter(|other| other.runs.failure().is_some());
        let engines_of_other_cases = failing.flat_map(|other| other.runs.blockable_engines()).collect();
        let errata = errata_folder.map(|folder| ErrataWanted { folder, engines_of_other_cases });
        Stages { runner, facts: &self.facts, limits: self.limits, errata }.investigate(&mut self.runs)?;

        let others: Vec<(&Runs, Limits)> = others.iter().map(|other| (&other.runs, other.limits)).collect();
        proof::prove(&mut self.runs, &others, runner)
    }
}

/// Runs a layer as PyTorch would, and on every engine. If it fails as PyTorch would run it and
/// `tries_changes` is set, changes to the layer and its flags are tried too.
pub fn examine(case: &Case, tries_changes: bool, runner: &mut Runner) -> Result<Runs> {
    let mut subject = Subject::run_as_given(case, Limits::default(), "", runner)?;
    subject.run_every_engine(runner)?;

    if tries_changes && subject.runs.failure().is_some() {
        subject.investigate(&[], None, runner)?;
    }
    Ok(subject.runs)
}

/// What a text gives and what follows from it.
pub struct JudgedText {
    pub facts: ReportFacts,
    /// Its causes, evidence and advice. Nothing in it was run.
    pub verdict: Verdict,
}

/// Judges a pasted report, or what a failed program printed.
pub fn judge_text(text: &str, shapes: Shapes) -> JudgedText {
    let facts = ReportFacts::read(&repaired(text), shapes.case());
    JudgedText { verdict: verdict::from_text(&facts, shapes), facts }
}

/// The verdict from a report's words alone. `reason` says why nothing can run.
pub fn without_running(text: &str, shapes: Shapes, reason: &str) -> Verdict {
    let JudgedText { facts, mut verdict } = judge_text(text, shapes);
    verdict.summary = format!("Nothing was run ({reason}). What follows was read from the text alone.");
    verdict::add_steps_to_the_layer(&mut verdict, &facts);
    verdict
}

/// Every case runs as given. The one most likely to be the reported one is then looked into.
pub fn replay(options: &ReplayOptions, runner: &mut Runner) -> Result<ReplayResult> {
    let mut subjects = Vec::new();
    let mut finished = run_as_given(options, runner, &mut subjects);

    // A failure that was seen stands, even if the time ran out afterwards.
    let failing = failing_ids(&subjects);
    if failing.is_empty()
        && let Err(error) = finished
    {
        return Err(error);
    }

    // The later stages need fresh workers, which can start while every engine runs.
    if runner.platform().device.kind == DeviceKind::Gpu {
        finished = finished.and_then(|()| runner.supervisor.pool.start_spares());
    }
    finished = finished.and_then(|()| run_every_engine(runner, &mut subjects, &failing));
    let mut subject = subjects.swap_remove(likeliest(&subjects, failing.first()));
    finished = finished.and_then(|()| subject.investigate(&subjects, Some(&options.errata_folder), runner));

    let ran_out_of_time = finished.as_ref().is_err_and(stop::is_out_of_time);
    finished.or_else(stop::unless_out_of_time)?;
    if ran_out_of_time {
        subject.runs.skipped.push("--time ran out before every stage had run.".into());
    }
    if options.cases.len() > 1 {
        subject.runs.skipped.extend(caveats_on_others(&subjects, &failing));
    }

    let mut verdict = verdict::conclude(&subject.runs, &subject.facts);
    if subjects.iter().any(|other| !other.runs.is_checked()) {
        verdict.checked = Some(false);
    }
    runner.events.record(Record::Verdict(Box::new(verdict.clone())))?;

    let has_timed_out = subjects.iter().chain([&subject]).any(|subject| subject.runs.has_timed_out());
    Ok(ReplayResult { verdict, fails: !failing.is_empty(), has_timed_out, ran_out_of_time })
}

fn run_as_given(options: &ReplayOptions, runner: &mut Runner, subjects: &mut Vec<Subject>) -> Result<()> {
    for (case, limits) in &options.cases {
        subjects.push(Subject::run_as_given(case, *limits, &options.text, runner)?);
    }
    Ok(())
}

/// Those whose failure could be the reported one come first.
fn failing_ids(subjects: &[Subject]) -> Vec<String> {
    let mut alike = Vec::new();
    let mut others = Vec::new();
    for Subject { runs, facts, .. } in subjects {
        match runs.failure() {
            Some(failure) if facts.could_mean(&failure.attempt) => alike.push(runs.case.id.clone()),
            Some(_) => others.push(runs.case.id.clone()),
            None => {}
        }
    }
    [alike, others].concat()
}

/// On the failing cases, or with none on every case.
fn run_every_engine(runner: &mut Runner, subjects: &mut [Subject], failing: &[String]) -> Result<()> {
    for subject in subjects {
        if failing.is_empty() || failing.contains(&subject.runs.case.id) {
            subject.run_every_engine(runner)?;
        }
    }
    Ok(())
}

/// By a failure, then a status in the case's own report, then a failing engine, then sheer size.
fn likeliest(subjects: &[Subject], first_failing: Option<&String>) -> usize {
    let suspicion = |runs: &Runs| {
        let is_first_failing = first_failing == Some(&runs.case.id);
        let has_status = runs.case.report.as_ref().is_some_and(|report| report.status.is_some());
        let has_failing_engine = runs.defects().next().is_some();
        (is_first_failing, has_status, has_failing_engine, runs.case.tensor_bytes())
    };
    // Of equals, the first.
    (0..subjects.len()).rev().max_by_key(|&place| suspicion(&subjects[place].runs)).unwrap_or(0)
}

fn caveats_on_others(others: &[Subject], failing: &[String]) -> Vec<String> {
    let cases = counted(others.len() + 1, "case");
    let failures = if failing.is_empty() {
        "none fails as given".into()
    } else {
        format!("these fail as given: {}", failing.join(", "))
    };

    let mut caveats =
        vec![format!("This is the likeliest of {cases}, of which {failures}. --id chooses another.")];
    let mut unchecked = Vec::new();
    for Subject { runs, .. } in others {
        if runs.has_timed_out() {
            caveats.push(format!("{} outlasted --timeout, so it is not cleared.", runs.case.id));
        } else if runs.failure().is_none() && !runs.is_checked() {
            unchecked.push(runs.case.id.as_str());
        }
    }
    if !unchecked.is_empty() {
        caveats.push(format!("Values were not checked in {}.", unchecked.join(", ")));
    }
    caveats
}
