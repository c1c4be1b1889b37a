//! Joins the pieces: gives jobs to the supervisor, and writes what comes back into the journal.

mod log;
mod probe;
pub mod program;
pub mod replay;
mod repro;
pub mod rivals;
pub mod searches;
mod summary;
pub mod suspects;

use anyhow::Result;

pub use log::{Earlier, Log};
pub use repro::{Repro, command_line};

use crate::case::Case;
use crate::case::axis::Limits;
use crate::journal::{Api, Coordinates, DeviceKind, Point, Record, Start, Trial};
use crate::supervisor::{Progress, Supervisor};
use crate::worker::protocol::{Engines, Job};

const LOOK_AHEAD: usize = 16;

pub struct Runner<'a> {
    pub supervisor: Supervisor,
    pub log: &'a mut Log,
    pub repro: Repro,
    pub api: Api,
    pub engines: Engines,
    pub seed: u64,
    pub check: bool,
}

impl Runner<'_> {
    /// The check takes memory and time of its own, so it is left out under a memory limit.
    pub fn job(&self, case: Case, limits: Limits) -> Job {
        let check = self.check && !limits.fill_the_card();
        Job { api: self.api, limits, seed: self.seed, check, ..Job::new(case) }.on(self.engines.clone())
    }

    /// The job for one of several cases, which lets the worker compile plans for the next ones.
    pub fn job_among(&self, cases: &[(Case, Limits)], place: usize) -> Job {
        let upcoming = cases[place + 1..].iter().take(LOOK_AHEAD).map(|(case, _)| case.content()).collect();
        Job { upcoming, ..self.job(cases[place].0.clone(), cases[place].1) }
    }

    /// Adds each trial to `trials` as it ends, so that an interruption loses none.
    pub fn run(&mut self, job: &Job, at: Coordinates, fresh: bool, trials: &mut Vec<Trial>) -> Result<Point> {
        // The CPU device keeps nothing from one job to the next.
        let keeps_state = self.supervisor.crew.platform.device.kind == DeviceKind::Gpu;
        self.supervisor.crew.impose(job.limits)?;
        if keeps_state && (fresh || job.limits.free.is_some()) {
            self.supervisor.crew.refresh()?;
        }
        let fresh = !keeps_state || self.supervisor.crew.is_fresh();
        let (log, repro, id) = (&mut *self.log, &self.repro, &job.case.id);
        let first = trials.len();
        let memory = self.supervisor.run(job, &mut |progress| match progress {
            Progress::Starting(position) => log.write(Record::Start(Start {
                id: id.clone(),
                at: at.clone(),
                pass: Some(position.pass),
                engine: position.engine.clone(),
            })),
            Progress::Finished(attempt) => {
                let (case, operation) = (job.case.clone(), job.case.operation(attempt.pass));
                let trial = Trial {
                    case,
                    operation,
                    api: job.api,
                    engines: job.engines.to_string(),
                    attempt: attempt.clone(),
                    limits: job.limits,
                    repro: repro.of_attempt(job, attempt),
                };
                trials.push(trial.clone());
                log.write(Record::Trial(Box::new(trial)))
            }
        })?;
        let point = Point {
            at,
            fresh,
            memory: Some(memory),
            ..summary::point(job, &trials[first..], repro.of_job(job))
        };
        log.write(Record::Point(point.clone()))?;
        Ok(point)
    }
}
