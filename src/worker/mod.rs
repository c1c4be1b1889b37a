//! The process that touches the device. It may crash or hang; its supervisor will not.

mod as_torch;
mod exhaustive;
mod guarded;
mod measure;
mod placement;
pub mod protocol;
mod rehearsal;
mod stage;
mod stress;

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::case::Pass;
use crate::device::cpu::{self, Cpu};
use crate::device::cuda::{Gpu, Libraries, mapped_libraries, nvml};
use crate::device::{Device, Failure, Memory, Side, Span, fill_until_free};
use crate::journal::{Cudnn, DeviceInfo, DeviceKind, Outcome, Platform};
use crate::text;
use crate::torch::{Policy, dispatch};
use protocol::{Done, Engines, Event, Job, Position, Request, Setup, Target};
use rehearsal::Rehearsal;
use stage::Stage;
use stress::Burner;

/// The CPU device only shows how a stress test works, so it takes little.
const CPU_STRESS_BYTES: u64 = 16 * text::MIB;

/// Serves the supervisor on standard input, which is a socket: cuDNN may log to standard output.
pub fn serve() -> Result<()> {
    // This ends a worker that is stuck in the driver. If the supervisor is gone already, the
    // first read or write does.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut send = |event: Event| {
        let line = serde_json::to_string(&event).expect("events are plain data") + "\n";
        if (&socket).write_all(line.as_bytes()).is_err() {
            std::process::exit(1);
        }
    };
    let mut lines = BufReader::new(&socket).lines();
    let setup = serde_json::from_str(&lines.next().context("a worker is started by convprobe itself")??)?;
    let served = Worker::start(setup).and_then(|mut worker| {
        send(Event::Ready(worker.platform.clone()));
        lines.try_for_each(|line| worker.answer(serde_json::from_str(&line?)?, &mut send))
    });
    if let Err(error) = served {
        send(Event::Unusable(format!("{error:#}")));
    }
    Ok(())
}

struct Worker {
    platform: Platform,
    policy: Policy,
    libraries: Option<Libraries>,
    /// Opened by the first request that needs it, so that a spare worker takes no device memory.
    gpu: Option<Gpu>,
    ballast: Vec<Span>,
    /// A stress test, with the CPU device if it runs on that.
    stress: Option<(Burner, Cpu)>,
}

impl Worker {
    fn start(Setup { target, torch }: Setup) -> Result<Worker> {
        let libraries = match &target {
            Target::Cpu => None,
            Target::Gpu { device, cudnn } => Some(Libraries::load(device, cudnn)?),
        };
        let policy =
            Policy { settings: torch, cudnn_version: libraries.as_ref().map_or(0, Libraries::cudnn_version) };
        let platform = libraries.as_ref().map_or_else(cpu_platform, gpu_platform);
        Ok(Worker { platform, policy, libraries, gpu: None, ballast: Vec::new(), stress: None })
    }

    fn answer(&mut self, request: Request, send: &mut dyn FnMut(Event)) -> Result<()> {
        let last = match request {
            Request::Run(job) => {
                let done = self.work(&job, None, send)?;
                // Reading the process's map takes as long as some trials do.
                let is_due = !job.in_bulk || job.case.passes.len() == Pass::ALL.len();
                Event::Done(Done { libraries: if is_due { mapped_libraries() } else { Vec::new() }, ..done })
            }
            Request::Rehearse { mut job, held_at } => {
                // Timing cannot be rehearsed; the first plan that fits stands in for the fastest.
                (job.case.benchmark, job.check, job.measure) = (false, false, false);
                let shift =
                    job.limits.memory.zip(held_at).map_or(0, |(wanted, held)| wanted as i64 - held as i64);
                Event::Done(self.work(&job, Some(shift), send)?)
            }
            Request::Load(load) => {
                self.stress = Some((Burner::new(load), Cpu::new(CPU_STRESS_BYTES)));
                let (burner, device) = self.stress()?;
                Event::Round(burner.set_up(device))
            }
            Request::Burn(time) => {
                let (burner, device) = self.stress()?;
                Event::Round(burner.burn(device, time, &mut |_, _, _| {}))
            }
            Request::Leave(bytes) => Event::Left(self.leave(bytes)?),
            Request::WarmUp => {
                // Whatever goes wrong here goes wrong again, and is reported, in the first job.
                let _ = self
                    .libraries
                    .as_ref()
                    .map(|libraries| open(libraries, &mut self.gpu)?.use_handle(Side::Forward));
                return Ok(());
            }
            Request::WhoElse => {
                Event::Occupant(self.libraries.as_ref().and_then(|loaded| nvml::occupant(&loaded.card.uuid)))
            }
        };
        send(last);
        Ok(())
    }

    /// Runs a job, or rehearses it with `rehearsal` more bytes than are really free.
    fn work(&mut self, job: &Job, rehearsal: Option<i64>, send: &mut dyn FnMut(Event)) -> Result<Done> {
        let position = Position::at_the_start(job);
        send(Event::At(position.clone()));
        let card_bytes = self.platform.device.memory_bytes;
        let free_at_start = job.limits.memory.unwrap_or(card_bytes);
        ensure!(
            job.limits.free <= Some(free_at_start),
            "--free is more than the {} that there is",
            text::bytes(free_at_start)
        );
        let mut cpu;
        let mut device: &mut dyn Device = match &self.libraries {
            None => {
                ensure!(
                    free_at_start <= card_bytes,
                    "--memory: the CPU device can use at most {}",
                    text::bytes(card_bytes)
                );
                cpu = Cpu::new(free_at_start);
                &mut cpu
            }
            Some(libraries) => match open(libraries, &mut self.gpu) {
                Ok(gpu) => {
                    gpu.keep_mappings(job.in_bulk);
                    gpu
                }
                Err(failure) if failure.outcome == Outcome::Oom => {
                    send(Event::Attempt(stage::failed(&position, failure)));
                    return Ok(Done { spoiled: true, ..Done::default() });
                }
                Err(failure) => bail!("the GPU cannot be used: {failure}"),
            },
        };
        let mut pretence;
        if let Some(shift) = rehearsal {
            pretence = Rehearsal::new(device, shift, job.limits.free.is_some());
            device = &mut pretence;
        }
        let mut policy = self.policy.clone();
        policy.settings.errata = job.errata.clone().map(|(_, rules)| rules).or(policy.settings.errata);
        let mut stage = Stage::new(device, job, &policy, free_at_start, send);
        stage.builds_ahead &= rehearsal.is_none();
        perform(&mut stage, dispatch::Platform::of(&self.platform));
        // A rehearsal executes nothing, so its errors leave nothing behind.
        Ok(Done { spoiled: stage.done.spoiled && rehearsal.is_none(), ..stage.done })
    }

    fn stress(&mut self) -> Result<(&mut Burner, &mut dyn Device)> {
        let (burner, cpu) = self.stress.as_mut().context("no load was set up")?;
        let Some(libraries) = &self.libraries else { return Ok((burner, cpu)) };
        let gpu = open(libraries, &mut self.gpu)
            .map_err(|failure| anyhow::anyhow!("the GPU cannot be used: {failure}"))?;
        Ok((burner, gpu))
    }

    fn leave(&mut self, bytes: u64) -> Result<u64> {
        let libraries = self.libraries.as_ref().context("only a GPU takes ballast")?;
        let gpu = open(libraries, &mut self.gpu)
            .map_err(|failure| anyhow::anyhow!("the GPU cannot be filled: {failure}"))?;
        while gpu.free_bytes() < bytes
            && let Some(span) = self.ballast.pop()
        {
            gpu.release(span);
        }
        fill_until_free(gpu, bytes, &mut self.ballast);
        Ok(gpu.free_bytes())
    }
}

fn perform(stage: &mut Stage, platform: Option<dispatch::Platform>) {
    match stage.job.engines {
        Engines::Torch => as_torch::run(stage, platform),
        _ => guarded::run(stage, platform),
    }
}

fn open<'a>(libraries: &Libraries, gpu: &'a mut Option<Gpu>) -> Result<&'a mut Gpu, Failure> {
    match gpu {
        Some(gpu) => Ok(gpu),
        None => Ok(gpu.insert(libraries.open()?)),
    }
}

fn cpu_platform() -> Platform {
    let device = DeviceInfo {
        kind: DeviceKind::Cpu,
        name: "CPU (convprobe's own im2col, not cuDNN)".into(),
        uuid: None,
        memory_bytes: cpu::usable_memory(),
        capability: None,
        visible: 1,
    };
    Platform { device, driver: None, cuda: None, cudnn: None }
}

fn gpu_platform(libraries: &Libraries) -> Platform {
    let (card, files) = (&libraries.card, mapped_libraries());
    let path = files
        .iter()
        .find(|file| file.contains("/libcudnn.so"))
        .or(files.first())
        .cloned()
        .unwrap_or_default();
    let device = DeviceInfo {
        kind: DeviceKind::Gpu,
        name: card.name.clone(),
        uuid: Some(card.uuid.clone()),
        memory_bytes: card.memory,
        capability: Some(card.capability),
        visible: card.among,
    };
    let cudnn = Some(Cudnn::new(libraries.cudnn_version(), path, files));
    Platform { device, driver: nvml::driver_version(), cuda: Some(card.cuda.clone()), cudnn }
}

#[cfg(test)]
mod tests;
