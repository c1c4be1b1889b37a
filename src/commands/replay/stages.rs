//! The stages of `replay`: as reported, on every engine, on a nearly full card, and with one thing changed.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use convprobe_model::case::axis::Limits;
use convprobe_model::case::{Case, Conv, Pass};
use convprobe_model::engine::{Api, Engines, Tag};
use convprobe_model::journal::{DeviceKind, PointWithTrials};
use convprobe_model::limits;
use convprobe_model::text::shell::quote;
use convprobe_model::text::units::{self, MIB};
use convprobe_model::torch::dispatch::{self, DispatchTarget};
use convprobe_worker::protocol::Job;

use super::errata_file;
use super::remedies::{self, Price, Remedy};
use super::runs::{Runs, Tried};
use super::signs::ReportFacts;
use super::verdict::leads_with_memory;
use crate::os::stop;
use crate::runner::{Isolation, Runner};

/// A handle takes about 10 MiB, so the first steps leave room for none, one and two of them.
pub const FREE_MIB: [u64; 9] = [4, 14, 24, 34, 50, 80, 160, 400, 1000];
/// Corrections to an estimate of the memory with which a fresh process passes, or fails.
/// The estimate leaves out the allocator's rounding, so it is too low to pass with.
const MORE_MIB: [u64; 3] = [16, 64, 256];
const LESS_MIB: [u64; 4] = [0, 16, 64, 256];
/// Other engines load other kernels, so a context may be this much smaller with a remedy.
const KERNELS_MIB: u64 = 16;

/// Runs the stages for one case.
pub struct Stages<'a> {
    pub runner: &'a mut Runner,
    pub facts: &'a ReportFacts,
    /// The limits that the user gave the case.
    pub limits: Limits,
    /// `None` if no errata file is to be tried.
    pub errata: Option<ErrataWanted<'a>>,
}

/// One file serves a whole process, so it must block the failing engines of every case.
pub struct ErrataWanted<'a> {
    pub folder: &'a Path,
    pub engines_of_other_cases: BTreeSet<(Pass, i64)>,
}

/// A job, and how it went.
struct FinishedJob {
    job: Job,
    result: PointWithTrials,
}

impl Stages<'_> {
    pub fn as_given(&mut self, case: &Case) -> Result<Runs> {
        let mut results = Vec::new();
        for job in self.jobs_as_given(case) {
            results.push(self.run(&job, Isolation::under(self.limits))?);
        }
        Ok(Runs::new(case.clone(), self.runner.platform().clone(), results))
    }

    pub fn every_engine(&mut self, runs: &mut Runs) -> Result<()> {
        // A full card would make healthy engines fail.
        let limits = Limits { workspace: self.limits.workspace, ..Limits::default() };

        for api in self.apis(&runs.case) {
            let job =
                self.job(&runs.case, &format!("every {api} engine"), api, limits).with_engines(Engines::All);
            runs.every_engine.push(self.run(&Job { excludes_failures: true, ..job }, Isolation::AnyWorker)?);
        }
        Ok(())
    }

    /// Tries remedies on a case that fails, and a nearly full card on one that does not.
    pub fn investigate(&mut self, runs: &mut Runs) -> Result<()> {
        if let Some(place) = runs.failing() {
            let job = self.jobs_as_given(&runs.case).swap_remove(place);
            let result = self.run(&job, Isolation::FreshWorker)?;
            return self.try_remedies(runs, FinishedJob { job, result });
        }

        let is_on_the_cpu = runs.platform.device.kind == DeviceKind::Cpu;
        let has_not_run = runs.has_timed_out() || runs.why_skipped().is_some();
        if has_not_run || self.limits.fill_the_card() || is_on_the_cpu {
            return Ok(());
        }

        match self.on_a_full_card(runs) {
            Err(error) if stop::is_no_answer(&error) => {
                runs.skipped.push(format!("A nearly full card was not tried: {error}."));
                Ok(())
            }
            other => other,
        }
    }

    fn run(&mut self, job: &Job, isolation: Isolation) -> Result<PointWithTrials> {
        self.runner.expect_runs(1)?;
        self.runner.run(job, isolation)
    }

    /// The case as PyTorch would run it. `stage` names the run in the journal.
    fn job(&self, case: &Case, stage: &str, api: Api, limits: Limits) -> Job {
        let id = if stage.is_empty() { case.id.clone() } else { format!("{} ({stage})", case.id) };
        let job = self.runner.job(Case { id, ..case.clone() }, limits);
        Job { api, measure: true, ..job }.with_engines(Engines::Torch)
    }

    /// The reported interface first.
    fn apis(&self, case: &Case) -> Vec<Api> {
        // PyTorch 1.x had only the legacy one.
        let is_pytorch_1 = self.facts.pytorch.is_some_and(|(major, _)| major < 2);
        let is_default = is_pytorch_1 || self.runner.api() == Api::Legacy;
        let is_reported = self.facts.api.map_or(is_default, |api| api == Api::Legacy);
        let is_wanted = is_reported || self.runner.options.api == Some(Api::Legacy);

        let target = DispatchTarget::of(self.runner.platform());
        let could_run = target.is_none_or(|target| dispatch::bypass_on(Api::Legacy, case, target).is_none());

        if is_wanted && could_run { vec![Api::Legacy, Api::Graph] } else { vec![Api::Graph] }
    }

    /// As PyTorch would run it on each interface, and then on the engine that the report names.
    fn jobs_as_given(&self, case: &Case) -> Vec<Job> {
        let mut jobs = Vec::new();
        for api in self.apis(case) {
            let stage = if api == Api::Legacy { "legacy API" } else { "" };
            jobs.push(self.job(case, stage, api, self.limits));
        }

        // A log names the engine of a healthy call too.
        if self.facts.names_a_failure()
            && let Some(report) = &case.report
            && let Some(pass) = report.pass
            && let Some(Ok(tag)) = report.engine.as_deref().map(str::parse::<Tag>)
        {
            let one_pass = Case { passes: vec![pass], ..case.clone() };
            jobs.push(
                self.job(&one_pass, &tag.to_string(), tag.api, self.limits)
                    .with_engines(Engines::Pinned(tag)),
            );
        }
        jobs
    }

    fn on_a_full_card(&mut self, runs: &mut Runs) -> Result<()> {
        let as_reported = self.leave_more_and_more_free(runs)?;
        if !leads_with_memory(runs, self.facts) {
            return Ok(());
        }

        let enough = self.find_enough_memory(runs)?;
        runs.needed = enough.as_ref().and_then(|enough| enough.job.limits.memory);

        // `--free` would leave a smaller layer just as little, so remedies need a fixed total.
        let Some(as_reported) = as_reported else { return Ok(()) };
        let Some(failure) = self.find_too_little_memory(&runs.case, &as_reported)? else { return Ok(()) };

        if let Some(FinishedJob { job, result }) = enough
            && let Some(bytes) = runs.needed
        {
            let needed = units::bytes(bytes);
            let text = format!(
                "free some memory: this layer alone needs {needed}, and more for its fastest engines"
            );
            let remedy = Remedy { name: "more memory".into(), text, price: Price::Setting, case: job.case };
            runs.tried.push(Tried::new(remedy, result));
        }
        self.try_remedies(runs, failure)
    }

    /// Goes on until the layer runs. Returns the first failure that is like the reported one.
    fn leave_more_and_more_free(&mut self, runs: &mut Runs) -> Result<Option<PointWithTrials>> {
        // A failure in backward had room for forward's handle.
        let amounts = if self.facts.in_backward == Some(true) { &FREE_MIB[1..] } else { &FREE_MIB[..] };

        let mut as_reported = None;
        for api in self.apis(&runs.case) {
            for mib in amounts {
                let limits = Limits { free: Some(mib * MIB), ..Limits::default() };
                let job = self.job(&runs.case, &format!("{api} API, {mib} MiB free"), api, limits);
                let result = self.run(&job, Isolation::FreshWorker)?;

                let agrees = result.failure().is_some_and(|trial| self.facts.agrees_with(&trial.attempt));
                if agrees && as_reported.is_none() {
                    as_reported = Some(result.clone());
                }

                let works = result.works();
                runs.squeezed.push(result);
                if works {
                    break;
                }
            }

            if as_reported.is_some() || !self.facts.names_a_failure() {
                break;
            }
        }
        Ok(as_reported)
    }

    /// A total with which a fresh process runs the layer, close above the last one that did under `--free`.
    fn find_enough_memory(&mut self, runs: &Runs) -> Result<Option<FinishedJob>> {
        let Some(working) = runs.squeezed.last().filter(|result| result.works()) else { return Ok(None) };

        for more in MORE_MIB {
            let bytes = memory_taken(&runs.case, working) + more * MIB;
            let finished = self.run_with_memory(&runs.case, working.api(), bytes)?;
            if finished.result.works() {
                return Ok(Some(finished));
            }
        }
        Ok(None)
    }

    /// A total with which a fresh process fails, close below that of a failure under `--free`.
    fn find_too_little_memory(
        &mut self,
        case: &Case,
        failing: &PointWithTrials,
    ) -> Result<Option<FinishedJob>> {
        for less in LESS_MIB {
            let bytes = memory_taken(case, failing).saturating_sub(less * MIB);
            let finished = self.run_with_memory(case, failing.api(), bytes)?;
            if !finished.result.works() {
                return Ok(Some(finished));
            }
        }
        Ok(None)
    }

    fn run_with_memory(&mut self, case: &Case, api: Api, bytes: u64) -> Result<FinishedJob> {
        let limits = Limits { memory: Some(bytes), ..Limits::default() };
        let job = self.job(case, &format!("{} MiB of memory", bytes / MIB), api, limits);
        let result = self.run(&job, Isolation::FreshWorker)?;
        Ok(FinishedJob { job, result })
    }

    /// `second_run` must fail too: a failure that comes and goes can verify nothing.
    fn try_remedies(&mut self, runs: &mut Runs, second_run: FinishedJob) -> Result<()> {
        let FinishedJob { job, result } = second_run;
        if result.failure().is_none() {
            runs.skipped.push("It passed when it was run again, so no fix could be verified.".into());
            return Ok(());
        }
        let room = room_for_tensors(&job, &result);
        runs.original = Some(result);

        let mut too_large = Vec::new();

        // No setting moves a pinned engine, and PyTorch's own choice has already passed.
        let tries_settings = job.engines == Engines::Torch;
        if tries_settings {
            match job.api {
                Api::Legacy if bytes_held(&job.case) > room => too_large.push("the graph API".into()),
                Api::Legacy => self.try_graph_api(runs, &job)?,
                Api::Graph => self.try_errata(runs, &job)?,
            }
        }

        let layer = Case { id: runs.case.id.clone(), ..job.case.clone() };
        for alternatives in remedies::remedies(&layer) {
            for remedy in alternatives {
                if remedy.price == Price::Setting && !tries_settings {
                    continue;
                }
                if bytes_held(&remedy.case) > room {
                    too_large.push(remedy.name);
                    continue;
                }

                let changed = Job { case: remedy.case.clone(), ..job.clone() };
                let result = self.run(&changed, Isolation::under(job.limits))?;
                let works = result.works();
                runs.tried.push(Tried::new(remedy, result));
                if works {
                    break;
                }
            }
        }

        if !too_large.is_empty() {
            runs.skipped
                .push(format!("Not tried, since the tensors alone would not fit: {}.", too_large.join(", ")));
        }
        Ok(())
    }

    fn try_graph_api(&mut self, runs: &mut Runs, job: &Job) -> Result<()> {
        let case = Case { id: format!("{} (graph API)", runs.case.id), ..job.case.clone() };
        let changed = Job { case: case.clone(), api: Api::Graph, ..job.clone() };
        let result = self.run(&changed, Isolation::under(job.limits))?;

        let text = "use cuDNN's graph API: PyTorch 2, without TORCH_CUDNN_V8_API_DISABLED".into();
        let remedy = Remedy { name: "the graph API".into(), text, price: Price::Setting, case };
        runs.tried.push(Tried::new(remedy, result));
        Ok(())
    }

    fn try_errata(&mut self, runs: &mut Runs, job: &Job) -> Result<()> {
        let mut engines = runs.blockable_engines();
        let Some(wanted) = self.errata.as_ref().filter(|_| !engines.is_empty()) else { return Ok(()) };
        engines.extend(&wanted.engines_of_other_cases);

        let (file, rules) = errata_file::save(wanted.folder, &runs.case.id, &engines, self.runner)?;
        let case = Case { id: format!("{} (engines blocked)", runs.case.id), ..job.case.clone() };
        let blocked = Job { case: case.clone(), errata: Some((file.clone(), rules.clone())), ..job.clone() };
        let result = self.run(&blocked, Isolation::FreshWorker)?;

        let text = format!("block the failing engines: export CUDNN_ERRATA_JSON_FILE={}", quote(&file));
        let remedy = Remedy { name: "blocking the engines".into(), text, price: Price::Setting, case };
        runs.tried.push(Tried { file: Some(file), errata: rules, ..Tried::new(remedy, result) });
        Ok(())
    }
}

/// The most that a layer's tensors could have had in this run.
fn room_for_tensors(job: &Job, result: &PointWithTrials) -> u64 {
    let Some(total) = job.limits.memory else { return u64::MAX };
    let context = result.point.memory.unwrap_or_default().context;
    total.saturating_sub(context.saturating_sub(KERNELS_MIB * MIB))
}

/// The tensors that PyTorch holds at the end of the last pass.
fn bytes_held(case: &Case) -> u64 {
    let cost = limits::cost(case);
    cost.backward.unwrap_or(cost.forward).bytes
}

/// The total memory with which a fresh process would get as far as this run under `--free` did.
fn memory_taken(case: &Case, result: &PointWithTrials) -> u64 {
    let used = result.point.memory.unwrap_or_default();
    let mut total = used.context + used.tensors + used.free;

    // `--free` puts every gradient in place at the start, whereas PyTorch makes each when it is due.
    if let Some(failed) = result.point.class.pass {
        for &pass in case.passes.iter().filter(|&&pass| pass > failed) {
            let conv = Conv::new(case, pass);
            total = total.saturating_sub(conv.bytes(conv.result()));
        }
        if failed == Pass::Fwd {
            let [_, _, output] = limits::tensors(case);
            total = total.saturating_sub(output.bytes);
        }
    }
    total.next_multiple_of(2 * MIB)
}
