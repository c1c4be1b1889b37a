//! Runs jobs in workers, and turns a crash or a hang into a result. It never opens CUDA itself.

mod crew;
mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;

pub use crew::Crew;

use crate::case::{Case, Pass};
use crate::device::Tag;
use crate::journal::{Api, Attempt, MemoryUse, Outcome, Reach, Step};
use crate::stop::Stop;
use crate::worker::protocol::{Done, Engines, Event, Job, Position, Request};
use process::Lost;

pub enum Progress<'a> {
    Starting(&'a Position),
    Finished(&'a Attempt),
}

type Observer<'a> = &'a mut dyn FnMut(Progress) -> Result<()>;

pub struct Supervisor {
    pub crew: Crew,
    /// The longest that one step of a trial may take.
    pub timeout: Duration,
    pub libraries: BTreeSet<String>,
    /// The time that workers have spent on each step, in jobs that they lived through.
    pub seconds: BTreeMap<Step, f64>,
}

impl Supervisor {
    pub fn new(crew: Crew, timeout: Duration) -> Supervisor {
        Supervisor { crew, timeout, libraries: BTreeSet::new(), seconds: BTreeMap::new() }
    }

    /// Runs a job to its end, whatever becomes of the workers.
    pub fn run(&mut self, job: &Job, observe: Observer) -> Result<MemoryUse> {
        self.crew.impose(job.limits)?;
        if job.engines == Engines::Torch {
            return self.run_as_torch(job, observe);
        }
        let mut memory = MemoryUse::default();
        for place in 0..job.case.passes.len() {
            let case = Case { passes: job.case.passes[place..].to_vec(), ..job.case.clone() };
            memory = self.run_first_pass(Job { case, ..job.clone() }, observe)?;
        }
        Ok(memory)
    }

    /// The attempts that a job is expected to make, or `None` if that cannot be told.
    pub fn rehearse(&mut self, job: &Job) -> Result<Option<Vec<Attempt>>> {
        if self.crew.held_at().is_none() {
            self.crew.impose(job.limits)?;
        }
        let request = Request::Rehearse { job: job.clone(), held_at: self.crew.held_at() };
        let mut attempts = Vec::new();
        let done = self.exchange(&request, job, &mut |progress| {
            if let Progress::Finished(attempt) = progress {
                attempts.push(attempt.clone());
            }
            Ok(())
        })?;
        Ok((!done.spoiled).then_some(attempts))
    }

    fn run_as_torch(&mut self, job: &Job, observe: Observer) -> Result<MemoryUse> {
        let mut last = None;
        let done = self.exchange(&Request::Run(job.clone()), job, &mut |progress| {
            if let Progress::Finished(attempt) = progress {
                last = Some(attempt.pass);
            }
            observe(progress)
        })?;
        for &pass in job.case.passes.iter().filter(|&&pass| Some(pass) > last) {
            let message = Some("PyTorch would have stopped at the earlier failure".into());
            observe(Progress::Finished(&Attempt { message, ..Attempt::new(pass, Outcome::Skipped) }))?;
        }
        Ok(done.memory)
    }

    /// Goes through the engines of one pass, with a new worker after each that spoils one.
    fn run_first_pass(&mut self, mut job: Job, observe: Observer) -> Result<MemoryUse> {
        let (mut attempts, start, budget) = (Vec::new(), Instant::now(), job.budget);
        loop {
            let done = self.exchange(&Request::Run(job.clone()), &job, &mut |progress| match progress {
                Progress::Finished(attempt) => {
                    attempts.push(in_view_of(&attempts, attempt));
                    observe(Progress::Finished(&attempts[attempts.len() - 1]))
                }
                starting => observe(starting),
            })?;
            if done.spoiled
                && let Some(rest) = rest_of(&job, &attempts)
            {
                job = Job { budget: budget.saturating_sub(start.elapsed()), ..rest };
                continue;
            }
            if job.engines.is_every() && attempts.iter().all(|attempt| attempt.outcome < Outcome::Ok) {
                observe(Progress::Finished(&no_engine_left(job.case.passes[0], &attempts)))?;
            }
            return Ok(done.memory);
        }
    }

    fn exchange(&mut self, request: &Request, job: &Job, observe: Observer) -> Result<Done> {
        let (timeout, deadline) = (self.timeout, self.crew.deadline);
        let worker = self.crew.worker()?;
        worker.send(request);
        let mut position = Position::at_the_start(job);
        let mut announced = None;
        let done = loop {
            let (outcome, message) = match worker.listen(timeout, deadline)? {
                Ok(Event::At(at)) => {
                    position = at;
                    let trial = Some((position.pass, position.engine.clone()));
                    if std::mem::replace(&mut announced, trial) != announced {
                        observe(Progress::Starting(&position))?;
                    }
                    continue;
                }
                Ok(Event::Attempt(attempt)) => {
                    // From here on, a death is not this engine's doing.
                    (position.engine, position.reach) = (None, None);
                    observe(Progress::Finished(&attempt))?;
                    if attempt.outcome == Outcome::Fault {
                        // Cleaning up in a lost context can only crash or hang.
                        break Done { spoiled: true, ..Done::default() };
                    }
                    continue;
                }
                Ok(Event::Done(done)) => break done,
                Ok(Event::Unusable(reason)) => return Err(Stop::NoAnswer(reason).into()),
                Ok(_) => continue,
                Err(Lost::Died(how)) => (Outcome::Fault, how),
                Err(Lost::Silent) => (
                    Outcome::Timeout,
                    format!("no answer within {} (--timeout)", humantime::format_duration(timeout)),
                ),
            };
            let Position { pass, step, engine, reach } = position;
            observe(Progress::Finished(&Attempt {
                engine,
                reach,
                step: Some(step),
                message: Some(message),
                ..Attempt::new(pass, outcome)
            }))?;
            break Done { spoiled: true, ..Done::default() };
        };
        self.libraries.extend(done.libraries.iter().cloned());
        done.seconds.iter().for_each(|(&step, seconds)| *self.seconds.entry(step).or_default() += seconds);
        if done.spoiled {
            self.crew.refresh()?;
        }
        Ok(done)
    }
}

/// A new worker does not know that an earlier one has already met PyTorch's first choice.
fn in_view_of(earlier: &[Attempt], attempt: &Attempt) -> Attempt {
    let mut attempt = attempt.clone();
    if earlier.iter().any(|earlier| earlier.chosen || earlier.reach == Some(Reach::Default)) {
        attempt.chosen = false;
        attempt.reach = attempt.reach.map(|reach| reach.max(Reach::Benchmark));
    }
    attempt
}

/// What a spoiled worker has left of a pass. With no new engine to blame, the next would fare no better.
fn rest_of(job: &Job, attempts: &[Attempt]) -> Option<Job> {
    let culprit = attempts.last()?.engine.as_ref()?;
    let done: Vec<String> = attempts.iter().filter_map(|attempt| attempt.engine.clone()).collect();
    let mut shunned = job.shunned.clone();
    if (job.shuns_failures || job.engines == Engines::Exhaustive) && job.api == Api::Graph {
        let operation = job.case.operation(job.case.passes[0]);
        shunned.extend(culprit.parse::<Tag>().map(|tag| (operation, tag.index)));
    }
    // A crash on a scout's thread would come again, and be blamed on every engine in turn.
    (done.len() > job.done.len()).then(|| Job { done, shunned, scouted: Vec::new(), ..job.clone() })
}

fn no_engine_left(pass: Pass, attempts: &[Attempt]) -> Attempt {
    let for_lack_of_room = attempts.iter().find(|attempt| attempt.step == Some(Step::Workspace));
    let reason = for_lack_of_room.or(attempts.last());
    Attempt {
        status: reason.and_then(|attempt| attempt.status.clone()),
        step: reason.map_or(Some(Step::Plan), |attempt| attempt.step),
        message: Some("no engine could run this pass".into()),
        ..Attempt::new(pass, Outcome::Error)
    }
}

#[cfg(test)]
mod tests;
