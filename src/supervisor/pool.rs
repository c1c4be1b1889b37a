//! Keeps a worker ready, spares behind it, and the process that holds memory to set a limit.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use convprobe_model::case::axis::Limits;
use convprobe_model::journal::{DeviceKind, LossKind, Platform};
use convprobe_model::text::units::{self, MIB};

use convprobe_worker::protocol::{Reply, Request, Setup, StressRound};

use super::link::{Heard, Launcher, WorkerLink};
use crate::os::stop::{self, Deadline, Stop};

/// Loading the libraries from a cold network disk is slow.
const STARTUP: Duration = Duration::from_secs(300);
const SPARES: usize = 3;
/// A card hands out memory in pages, so what is left free may fall this far short of what was asked.
const FILL_TOLERANCE: u64 = 4 * MIB;

/// The workers of one device and one cuDNN.
pub struct WorkerPool {
    launcher: Rc<dyn Launcher>,
    setup: Setup,
    pub deadline: Deadline,
    pub platform: Platform,
    /// Set once the card is known to be ours to fill.
    may_fill: bool,
    worker: Option<Box<dyn WorkerLink>>,
    worker_is_fresh: bool,
    /// Started, with their libraries loading, and holding no device memory unless they are warm.
    spares: VecDeque<Box<dyn WorkerLink>>,
    spares_are_warm: bool,
    libraries: BTreeSet<String>,
    /// Killed, and not yet waited for.
    dismissed: Option<Box<dyn WorkerLink>>,
    memory_holder: Option<MemoryHolder>,
}

/// A worker that holds all of the card but `leaves` bytes.
struct MemoryHolder {
    worker: Box<dyn WorkerLink>,
    leaves: u64,
}

/// Waits for a reply without which nothing can run.
fn await_reply(worker: &mut dyn WorkerLink, deadline: Deadline) -> Result<Reply> {
    let reason = match worker.listen(STARTUP, deadline)? {
        Heard::Reply(Reply::Unusable(reason)) => reason,
        Heard::Reply(reply) => return Ok(reply),
        Heard::Death(death) if death.was_killed => bail!(Stop::Killed(death.description)),
        Heard::Death(death) => death.description,
        Heard::Silence => "a worker did not start; the driver may be stuck".into(),
    };
    bail!(Stop::NoAnswer(reason))
}

/// Starts a worker and waits until it is ready.
fn start_worker(
    launcher: &dyn Launcher,
    setup: &Setup,
    deadline: Deadline,
) -> Result<(Box<dyn WorkerLink>, Platform)> {
    stop::again_if_killed(|| {
        let mut worker = launcher.start(setup)?;
        match await_reply(worker.as_mut(), deadline)? {
            Reply::Ready(platform) => Ok((worker, platform)),
            _ => bail!("a worker did not introduce itself"),
        }
    })
}

impl WorkerPool {
    /// Starts the first worker and waits for it. `force` allows filling a card that others use.
    pub fn start(
        launcher: Rc<dyn Launcher>,
        setup: Setup,
        deadline: Deadline,
        force: bool,
    ) -> Result<WorkerPool> {
        let (worker, platform) = start_worker(launcher.as_ref(), &setup, deadline)?;

        Ok(WorkerPool {
            launcher,
            setup,
            deadline,
            platform,
            may_fill: force,
            worker: Some(worker),
            worker_is_fresh: true,
            spares: VecDeque::new(),
            spares_are_warm: false,
            libraries: BTreeSet::new(),
            dismissed: None,
            memory_holder: None,
        })
    }

    /// The worker's answer to a request for load, if it comes within a moment.
    pub fn await_round(&mut self, moment: Duration, deadline: Deadline) -> Result<Option<StressRound>> {
        match self.worker()?.poll(moment, deadline)? {
            Heard::Reply(Reply::Round(round)) => Ok(Some(round)),
            Heard::Reply(Reply::Unusable(reason)) => bail!(Stop::NoAnswer(reason)),
            Heard::Death(death) => {
                if death.was_killed {
                    self.forget_workers();
                }
                Ok(Some(StressRound::lost(LossKind::Death, death.description)))
            }
            Heard::Reply(_) | Heard::Silence => Ok(None),
        }
    }

    /// Whether the current worker is suspended.
    pub fn is_suspended(&self) -> bool {
        self.worker.as_ref().is_some_and(|worker| worker.is_suspended())
    }

    /// Call it when a worker was killed from outside, since the spares may have been too.
    pub fn forget_workers(&mut self) {
        self.worker = None;
        self.spares.clear();
    }

    /// The current worker, started if there is none. From now on it counts as used.
    pub fn worker(&mut self) -> Result<&mut dyn WorkerLink> {
        let worker = self.take_worker()?;
        self.worker_is_fresh = false;
        Ok(self.worker.insert(worker).as_mut())
    }

    fn take_worker(&mut self) -> Result<Box<dyn WorkerLink>> {
        match self.worker.take() {
            Some(worker) => Ok(worker),
            None => self.next_worker(),
        }
    }

    /// A spare, or else a new worker, once it is ready.
    fn next_worker(&mut self) -> Result<Box<dyn WorkerLink>> {
        if let Some(mut spare) = self.spares.pop_front() {
            match await_reply(spare.as_mut(), self.deadline) {
                Ok(_) => return Ok(spare),
                Err(error) if stop::is_killed(&error) => self.forget_workers(),
                Err(error) => return Err(error),
            }
        }

        let (worker, _) = start_worker(self.launcher.as_ref(), &self.setup, self.deadline)?;
        Ok(worker)
    }

    /// Whether the next job will be its worker's first.
    pub fn is_fresh(&self) -> bool {
        self.worker.is_none() || self.worker_is_fresh
    }

    /// Ends a worker that has run anything. Where one is replaced more will be, so spares start now.
    pub fn refresh(&mut self) -> Result<()> {
        if self.is_fresh() {
            return Ok(());
        }

        if let Some(mut worker) = self.worker.take() {
            worker.dismiss();
            self.start_spares()?;

            // Dropping it waits for its memory. A warm spare need not wait.
            if self.spares_are_warm {
                self.dismissed = Some(worker);
            }
        }
        Ok(())
    }

    /// Spares make their context while they wait. That takes device memory, so it is for searches
    /// that expect many faults and look for no memory edge.
    pub fn keep_spares_warm(&mut self) {
        self.spares_are_warm = true;
    }

    /// Every cuDNN, cuBLAS and NVRTC file that a worker has mapped.
    pub fn libraries(&self) -> &BTreeSet<String> {
        &self.libraries
    }

    /// Notes the files that a worker has mapped. The spares load them now, and not in their first job.
    pub fn add_libraries(&mut self, files: &[String]) {
        if files.iter().all(|file| self.libraries.contains(file)) {
            return;
        }

        self.libraries.extend(files.iter().cloned());
        for spare in &mut self.spares {
            spare.send(&Request::Preload(self.libraries.clone()));
        }
    }

    /// Call it well before the first worker is replaced, if that is sure to happen.
    pub fn start_spares(&mut self) -> Result<()> {
        while self.spares.len() < SPARES {
            let mut spare = self.launcher.start(&self.setup)?;
            if self.spares_are_warm {
                spare.send(&Request::WarmUp);
            }
            if !self.libraries.is_empty() {
                spare.send(&Request::Preload(self.libraries.clone()));
            }
            self.spares.push_back(spare);
        }
        Ok(())
    }

    /// The memory limit that is in force.
    pub fn held_at(&self) -> Option<u64> {
        self.memory_holder.as_ref().map(|holder| holder.leaves)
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

        let Some(bytes) = limits.memory else {
            self.memory_holder = None;
            return Ok(());
        };
        self.refresh()?;
        stop::again_if_killed(|| self.hold_all_but(bytes))
    }

    fn hold_all_but(&mut self, bytes: u64) -> Result<()> {
        self.start_spares()?;
        let worker = match self.memory_holder.take() {
            Some(holder) => {
                // The card is measured with no other worker on it.
                self.worker = None;
                holder.worker
            }
            None => self.take_worker()?,
        };

        let (worker, reply) = self.ask(worker, &Request::HoldAllBut(bytes))?;
        if let Reply::FreeBytes(free) = reply
            && free + FILL_TOLERANCE < bytes
        {
            let wanted = units::exact_bytes(bytes);
            let free = units::bytes(free);
            bail!(Stop::NoAnswer(format!(
                "--memory {wanted} is more than the {free} that this GPU can offer"
            )));
        }

        self.memory_holder = Some(MemoryHolder { worker, leaves: bytes });
        Ok(())
    }

    /// Fails if the process that holds memory has died, since the limit has gone with it.
    pub fn ensure_limit_holds(&mut self) -> Result<()> {
        let Some(holder) = &mut self.memory_holder else { return Ok(()) };
        let Heard::Death(death) = holder.worker.poll(Duration::ZERO, Deadline::default())? else {
            return Ok(());
        };

        self.memory_holder = None;
        let reason = format!("the limit of --memory was lost during a run, because {}", death.description);
        bail!(if death.was_killed { Stop::Killed(reason) } else { Stop::NoAnswer(reason) })
    }

    /// Sends a request that has one reply, and gives the worker back with it.
    fn ask(
        &mut self,
        mut worker: Box<dyn WorkerLink>,
        request: &Request,
    ) -> Result<(Box<dyn WorkerLink>, Reply)> {
        worker.send(request);
        let reply = await_reply(worker.as_mut(), self.deadline);
        if reply.as_ref().is_err_and(stop::is_killed) {
            self.forget_workers();
        }
        Ok((worker, reply?))
    }

    /// Refuses a card that someone else is using.
    pub fn claim_the_card(&mut self) -> Result<()> {
        if self.may_fill {
            return Ok(());
        }

        self.refresh()?;
        let (worker, reply) = stop::again_if_killed(|| {
            let worker = self.take_worker()?;
            self.ask(worker, &Request::FindOccupant)
        })?;
        // The question opens no context.
        self.worker = Some(worker);
        self.worker_is_fresh = true;

        if let Reply::Occupant(Some(occupant)) = reply {
            bail!(Stop::NoAnswer(format!(
                "{occupant}, and filling the card could make that work fail; pass --force to go ahead"
            )));
        }
        self.may_fill = true;
        Ok(())
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        let holder = self.memory_holder.iter_mut().map(|holder| &mut holder.worker);
        for worker in self.worker.iter_mut().chain(&mut self.spares).chain(holder) {
            worker.dismiss();
        }
    }
}
