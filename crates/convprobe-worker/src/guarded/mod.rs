//! Runs engines one by one between guards: each buffer touches an unmapped page, output and
//! workspace start as NaN, and whatever an engine should not touch is verified afterwards.

mod exhaustive;
mod memory;
mod placement;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use convprobe_device::{Content, Failure, HandleKind, Span};
use convprobe_model::attempt::{Attempt, Outcome, PytorchUse, Step};
use convprobe_model::case::{Conv, Pass};
use convprobe_model::engine::{Api, Engines, Offer, Tag};
use convprobe_model::torch::dispatch::{self, DispatchTarget};

use crate::context::JobContext;
use crate::measure::{self, PlanRun};
use crate::offers;
use crate::protocol::Job;
use exhaustive::KnobSettings;
use memory::{GuardedMemory, WatchedSpan};

const NO_GUARD_PAGES: &str = "this GPU offers no guard pages, so an access out of bounds may go unnoticed";

/// Runs the job's first pass. It stops after an error, and a new worker takes the other engines.
pub fn run(context: &mut JobContext, target: Option<DispatchTarget>) {
    let pass = context.job.case.passes[0];
    let conv = Conv::new(&context.job.case, pass);

    let mut guarded = GuardedPass {
        context,
        pass,
        conv: &conv,
        memory: GuardedMemory::default(),
        needs_filling: true,
        pytorch_plans: Vec::new(),
        known_plans: 0,
        began: Instant::now(),
    };
    if let Err(failure) = guarded.run_engines(target) {
        let attempt = guarded.context.failed_attempt(failure);
        guarded.context.report(attempt);
    }

    let memory = guarded.memory;
    context.device.drop_reference();
    memory.release(context);
    context.device.forget(&conv, None);
}

/// One pass, whose engines all run on the same tensors.
struct GuardedPass<'s, 'a> {
    context: &'s mut JobContext<'a>,
    pass: Pass,
    conv: &'s Conv,
    memory: GuardedMemory,
    /// The sources and the tensors' slack have to be written before the next engine runs.
    needs_filling: bool,
    /// The plans that PyTorch would try, in its order.
    pytorch_plans: Vec<Tag>,
    /// How many of them come before the first that the job leaves out, which PyTorch might keep.
    known_plans: usize,
    began: Instant,
}

impl GuardedPass<'_, '_> {
    /// An error is the whole pass's. Each engine's own is reported in its attempt.
    fn run_engines(&mut self, target: Option<DispatchTarget>) -> Result<(), Failure> {
        let job = self.context.job;
        self.context.announce(Step::Handle).use_handle(HandleKind::Forward)?;

        self.context.announce(Step::Plan);
        offers::build_ahead(self.context);
        self.pytorch_plans = self.find_pytorch_plans(target)?;

        let mut offers = offers::selected(self.context, &job.case, self.conv)?;
        offers.retain(|offer| self.is_due(offer));
        self.known_plans = self.count_known_plans(&offers);
        if offers.is_empty() && job.engines != Engines::Exhaustive {
            return Ok(());
        }

        self.memory.allocate_tensors(self.context, self.pass, self.conv)?;
        let mut running = Duration::ZERO;
        for offer in &offers {
            running += self.run_and_report(offer);

            let is_over = job.stops_at_budget && running >= job.budget;
            if self.context.done.needs_restart || is_over {
                return Ok(());
            }
        }

        if job.engines == Engines::Exhaustive && job.api == Api::Graph {
            self.run_other_settings(&offers)?;
        }
        Ok(())
    }

    /// There are none if PyTorch would not give cuDNN this very case.
    fn find_pytorch_plans(&mut self, target: Option<DispatchTarget>) -> Result<Vec<Tag>, Failure> {
        let Job { case, api, .. } = self.context.job;
        let listed = offers::listed(self.context, case, self.conv)?;

        let bypasses_cudnn = target.is_some_and(|target| dispatch::bypass_on(*api, case, target).is_some());
        if bypasses_cudnn || dispatch::as_dispatched(case) != *case {
            return Ok(Vec::new());
        }

        let accepted = listed.into_iter().filter(|offer| self.context.policy.accepts(case, self.conv, offer));
        Ok(accepted.map(|offer| offer.tag).collect())
    }

    /// Whether this worker is to run it.
    fn is_due(&self, offer: &Offer) -> bool {
        let job = self.context.job;
        let is_chosen = self.pytorch_plans.first() == Some(&offer.tag);
        let is_spared = job.excluded_unless_chosen.contains(&(self.conv.operation, offer.tag.index));
        job.compiled.admits(offer) && !offers::is_done(job, offer) && (is_chosen || !is_spared)
    }

    fn count_known_plans(&self, due: &[Offer]) -> usize {
        let done = &self.context.job.done;
        let is_tried =
            |tag: &&Tag| due.iter().any(|offer| offer.tag == **tag) || done.contains(&tag.to_string());
        self.pytorch_plans.iter().take_while(is_tried).count()
    }

    /// Among all engines, each that PyTorch would keep is marked as its default. The supervisor,
    /// which outlives faults, leaves that mark on the first alone.
    fn pytorch_use(&self, tag: &Tag, outcome: Outcome) -> PytorchUse {
        let Some(rank) = self.pytorch_plans.iter().position(|plan| plan == tag) else {
            return PytorchUse::Never;
        };

        let may_be_default = rank == 0 || (self.context.job.engines.is_every() && rank < self.known_plans);
        if may_be_default && offers::pytorch_keeps(outcome) {
            PytorchUse::Default
        } else {
            PytorchUse::Benchmark
        }
    }

    /// Goes through the knob settings that were not `offered`, for as long as the job's budget lasts.
    fn run_other_settings(&mut self, offered: &[Offer]) -> Result<(), Failure> {
        let job = self.context.job;
        self.context.begin(self.pass, None);

        let mut engines = self.context.announce(Step::Plan).engines(self.conv)?;
        engines.retain(|engine| !offers::is_excluded(job, self.conv, &engine.offer));
        engines.retain(|engine| job.compiled.admits(&engine.offer));

        // A hunt has time for few settings of each case, so each case starts at another.
        let start =
            if job.in_bulk { BuildHasherDefault::<DefaultHasher>::new().hash_one(self.conv) } else { 0 };
        let mut settings = KnobSettings::new(engines, start);
        while self.began.elapsed() < job.budget {
            let Some(offer) = settings.take() else { break };
            let setting_began = Instant::now();

            let was_offered = offered.iter().any(|other| other.tag == offer.tag);
            if self.is_due(&offer) && !was_offered {
                self.run_if_it_builds(&offer);
            }
            if self.context.done.needs_restart {
                return Ok(());
            }
            settings.add_time(&offer.tag, setting_began.elapsed());
        }

        self.context.begin(self.pass, None);
        let left = settings.left();
        if left > 0 {
            let message = format!("{left} more knob settings were not tried; raise --time");
            return Err(Failure::new(Outcome::Skipped, message));
        }
        Ok(())
    }

    /// Most settings are refused when their plan is built, and those are not reported.
    fn run_if_it_builds(&mut self, offer: &Offer) {
        self.context.begin(self.pass, Some(&offer.tag));
        let built = self.context.announce(Step::Plan).build(self.conv, &offer.tag);
        if built.is_ok() {
            self.run_and_report(offer);
        }
    }

    /// Returns how long the engine ran.
    fn run_and_report(&mut self, offer: &Offer) -> Duration {
        let job = self.context.job;
        self.context.begin(self.pass, Some(&offer.tag));
        self.context.set_pytorch_use(self.pytorch_use(&offer.tag, Outcome::Fault));

        let mut attempt = self.build_and_run(offer);
        if attempt.outcome == Outcome::Oom && job.engines.is_every() {
            // No program could use this engine here, and that is no defect.
            attempt.outcome = Outcome::Skipped;
        }

        let pytorch_use = self.pytorch_use(&offer.tag, attempt.outcome);
        attempt.reach = Some(pytorch_use);
        if !self.context.device.has_guard_pages() {
            attempt.notes.push(NO_GUARD_PAGES.into());
        }
        attempt.chosen = pytorch_use == PytorchUse::Default && job.engines.is_every() && !job.case.benchmark;

        let time = Duration::from_secs_f64(attempt.time_ms.unwrap_or(0.0) / 1e3);
        self.context.report(attempt);

        if !self.context.done.needs_restart {
            self.context.device.forget(self.conv, Some(&offer.tag));
        }
        time
    }

    fn build_and_run(&mut self, offer: &Offer) -> Attempt {
        let workspace_bytes = match self.context.announce(Step::Plan).build(self.conv, &offer.tag) {
            Ok(bytes) => bytes,
            Err(failure) => return self.context.failed_attempt(failure),
        };

        let result = self.run_plan(offer, workspace_bytes);
        let attempt = result.unwrap_or_else(|failure| self.context.failed_attempt(failure));
        Attempt { workspace_bytes: Some(workspace_bytes), ..attempt }
    }

    fn run_plan(&mut self, offer: &Offer, workspace_bytes: u64) -> Result<Attempt, Failure> {
        self.memory.place_workspace(self.context, workspace_bytes)?;
        let buffers = self.memory.buffers();
        let run = PlanRun { conv: self.conv, offer, buffers: &buffers };

        let watched = self.memory.watched(self.context, self.pass, self.conv);
        if self.needs_filling {
            self.context.fill(&contents_of(&watched))?;
        }
        // Until this engine is seen to be clean, assume that it is not.
        self.needs_filling = true;

        let result = self.context.fresh_result(self.conv, &buffers);
        let workspace = self.memory.workspace.buffer_and_slack();
        self.context.fill(&[result, (workspace, Content::Poison)])?;

        let timing = run.execute(self.context)?;
        let mut attempt = self.context.ok_attempt();
        if self.context.job.check {
            self.check(run, &watched, &mut attempt)?;
        }
        measure::complete_attempt(self.context, run, timing, &mut attempt)?;

        let holds_reals = attempt.measured.is_some();
        self.needs_filling = holds_reals || attempt.outcome != Outcome::Ok;
        Ok(attempt)
    }

    /// Checks the result, and all that the engine should have left alone.
    fn check(&mut self, run: PlanRun, watched: &[WatchedSpan], attempt: &mut Attempt) -> Result<(), Failure> {
        self.context.check_values(self.conv, run.buffers, attempt)?;

        let counts = self.context.device.count_changed(&contents_of(watched))?;
        let mut overwritten = Vec::new();
        for (count, span) in counts.into_iter().zip(watched) {
            if count > 0 {
                overwritten.push(format!("it overwrote {count} {}", span.description));
            }
        }

        if !overwritten.is_empty() {
            let findings: Vec<String> = attempt.message.take().into_iter().chain(overwritten).collect();
            attempt.message = Some(findings.join("; "));
            attempt.outcome = Outcome::Wrong;
            attempt.step = Some(Step::Check);
            attempt.overran = true;
        } else if attempt.outcome == Outcome::Wrong && !attempt.overran {
            self.blame_old_contents(run, attempt)?;
        }
        Ok(())
    }

    /// Runs an engine whose values were wrong again, with zeros where it had NaN.
    fn blame_old_contents(&mut self, run: PlanRun, attempt: &mut Attempt) -> Result<(), Failure> {
        let (_, as_before) = self.context.fresh_result(self.conv, run.buffers);
        let outcome = self.rerun_on_zeroed_workspace(run, as_before)?;
        if outcome == Outcome::Ok && run.buffers.workspace.bytes > 0 {
            blame_buffer(attempt, "workspace");
            return Ok(());
        }

        // The check relies on what these held.
        if self.conv.epilogue.reads_result() || self.conv.view(self.conv.result()).has_gaps() {
            return Ok(());
        }
        let outcome = self.rerun_on_zeroed_workspace(run, Content::Byte(0))?;
        if outcome == Outcome::Ok {
            blame_buffer(attempt, "output");
        }
        Ok(())
    }

    fn rerun_on_zeroed_workspace(&mut self, run: PlanRun, in_output: Content) -> Result<Outcome, Failure> {
        let result = run.buffers.tensor(self.conv.result());
        self.context.fill(&[(run.buffers.workspace, Content::Byte(0)), (result, in_output)])?;
        run.execute(self.context)?;

        let mut attempt = self.context.ok_attempt();
        self.context.check_values(self.conv, run.buffers, &mut attempt)?;
        Ok(attempt.outcome)
    }
}

fn contents_of(watched: &[WatchedSpan]) -> Vec<(Span, Content)> {
    watched.iter().map(|watched| (watched.span, watched.content)).collect()
}

fn blame_buffer(attempt: &mut Attempt, buffer: &str) {
    attempt.stale = Some(buffer.into());
    let message = attempt.message.get_or_insert_default();
    message.push_str(&format!("; it is right if the {buffer} starts as zeros"));
}
