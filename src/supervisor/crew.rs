//! Keeps a worker ready, spares behind it, and the ballast process that sets a memory limit.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail};

use super::process::{Lost, Process};
use crate::case::axis::Limits;
use crate::journal::{DeviceKind, LossKind, Platform};
use crate::stop::{Deadline, Stop};
use crate::text::{self, MIB};
use crate::torch::errata::Rule;
use crate::worker::protocol::{Event, Request, Round, Setup, Target};

/// Loading the libraries from a cold network disk is slow.
const STARTUP: Duration = Duration::from_secs(300);
const SPARES: usize = 3;

pub struct Crew {
    command: Vec<OsString>,
    setup: Setup,
    pub deadline: Deadline,
    pub platform: Platform,
    /// Set once the card is known to be ours to fill.
    may_fill: bool,
    worker: Option<Process>,
    worker_is_fresh: bool,
    /// Started, with their libraries loading, and holding no device memory unless they are warm.
    spares: VecDeque<Process>,
    spares_are_warm: bool,
    /// Killed, and not yet waited for.
    dismissed: Option<Process>,
    ballast: Option<(Process, u64)>,
}

fn ask(process: &mut Process, request: Option<&Request>, deadline: Deadline) -> Result<Event> {
    request.into_iter().for_each(|request| process.send(request));
    let reason = match process.listen(STARTUP, deadline)? {
        Ok(Event::Unusable(reason)) | Err(Lost::Died(reason)) => reason,
        Ok(event) => return Ok(event),
        Err(Lost::Silent) => "a worker did not start; the driver may be stuck".into(),
    };
    Err(Stop::NoAnswer(reason).into())
}

impl Crew {
    pub fn start(command: Vec<OsString>, setup: Setup, deadline: Deadline, force: bool) -> Result<Crew> {
        let mut worker = Process::start(&command, &setup)?;
        let Event::Ready(platform) = ask(&mut worker, None, deadline)? else {
            bail!("a worker did not introduce itself")
        };
        let worker = Some(worker);
        Ok(Crew {
            command,
            setup,
            deadline,
            platform,
            may_fill: force,
            worker,
            worker_is_fresh: true,
            spares: VecDeque::new(),
            spares_are_warm: false,
            dismissed: None,
            ballast: None,
        })
    }

    pub fn on_another_gpu(&self, index: u32, force: bool) -> Result<Crew> {
        let mut setup = self.setup.clone();
        if let Target::Gpu { device, .. } = &mut setup.target {
            *device = index.to_string();
        }
        Crew::start(self.command.clone(), setup, self.deadline, force)
    }

    /// The worker's answer to a request for load, if it comes within `patience`.
    pub fn await_round(&mut self, patience: Duration, deadline: Deadline) -> Result<Option<Round>> {
        Ok(match self.worker()?.listen(patience, deadline)? {
            Ok(Event::Round(round)) => Some(round),
            Ok(Event::Unusable(reason)) => bail!(Stop::NoAnswer(reason)),
            Err(Lost::Died(how)) => Some(Round::lost(LossKind::Death, how)),
            Ok(_) | Err(Lost::Silent) => None,
        })
    }

    fn recruit(&mut self) -> Result<Process> {
        let mut process =
            self.spares.pop_front().map_or_else(|| Process::start(&self.command, &self.setup), Ok)?;
        ask(&mut process, None, self.deadline)?;
        Ok(process)
    }

    pub fn worker(&mut self) -> Result<&mut Process> {
        let worker = self.worker.take().map_or_else(|| self.recruit(), Ok)?;
        self.worker_is_fresh = false;
        Ok(self.worker.insert(worker))
    }

    /// The rules of the user's own errata file.
    pub fn errata(&self) -> Option<Vec<Rule>> {
        self.setup.torch.errata.clone()
    }

    /// Whether the next job will be its worker's first.
    pub fn is_fresh(&self) -> bool {
        self.worker.is_none() || self.worker_is_fresh
    }

    /// Ends a worker that has run anything. Where one is replaced more will be, so spares start now.
    pub fn refresh(&mut self) -> Result<()> {
        if !self.is_fresh() {
            self.start_spares()?;
            let mut worker = self.worker.take();
            worker.iter_mut().for_each(Process::dismiss);
            // Dropping it waits until its memory is back, which a warm spare need not.
            self.dismissed = worker.filter(|_| self.spares_are_warm);
        }
        Ok(())
    }

    /// Spares make their context while they wait. That takes device memory, so it is for searches
    /// that expect many faults and look for no memory edge.
    pub fn keep_spares_warm(&mut self) {
        self.spares_are_warm = true;
    }

    fn start_spares(&mut self) -> Result<()> {
        while self.spares.len() < SPARES {
            let mut spare = Process::start(&self.command, &self.setup)?;
            if self.spares_are_warm {
                spare.send(&Request::WarmUp);
            }
            self.spares.push_back(spare);
        }
        Ok(())
    }

    /// The memory limit that the ballast sets now.
    pub fn held_at(&self) -> Option<u64> {
        self.ballast.as_ref().map(|(_, bytes)| *bytes)
    }

    /// Fills the card as the limits ask. The CPU device keeps its own budget.
    pub fn impose(&mut self, limits: Limits) -> Result<()> {
        if self.platform.device.kind == DeviceKind::Cpu {
            return Ok(());
        }
        if limits.fill_the_card() {
            self.claim_the_card()?;
        }
        if limits.memory == self.held_at() {
            return Ok(());
        }
        self.refresh()?;
        let ballast = self.ballast.take();
        let Some(bytes) = limits.memory else { return Ok(()) };
        self.start_spares()?;
        let mut process = match ballast.map(|(process, _)| process).or(self.worker.take()) {
            Some(process) => process,
            None => self.recruit()?,
        };
        match ask(&mut process, Some(&Request::Leave(bytes)), self.deadline)? {
            Event::Left(free) if free + 4 * MIB < bytes => {
                let (wanted, free) = (text::exact_bytes(bytes), text::bytes(free));
                Err(Stop::NoAnswer(format!(
                    "--memory {wanted} is more than the {free} that this GPU can offer"
                ))
                .into())
            }
            _ => {
                self.ballast = Some((process, bytes));
                Ok(())
            }
        }
    }

    /// Refuses a card that someone else is using.
    pub fn claim_the_card(&mut self) -> Result<()> {
        if self.may_fill {
            return Ok(());
        }
        self.refresh()?;
        let deadline = self.deadline;
        let answer = ask(self.worker()?, Some(&Request::WhoElse), deadline)?;
        self.worker_is_fresh = true;
        if let Event::Occupant(Some(occupant)) = answer {
            let reason = format!(
                "{occupant}, and filling the card could make that work fail; pass --force to go ahead"
            );
            return Err(Stop::NoAnswer(reason).into());
        }
        self.may_fill = true;
        Ok(())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let ballast = self.ballast.iter_mut().map(|(process, _)| process);
        self.worker.iter_mut().chain(&mut self.spares).chain(ballast).for_each(Process::dismiss);
    }
}
