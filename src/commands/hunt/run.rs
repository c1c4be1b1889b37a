//! The hunt's loop: draw a case, run it, and learn from each attempt.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use convprobe_model::attempt::{Attempt, Check, Outcome};
use convprobe_model::case::Case;
use convprobe_model::case::axis::Limits;
use convprobe_model::journal::{Coverage, DeviceKind, Draw, Finding, Origin, Record};
use convprobe_model::symptom;
use convprobe_model::text::units::MIB;
use convprobe_worker::protocol::{Compiled, Guard, Job};

use super::compiling::CompileQueue;
use super::engines::{EngineCosts, costs_a_worker, engine_of, has_executed, is_fused};
use super::findings::HuntFindings;
use super::options::HuntOptions;
use crate::commands::shrink::finding;
use crate::runner::Runner;
use crate::runner::events::Event;
use crate::search::hunt::{Hunter, is_giant, is_small};

/// Plans that compile at run time take a second each, so only two draws in seven have them.
const COMPILING_PERIOD: u64 = 7;
const COMPILING_DRAWS: [u64; 2] = [0, 3];
/// Those of the user's own cases are started this many cases ahead.
const GIVEN_COMPILED_AHEAD: usize = 21;
/// Asking the heuristics takes as long as running a small case, so that is done this many cases ahead.
const PREFETCHED: usize = 2;
/// cuDNN keeps what it has loaded and compiled, so a worker is replaced after this many cases.
const WORKER_LIFE: u64 = 500;
/// The largest share of the time that huge cases may take.
const SHARE_FOR_GIANTS: f64 = 0.1;
/// The share of the time that passes before shrinking starts.
const SHARE_BEFORE_SHRINKING: f64 = 0.6;
/// What `--engines exhaustive` spends on each pass, and the most that a large random case's engines get.
const PASS_BUDGET: Duration = Duration::from_millis(300);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
/// The CPU device's arithmetic is slow.
const LARGEST_ON_THE_CPU: u64 = MIB / 4;

/// A hunt under way.
pub struct Hunt<'a> {
    options: &'a HuntOptions,
    runner: &'a mut Runner,
    hunter: Hunter,
    /// The most bytes that a case's tensors may take.
    largest: u64,
    undrawn: Range<u64>,
    queue: VecDeque<Draw>,
    pub coverage: Coverage,
    pub findings: HuntFindings,
    costs: EngineCosts,
    compiling: CompileQueue,
    time_on_giants: Duration,
}

impl<'a> Hunt<'a> {
    /// Takes up whatever `--resume` found.
    pub fn new(options: &'a HuntOptions, runner: &'a mut Runner) -> Hunt<'a> {
        runner.supervisor.pool.keep_spares_warm();

        let findings = HuntFindings::new(&runner.resumed.findings);
        let mut hunter = Hunter::new(runner.options.seed, options.near.clone());
        for finding in findings.iter() {
            hunter.leads.failed(&finding.kind, &finding.case);
        }

        let device = &runner.platform().device;
        let is_drawing_for_the_cpu = device.kind == DeviceKind::Cpu && options.near.is_empty();
        let usual_largest = if is_drawing_for_the_cpu { LARGEST_ON_THE_CPU } else { device.memory_bytes / 3 };

        Hunt {
            options,
            hunter,
            largest: options.largest.unwrap_or(usual_largest),
            undrawn: runner.resumed.draws.last().map_or(0, |draw| draw.index)
                ..options.count.unwrap_or(u64::MAX),
            queue: VecDeque::new(),
            coverage: runner.resumed.coverage.clone().unwrap_or_default(),
            findings,
            costs: EngineCosts::default(),
            compiling: CompileQueue::default(),
            time_on_giants: Duration::ZERO,
            runner,
        }
    }

    /// Goes on until the draws are used up, or an error such as the end of the time stops it.
    /// `time` is what it divides between hunting and shrinking.
    pub fn run(&mut self, time: Duration) -> Result<()> {
        if self.options.shrinks {
            self.findings.queue_earlier(self.runner)?;
        }

        let clock = self.runner.clock();
        let start = clock.now();
        let mut last_checkpoint = start;
        loop {
            self.fill_queue()?;
            let elapsed = clock.since(start);

            let has_run_all = self.queue.is_empty() && self.compiling.is_empty();
            let is_late = has_run_all || elapsed >= time.mul_f64(SHARE_BEFORE_SHRINKING);
            if self.options.shrinks && is_late && self.findings.has_unshrunk() {
                self.findings.shrink_next(self.runner, time.saturating_sub(elapsed))?;
                self.compiling.start_over();
                continue;
            }

            if let Some(draw) = self.compiling.take_due(self.queue.is_empty()) {
                self.try_compiled_engines(&draw)?;
                continue;
            }

            let Some(draw) = self.queue.pop_front() else { return Ok(()) };
            if !is_optional_giant(&draw) || self.time_on_giants <= elapsed.mul_f64(SHARE_FOR_GIANTS) {
                self.try_case(draw)?;
            }

            if clock.since(last_checkpoint) >= CHECKPOINT_INTERVAL {
                last_checkpoint = clock.now();
                self.checkpoint()?;
            }
        }
    }

    /// Records all that `--resume` needs.
    pub fn checkpoint(&self) -> Result<()> {
        for finding in self.findings.iter() {
            self.runner.events.record(Record::Finding(Box::new(finding.clone())))?;
        }
        self.runner.events.record(Record::Coverage(self.coverage.clone()))
    }

    fn fill_queue(&mut self) -> Result<()> {
        // A long queue would be slow to follow what is learnt, which a hunt near given cases does not do.
        let length = if self.options.near.is_empty() { PREFETCHED + 1 } else { GIVEN_COMPILED_AHEAD };

        while self.queue.len() < length
            && let Some(index) = self.undrawn.find(|&index| self.options.takes(index))
        {
            self.runner.deadline().check()?;

            let mut draw = self.hunter.draw(index);
            self.options.narrow_passes(&mut draw.case);
            if !draw.case.passes.is_empty() && draw.case.tensor_bytes() <= self.largest {
                self.queue.push_back(draw);
            }
        }
        Ok(())
    }

    fn job(&mut self, draw: &Draw, compiled: Compiled) -> Job {
        let findings: Vec<&Finding> = self.findings.iter().collect();
        let left_out = self.costs.left_out_of(draw, &findings, &mut self.coverage);

        let given = self.queue.iter().filter(|draw| self.options.compiles && draw.origin == Origin::Given);
        let upcoming = given.map(|draw| &draw.case).chain(self.compiling.cases());

        Job {
            guard: if self.hunter.round_of(draw.index).is_multiple_of(2) { Guard::End } else { Guard::Start },
            excluded: left_out.always,
            excluded_unless_chosen: left_out.unless_chosen,
            budget: PASS_BUDGET,
            stops_at_budget: self.options.near.is_empty() && !is_small(&draw.case),
            compiled,
            upcoming: upcoming.map(Case::content).collect(),
            prefetch: self.queue.iter().take(PREFETCHED).map(|draw| draw.case.content()).collect(),
            ..self.runner.job(draw.case.clone(), Limits::default()).in_bulk()
        }
    }

    fn try_case(&mut self, draw: Draw) -> Result<()> {
        self.runner.events.record(Record::Draw(Box::new(draw.clone())))?;
        self.findings.begin_case();

        if draw.origin == Origin::Given {
            self.try_given_case(&draw)?;
        } else {
            let job = self.job(&draw, Compiled::LeftOut);
            self.run_job(&job)?;

            let is_due = COMPILING_DRAWS.contains(&(draw.index % COMPILING_PERIOD));
            if self.options.compiles && is_due && !is_giant(&draw.case) {
                self.compiling.push(draw);
            }
        }

        self.compiling.advance();
        self.coverage.cases += 1;
        self.runner
            .events
            .emit(Event::Hunting { coverage: &self.coverage, findings: self.findings.iter().len() })?;

        if self.coverage.cases.is_multiple_of(WORKER_LIFE) {
            self.runner.supervisor.pool.refresh()?;
            self.compiling.start_over();
        }
        Ok(())
    }

    /// The user's own cases run on every engine at once, and those that survive run with the other end guarded.
    fn try_given_case(&mut self, draw: &Draw) -> Result<()> {
        let compiled = if self.options.compiles { Compiled::Included } else { Compiled::LeftOut };
        let job = self.job(draw, compiled);
        let checked_before = self.coverage.checked;

        let attempts = self.run_job(&job)?;
        let lost = attempts.iter().filter(|attempt| costs_a_worker(attempt));
        let excluded = lost.filter_map(|attempt| engine_of(&job.case, attempt)).collect();
        self.run_job(&Job { guard: job.guard.other(), excluded, ..job })?;

        if self.coverage.checked > checked_before {
            self.coverage.given += 1;
        }
        Ok(())
    }

    /// Comes back to a case for the engines that compile at run time.
    fn try_compiled_engines(&mut self, draw: &Draw) -> Result<()> {
        let job = self.job(draw, Compiled::Alone);
        self.findings.begin_case();
        self.run_job(&job).map(drop)
    }

    fn run_job(&mut self, job: &Job) -> Result<Vec<Attempt>> {
        let clock = self.runner.clock();
        let start = clock.now();
        self.runner.supervisor.seconds.clear();

        let mut attempts = Vec::new();
        let mut result = self.runner.collect_attempts(job, &mut attempts);

        for (&step, seconds) in &self.runner.supervisor.seconds {
            *self.coverage.steps.entry(step).or_default() += seconds;
        }
        let time = clock.since(start);
        self.coverage.seconds += time.as_secs_f64();
        if is_giant(&job.case) {
            self.time_on_giants += time;
        }

        self.learn_engines(&job.case, &attempts);

        // Even after a stop, each failure that was seen is written down.
        for attempt in &attempts {
            let learnt = self.learn_failure(job, attempt);
            result = result.and(learnt);
        }
        result.map(|()| attempts)
    }

    fn learn_engines(&mut self, case: &Case, attempts: &[Attempt]) {
        let mut reached = Vec::new();
        for attempt in attempts {
            self.coverage.checked += u64::from(attempt.check != Check::None);
            self.coverage.timeouts += u64::from(attempt.outcome == Outcome::Timeout);

            if has_executed(attempt)
                && !is_fused(case, attempt)
                && let Some(tag) = &attempt.engine
            {
                let operation = case.operation(attempt.pass);
                self.coverage.reached.entry(operation).or_default().insert(tag.clone());
                reached.push((operation, tag.as_str()));
            }
        }

        self.hunter.leads.reached(case, &reached);
        self.costs.learn(case, attempts, self.runner.supervisor.timeout);
        if attempts.iter().any(costs_a_worker) {
            self.compiling.start_over();
        }
    }

    fn learn_failure(&mut self, job: &Job, attempt: &Attempt) -> Result<()> {
        let Some(kind) = symptom::kind(&job.case, attempt) else { return Ok(()) };

        self.hunter.leads.failed(&kind, &job.case);
        let is_new_for_the_case = self.findings.count_case(&kind);
        let needs_confirming = self.findings.needs_confirming(&kind, attempt);

        // A finding keeps one case, but the user will want to know all of their own that fail.
        let is_given = self.options.near.iter().any(|given| given.id == job.case.id);
        if needs_confirming || (is_given && is_new_for_the_case) {
            self.runner.events.record(Record::Trial(Box::new(self.runner.repro.trial(job, attempt))))?;
        }
        if !needs_confirming {
            return Ok(());
        }

        self.compiling.start_over();
        match finding::confirm(self.runner, job, attempt, &kind) {
            Ok(Some(confirmed)) => self.findings.add(self.runner, confirmed),
            not_confirmed => {
                self.findings.add_unconfirmed(kind);
                self.coverage.unconfirmed += 1;
                not_confirmed.map(drop)
            }
        }
    }
}

/// A huge case that the user did not ask for.
fn is_optional_giant(draw: &Draw) -> bool {
    draw.origin != Origin::Given && is_giant(&draw.case)
}
