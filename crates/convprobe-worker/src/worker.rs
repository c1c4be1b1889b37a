//! Turns each request into work on the device.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use convprobe_cuda::{mapped_libraries, preload};
use convprobe_device::{Device, HandleKind, Span, fill_until_free};
use convprobe_model::attempt::Outcome;
use convprobe_model::case::Pass;
use convprobe_model::engine::Engines;
use convprobe_model::journal::{DeviceKind, Platform};
use convprobe_model::text::units;
use convprobe_model::torch::dispatch::DispatchTarget;
use convprobe_model::torch::{Policy, TorchSettings};

use crate::backend::Backend;
use crate::context::{JobContext, failed_at};
use crate::dry_run::DryRun;
use crate::protocol::{Job, JobDone, Position, Reply, Request, StressPlan, StressRound};
use crate::stress::StressLoad;
use crate::{as_torch, guarded};

/// Answers a supervisor's requests on one device.
pub struct Worker {
    backend: Box<dyn Backend>,
    platform: Platform,
    policy: Policy,
    /// What this worker holds to set a memory limit for the others.
    held: Vec<Span>,
    stress: Option<StressLoad>,
}

impl Worker {
    /// A worker that has not opened its device yet.
    pub fn new(backend: Box<dyn Backend>, settings: TorchSettings) -> Worker {
        let platform = Platform { torch: Some(settings.version), ..backend.platform() };
        let cudnn_version = platform.cudnn.as_ref().map_or(0, |cudnn| cudnn.number);
        let policy = Policy { settings, cudnn_version, capability: platform.device.capability };
        Worker { backend, platform, policy, held: Vec::new(), stress: None }
    }

    pub(crate) fn platform(&self) -> &Platform {
        &self.platform
    }

    /// Sends the replies to one request. An error means that the worker cannot do its job at all.
    pub fn answer(&mut self, request: Request, send: &mut dyn FnMut(Reply)) -> Result<()> {
        let last_reply = match request {
            Request::Run(job) => Reply::Done(self.run(&job, send)?),
            Request::DryRun { job, held_at } => Reply::Done(self.dry_run(job, held_at, send)?),
            Request::PrepareLoad(plan) => Reply::Round(self.prepare_load(plan)?),
            Request::RunLoad(time) => Reply::Round(self.run_load(time)?),
            Request::HoldAllBut(bytes) => Reply::FreeBytes(self.hold_all_but(bytes)?),
            Request::FindOccupant => Reply::Occupant(self.backend.occupant()),
            Request::WarmUp => {
                // Whatever goes wrong here goes wrong again, and is reported, in the first job.
                let _ = self.backend.device().and_then(|device| device.use_handle(HandleKind::Forward));
                return Ok(());
            }
            Request::Preload(files) => {
                preload(&files);
                return Ok(());
            }
        };
        send(last_reply);
        Ok(())
    }

    fn run(&mut self, job: &Job, send: &mut dyn FnMut(Reply)) -> Result<JobDone> {
        let mut done = self.work(job, None, send)?;

        // Reading the process's map takes as long as some trials do.
        if !job.in_bulk || job.case.passes.len() == Pass::ALL.len() {
            done.libraries = mapped_libraries();
        }
        Ok(done)
    }

    fn dry_run(
        &mut self,
        mut job: Job,
        held_at: Option<u64>,
        send: &mut dyn FnMut(Reply),
    ) -> Result<JobDone> {
        // Timing cannot be predicted; the first plan that fits stands in for the fastest.
        job.case.benchmark = false;
        job.check = false;
        job.measure = false;

        let extra_bytes = match (job.limits.memory, held_at) {
            (Some(wanted), Some(held)) => wanted as i64 - held as i64,
            _ => 0,
        };
        self.work(&job, Some(extra_bytes), send)
    }

    /// Runs a job. With `dry_run`, it only predicts the job, as if that many more bytes were free.
    fn work(&mut self, job: &Job, dry_run: Option<i64>, send: &mut dyn FnMut(Reply)) -> Result<JobDone> {
        let position = Position::at_the_start(job);
        send(Reply::At(position.clone()));

        let free_at_start = self.free_at_start(job)?;
        let device = match self.backend.device_for(job, free_at_start) {
            Ok(device) => device,
            Err(failure) if failure.outcome == Outcome::Oom => {
                send(Reply::Attempt(failed_at(&position, failure)));
                return Ok(JobDone { needs_restart: true, ..JobDone::default() });
            }
            Err(failure) => bail!("the GPU cannot be used: {failure}"),
        };

        let mut policy = self.policy.clone();
        if let Some((_, rules)) = &job.errata {
            policy.settings.errata = Some(rules.clone());
        }
        let target = DispatchTarget::of(&self.platform);

        let Some(extra_bytes) = dry_run else {
            let mut context = JobContext::new(device, job, &policy, free_at_start, send);
            perform(&mut context, target);
            return Ok(context.done);
        };

        let mut device = DryRun::new(device, extra_bytes, job.limits);
        let mut context = JobContext::new(&mut device, job, &policy, free_at_start, send);
        perform(&mut context, target);
        // A dry run executes nothing, so its errors leave nothing behind.
        Ok(JobDone { needs_restart: false, ..context.done })
    }

    /// The memory that a job starts with, if its limits are possible on this device.
    fn free_at_start(&self, job: &Job) -> Result<u64> {
        let device = &self.platform.device;
        let free = job.limits.memory.unwrap_or(device.memory_bytes);

        ensure!(
            job.limits.free <= Some(free),
            "--free is more than the {} that there is",
            units::bytes(free)
        );
        ensure!(
            device.kind == DeviceKind::Gpu || free <= device.memory_bytes,
            "--memory: the CPU device can use at most {}",
            units::bytes(device.memory_bytes)
        );
        Ok(free)
    }

    fn prepare_load(&mut self, plan: StressPlan) -> Result<StressRound> {
        let device = usable_device(self.backend.as_mut())?;
        let load = self.stress.insert(StressLoad::new(plan));
        Ok(load.prepare(device))
    }

    fn run_load(&mut self, time: Duration) -> Result<StressRound> {
        let load = self.stress.as_mut().context("no load was set up")?;
        let device = usable_device(self.backend.as_mut())?;
        Ok(load.run(device, time, &mut |_, _, _| {}))
    }

    /// Returns how much is really left free.
    fn hold_all_but(&mut self, bytes: u64) -> Result<u64> {
        let device =
            self.backend.device().map_err(|failure| anyhow!("the GPU cannot be filled: {failure}"))?;

        while device.free_bytes() < bytes
            && let Some(span) = self.held.pop()
        {
            device.release(span);
        }
        fill_until_free(device, bytes, &mut self.held);

        Ok(device.free_bytes())
    }
}

fn usable_device(backend: &mut dyn Backend) -> Result<&mut dyn Device> {
    backend.device().map_err(|failure| anyhow!("the GPU cannot be used: {failure}"))
}

/// Runs a job in the way that its choice of engines asks for.
pub(crate) fn perform(context: &mut JobContext, target: Option<DispatchTarget>) {
    match context.job.engines {
        Engines::Torch => as_torch::run(context, target),
        _ => guarded::run(context, target),
    }
}
