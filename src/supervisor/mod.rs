//! Runs jobs in workers, and turns a crash or a hang into a result. It never opens CUDA itself.

mod link;
mod pool;
mod process;
#[cfg(test)]
pub mod scripted;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use convprobe_model::attempt::{Attempt, MemoryUse, Outcome, PytorchUse, Step};
use convprobe_model::case::{Case, Conv};
use convprobe_model::engine::Api;
use convprobe_model::engine::Engines;
use convprobe_worker::protocol::{Job, JobDone, Position, Reply, Request};

use crate::os::stop::Stop;
use link::Heard;

pub use link::Launcher;
#[cfg(test)]
pub use link::WorkerLink;
pub use pool::WorkerPool;
pub use process::ProcessLauncher;

/// What a job reports while it runs.
pub enum Progress<'a> {
    /// A pass, or one engine of it, is about to run.
    Starting(&'a Position),
    Finished(&'a Attempt),
}

type Observer<'a> = &'a mut dyn FnMut(Progress) -> Result<()>;

/// How following a request came to its end.
enum RequestEnd {
    Done(JobDone),
    /// The worker was killed from outside, during this attempt.
    Killed(Box<Attempt>),
}

/// Sees each job through on a pool of workers.
pub struct Supervisor {
    pub pool: WorkerPool,
    /// The longest that one step of a trial may take.
    pub timeout: Duration,
    /// The time that workers have spent on each step, in jobs that they lived through.
    pub seconds: BTreeMap<Step, f64>,
}

impl Supervisor {
    pub fn new(pool: WorkerPool, timeout: Duration) -> Supervisor {
        Supervisor { pool, timeout, seconds: BTreeMap::new() }
    }

    /// Runs a job to its end, whatever becomes of the workers.
    pub fn run(&mut self, job: &Job, observe: Observer) -> Result<MemoryUse> {
        self.pool.impose(job.limits)?;
        if job.engines == Engines::Torch {
            return self.run_as_torch(job, observe);
        }

        let mut memory = MemoryUse::default();
        for place in 0..job.case.passes.len() {
            // The later passes stay in the job, so that the worker can build their plans ahead.
            let case = Case { passes: job.case.passes[place..].to_vec(), ..job.case.clone() };
            memory = self.run_first_pass(Job { case, ..job.clone() }, observe)?;
        }
        Ok(memory)
    }

    /// The attempts that a job is expected to make, or `None` if that cannot be told.
    pub fn dry_run(&mut self, job: &Job) -> Result<Option<Vec<Attempt>>> {
        if self.pool.held_at().is_none() {
            self.pool.impose(job.limits)?;
        }

        let request = Request::DryRun { job: job.clone(), held_at: self.pool.held_at() };
        let mut attempts = Vec::new();
        let done = self.exchange(&request, job, &mut |progress| {
            if let Progress::Finished(attempt) = progress {
                attempts.push(attempt.clone());
            }
            Ok(())
        })?;

        Ok(if done.needs_restart { None } else { Some(attempts) })
    }

    fn run_as_torch(&mut self, job: &Job, observe: Observer) -> Result<MemoryUse> {
        let mut last_pass = None;
        let done = self.exchange(&Request::Run(job.clone()), job, &mut |progress| {
            if let Progress::Finished(attempt) = progress {
                last_pass = Some(attempt.pass);
            }
            observe(progress)
        })?;

        for &pass in job.case.passes.iter().filter(|&&pass| Some(pass) > last_pass) {
            let message = Some("PyTorch would have stopped at the earlier failure".into());
            observe(Progress::Finished(&Attempt { message, ..Attempt::new(pass, Outcome::Skipped) }))?;
        }
        Ok(done.memory)
    }

    /// Goes through the engines of one pass, with a new worker after each engine that costs one.
    fn run_first_pass(&mut self, mut job: Job, observe: Observer) -> Result<MemoryUse> {
        let clock = self.pool.deadline.clock();
        let start = clock.now();
        let budget = job.budget;

        let mut attempts = Vec::new();
        let memory = loop {
            let done = self.exchange(&Request::Run(job.clone()), &job, &mut |progress| match progress {
                Progress::Finished(attempt) => {
                    attempts.push(with_one_default(&attempts, attempt));
                    observe(Progress::Finished(&attempts[attempts.len() - 1]))
                }
                starting => observe(starting),
            })?;

            let budget_left = budget.saturating_sub(clock.since(start));
            let is_over = job.stops_at_budget && budget_left.is_zero();
            if done.needs_restart
                && !is_over
                && let Some(rest) = remainder(&job, &attempts)
            {
                job = Job { budget: budget_left, ..rest };
            } else {
                break done.memory;
            }
        };

        let was_declined = |attempt: &Attempt| attempt.outcome < Outcome::Ok && !attempt.killed;
        if job.engines.is_every() && attempts.iter().all(was_declined) {
            observe(Progress::Finished(&no_engine_left(&job.case, &attempts)))?;
        }
        Ok(memory)
    }

    /// Sends one request and follows it to its end. A worker that cannot go on is replaced.
    fn exchange(&mut self, request: &Request, job: &Job, observe: Observer) -> Result<JobDone> {
        let done = self.follow_with_a_second_try(request, job, observe)?;
        self.pool.ensure_limit_holds()?;

        self.pool.add_libraries(&done.libraries);
        for (&step, seconds) in &done.seconds {
            *self.seconds.entry(step).or_default() += seconds;
        }

        if done.needs_restart {
            self.pool.refresh()?;
        }
        Ok(done)
    }

    /// If the worker is killed from outside, a new one gets the request, and reports only what is new.
    fn follow_with_a_second_try(
        &mut self,
        request: &Request,
        job: &Job,
        observe: Observer,
    ) -> Result<JobDone> {
        let identity = |attempt: &Attempt| (attempt.pass, attempt.engine.clone(), attempt.outcome);

        let mut reported = Vec::new();
        let first_end = self.follow(request, job, &mut |progress| {
            if let Progress::Finished(attempt) = progress {
                reported.push(identity(attempt));
            }
            observe(progress)
        })?;
        if let RequestEnd::Done(done) = first_end {
            return Ok(done);
        }

        let second_end = self.follow(request, job, &mut |progress| match progress {
            Progress::Finished(attempt) if reported.contains(&identity(attempt)) => Ok(()),
            news => observe(news),
        })?;
        match second_end {
            RequestEnd::Done(done) => Ok(done),
            // One case in thousands, which may be too large for the host, must not end a hunt.
            RequestEnd::Killed(attempt) if job.in_bulk => {
                observe(Progress::Finished(&attempt))?;
                Ok(JobDone { needs_restart: true, ..JobDone::default() })
            }
            RequestEnd::Killed(attempt) => {
                let death = attempt.message.unwrap_or_default();
                bail!(Stop::Killed(format!("in two tries of {}, {death}", job.case.id)))
            }
        }
    }

    /// Sends a request, and passes on the replies. A crash or a silence is blamed on the step announced last.
    fn follow(&mut self, request: &Request, job: &Job, observe: Observer) -> Result<RequestEnd> {
        self.pool.worker()?.send(request);

        let deadline = self.pool.deadline;
        let mut position = Position::at_the_start(job);
        let mut announced = None;

        let last_attempt = loop {
            match self.pool.worker()?.listen(self.timeout, deadline)? {
                Heard::Reply(Reply::At(at)) => {
                    position = at;
                    let trial = Some((position.pass, position.engine.clone()));
                    if trial != announced {
                        announced = trial;
                        observe(Progress::Starting(&position))?;
                    }
                }
                // Cleaning up in a lost context can only crash or hang, so the worker is not heard again.
                Heard::Reply(Reply::Attempt(attempt)) if attempt.outcome == Outcome::Fault => break attempt,
                Heard::Reply(Reply::Attempt(attempt)) => {
                    // From here on, a death is not this engine's doing.
                    position.engine = None;
                    position.reach = None;
                    self.pool.ensure_limit_holds()?;
                    observe(Progress::Finished(&attempt))?;
                }
                Heard::Reply(Reply::Done(done)) => return Ok(RequestEnd::Done(done)),
                Heard::Reply(Reply::Unusable(reason)) => bail!(Stop::NoAnswer(reason)),
                Heard::Reply(_) => {}
                Heard::Death(death) if death.was_killed => {
                    self.pool.forget_workers();
                    let attempt = lost_at(position, Outcome::Skipped, death.description);
                    return Ok(RequestEnd::Killed(Box::new(Attempt { killed: true, ..attempt })));
                }
                Heard::Death(death) => break lost_at(position, Outcome::Fault, death.description),
                Heard::Silence => {
                    let timeout = humantime::format_duration(self.timeout);
                    break lost_at(
                        position,
                        Outcome::Timeout,
                        format!("no answer within {timeout} (--timeout)"),
                    );
                }
            }
        };

        self.pool.ensure_limit_holds()?;
        observe(Progress::Finished(&last_attempt))?;
        Ok(RequestEnd::Done(JobDone { needs_restart: true, ..JobDone::default() }))
    }
}

/// The attempt that a worker was making when it was lost.
fn lost_at(position: Position, outcome: Outcome, message: String) -> Attempt {
    Attempt {
        engine: position.engine,
        reach: position.reach,
        step: Some(position.step),
        message: Some(message),
        ..Attempt::new(position.pass, outcome)
    }
}

/// A new worker does not know that an earlier one has already met PyTorch's first choice.
fn with_one_default(earlier: &[Attempt], attempt: &Attempt) -> Attempt {
    let mut attempt = attempt.clone();
    if earlier.iter().any(|earlier| earlier.chosen || earlier.reach == Some(PytorchUse::Default)) {
        attempt.chosen = false;
        attempt.reach = attempt.reach.map(|reach| reach.max(PytorchUse::Benchmark));
    }
    attempt
}

/// What a lost worker has left of a pass. With no new engine to blame, the next would fare no better.
fn remainder(job: &Job, attempts: &[Attempt]) -> Option<Job> {
    let culprit = attempts.last()?;
    let done: Vec<String> = attempts.iter().filter_map(|attempt| attempt.engine.clone()).collect();
    if culprit.engine.is_none() || done.len() <= job.done.len() {
        return None;
    }

    let mut excluded = job.excluded.clone();
    let excludes_failures = job.excludes_failures || job.engines == Engines::Exhaustive;
    if excludes_failures
        && job.api == Api::Graph
        && let Some(tag) = culprit.tag()
    {
        excluded.push((job.case.operation(job.case.passes[0]), tag.index));
    }

    // A crash on a prefetching thread would come again, and be blamed on every engine in turn.
    Some(Job { done, excluded, prefetch: Vec::new(), ..job.clone() })
}

/// The end of a first pass that every engine declined.
fn no_engine_left(case: &Case, attempts: &[Attempt]) -> Attempt {
    let for_lack_of_room = attempts.iter().find(|attempt| attempt.step == Some(Step::Workspace));
    let reason = for_lack_of_room.or(attempts.last());

    // cuDNN offers fusion, scales and strides for some layers only, and frameworks do without for the rest.
    let pass = case.passes[0];
    let is_optional = !Conv::new(case, pass).is_plain();
    let outcome =
        if is_optional && for_lack_of_room.is_none() { Outcome::Unsupported } else { Outcome::Error };

    Attempt {
        status: reason.and_then(|attempt| attempt.status.clone()),
        step: reason.map_or(Some(Step::Plan), |attempt| attempt.step),
        message: Some("no engine could run this pass".into()),
        ..Attempt::new(pass, outcome)
    }
}
