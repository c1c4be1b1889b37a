//! `bisect --over cudnn=`: each release runs in workers of its own, and all share one journal.

pub mod candidates;
mod case_search;
pub mod outcome;
pub mod view;

use anyhow::{Context, Result, ensure};
use convprobe_model::case::Case;
use convprobe_model::case::axis::Limits;
use convprobe_model::engine::Engines;
use convprobe_model::journal::{Boundary, Record};

use crate::commands::doctor;
use crate::locate::pytorch;
use crate::locate::{self, inspection};
use crate::os::stop::{self, Deadline, Stop};
use crate::render::words;
use crate::runner::events::Event;
use crate::runner::session::Session;
use crate::runner::{Isolation, Runner};
use candidates::{Candidate, CandidateSource, WantedRelease};
use case_search::CaseSearch;
use outcome::ReleaseOutcome;

/// The cases, and the releases among which to look for a change in them.
pub struct ReleaseBisectOptions {
    pub cases: Vec<(Case, Limits)>,
    pub releases: Vec<WantedRelease>,
    /// An index, or a part of a UUID.
    pub gpu: String,
}

/// What is known of each case.
pub struct ReleaseBisectResult {
    pub boundaries: Vec<Boundary>,
    pub stopped_by: Option<anyhow::Error>,
}

/// What running one release gave.
enum ReleaseRun {
    /// An outcome for each case that is still open.
    Read(Vec<ReleaseOutcome>),
    /// Why the release cannot run here.
    Skipped(String),
}

pub fn bisect(options: ReleaseBisectOptions, session: &mut Session) -> Result<ReleaseBisectResult> {
    // Without this, every release would be fetched only to be skipped.
    let machine = inspection::machine(session.deadline)?;
    ensure!(!machine.gpus.is_empty(), Stop::NoAnswer(machine.error.unwrap_or_default()));
    doctor::find_gpu(&machine, &options.gpu)?;

    let candidates = candidates::list(options.releases, session.deadline).context("--over cudnn")?;
    if let Engines::Pinned(tag) = &session.options.engines {
        session.events.note(&format!(
            "engine numbers may differ between releases, so {tag} need not be the same engine in each; \
             --engines all does not depend on them"
        ))?;
    }

    keep_to_one_pytorch(session, &candidates);

    let mut searches: Vec<CaseSearch> =
        options.cases.into_iter().map(|(case, limits)| CaseSearch::new(case, limits, &candidates)).collect();
    let stopped_by = run_releases(session, &options.gpu, &candidates, &mut searches).err();

    let mut boundaries = Vec::new();
    for search in &searches {
        let boundary = search.boundary(&candidates);
        if session.has_begun() && search.wanted_release().is_none() {
            session.events.record(Record::Boundary(Box::new(boundary.clone())))?;
        }
        boundaries.push(boundary);
    }
    Ok(ReleaseBisectResult { boundaries, stopped_by })
}

/// If each release came with its own PyTorch, a change in that would be blamed on cuDNN.
fn keep_to_one_pytorch(session: &mut Session, candidates: &[Candidate]) {
    let installed = candidates.iter().find_map(|candidate| match &candidate.source {
        CandidateSource::Library(library) => pytorch::version_beside(library),
        _ => None,
    });

    if let Some(version) = installed
        && !session.options.is_torch_named
    {
        session.options.torch.version = version;
        session.options.is_torch_named = true;
    }
}

/// A release runs every case that is still open, so none is started twice.
fn run_releases(
    session: &mut Session,
    gpu: &str,
    candidates: &[Candidate],
    searches: &mut [CaseSearch],
) -> Result<()> {
    while let Some(place) = searches.iter().find_map(CaseSearch::wanted_release) {
        let candidate = &candidates[place];
        let open: Vec<&mut CaseSearch> =
            searches.iter_mut().filter(|search| search.wanted_release().is_some()).collect();

        let outcomes = match run_release(session, gpu, candidate, &open)? {
            ReleaseRun::Read(outcomes) => outcomes,
            ReleaseRun::Skipped(reason) => {
                session.events.note(&format!("skipping {}: {reason}", candidate.name))?;
                vec![ReleaseOutcome::Unknown(reason); open.len()]
            }
        };

        for (search, outcome) in open.into_iter().zip(outcomes) {
            search.outcomes[place] = outcome;
        }
    }
    Ok(())
}

fn run_release(
    session: &mut Session,
    gpu: &str,
    candidate: &Candidate,
    open: &[&mut CaseSearch],
) -> Result<ReleaseRun> {
    let library = library_of(&candidate.source, session.deadline);
    let device = match library.and_then(|library| session.open_device(gpu, Some(&library))) {
        Ok(device) => device,
        Err(error) if stop::is_no_answer(&error) => return Ok(ReleaseRun::Skipped(format!("{error:#}"))),
        Err(error) => return Err(error),
    };

    let platform = &device.pool.platform;
    let cudnn = platform.cudnn.clone().context("the worker loaded no cuDNN")?;
    if Some(&cudnn.version) != candidate.label().as_ref() {
        return Ok(ReleaseRun::Skipped(format!(
            "cuDNN {} was loaded in its place, from {}",
            cudnn.version, cudnn.path
        )));
    }

    session.begin(platform)?;
    session.events.emit(Event::DeviceOpened(platform))?;
    session.with_runner(device, |runner| {
        let run = run_cases(runner, open)?;
        let mix = locate::mix::among(cudnn.files.iter().chain(runner.supervisor.pool.libraries()));
        Ok(mix.map_or(run, ReleaseRun::Skipped))
    })
}

fn library_of(source: &CandidateSource, deadline: Deadline) -> Result<std::path::PathBuf> {
    match source {
        CandidateSource::Library(library) => Ok(library.clone()),
        CandidateSource::Wheel(release, wanted) => locate::Cache::open(deadline)?.fetch(release, wanted),
        CandidateSource::Unusable(reason) => Err(Stop::NoAnswer(reason.clone()).into()),
    }
}

fn run_cases(runner: &mut Runner, open: &[&mut CaseSearch]) -> Result<ReleaseRun> {
    let mut outcomes = Vec::new();
    for search in open {
        runner.expect_runs(open.len() - outcomes.len())?;
        let job = runner.job(search.case.clone(), search.limits);
        let ran = runner.run(&job, Isolation::under(search.limits))?;
        outcomes.push(ReleaseOutcome::of(&search.case.passes, &ran.trials));
    }

    // A release that does not support this GPU or driver fails at everything, with any status.
    if outcomes.iter().any(ReleaseOutcome::is_error) {
        let trials = doctor::small_convolution(runner)?;
        if let Some(failed) = trials.iter().find(|trial| trial.attempt.is_failure()) {
            let failure = words::ending(&failed.attempt);
            return Ok(ReleaseRun::Skipped(format!("even a small, plain convolution fails ({failure})")));
        }
    }
    Ok(ReleaseRun::Read(outcomes))
}
