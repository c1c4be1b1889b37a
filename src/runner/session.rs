//! One command's use of devices, from the first record of its journal to the last.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use convprobe_model::journal::{End, Environment, GpuEnd, Invocation, PLAIN_FORMAT, Platform, Record};
use convprobe_model::text::shell::command_line;
use convprobe_worker::protocol::{Setup, Target};

use super::Runner;
use super::events::{Event, Events};
use super::options::{DeviceChoice, Host, RunnerOptions};
use super::repro::{self, Repro};
use super::resume::EarlierJournal;
use crate::locate::{self, mix};
use crate::os::stop::{self, Deadline, Stop};
use crate::supervisor::{Supervisor, WorkerPool};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// Opens devices, and gives a `Runner` for each. They share one journal.
pub struct Session {
    host: Host,
    pub options: RunnerOptions,
    pub deadline: Deadline,
    pub events: Events,
    /// The journal to resume, until a runner takes it.
    earlier: Option<EarlierJournal>,
    started: Instant,
    backdated: Duration,
    has_begun: bool,
    /// That of its journal. Set it before the first record.
    pub format: u32,
    /// Every cuDNN, cuBLAS and NVRTC file that a worker has mapped.
    libraries: BTreeSet<String>,
}

/// A device whose first worker is ready.
pub struct OpenDevice {
    pub pool: WorkerPool,
    /// The word for it on a command line.
    name: String,
}

impl Session {
    /// From now on the time runs, and Ctrl-C asks the command to stop.
    pub fn new(
        host: Host,
        options: RunnerOptions,
        events: Events,
        earlier: Option<EarlierJournal>,
    ) -> Result<Session> {
        stop::catch_signals()?;
        Ok(Session {
            deadline: Deadline::after(options.time, host.clock),
            started: host.clock.now(),
            backdated: Duration::ZERO,
            host,
            options,
            events,
            earlier,
            has_begun: false,
            format: PLAIN_FORMAT,
            libraries: BTreeSet::new(),
        })
    }

    /// Calls `work` on the one device that the options choose.
    pub fn on_device<T>(&mut self, work: impl FnOnce(&mut Runner) -> Result<T>) -> Result<T> {
        let cudnn = self.find_cudnn()?;
        let device = self.open_chosen_device(cudnn.as_deref())?;
        self.ensure_resumable(&device.pool.platform)?;
        self.work_on(device, work)
    }

    /// At least one, so that the attempt to open that says why there is none.
    pub(super) fn count_gpus(&self) -> Result<usize> {
        Ok((self.host.count_gpus)(self.deadline)?.max(1))
    }

    /// `None` where only the CPU is wanted, so that nothing is fetched for it.
    pub(super) fn find_cudnn(&self) -> Result<Option<PathBuf>> {
        if self.options.device == DeviceChoice::Cpu {
            return Ok(None);
        }
        locate::cudnn_within(self.options.cudnn.as_deref(), self.deadline).map(Some)
    }

    /// Starts a worker on a GPU, or without a cuDNN on the CPU.
    pub fn open_device(&self, name: &str, cudnn: Option<&Path>) -> Result<OpenDevice> {
        self.open_device_within(name, cudnn, self.deadline)
    }

    /// The same, for work that has to end before the whole command does.
    pub(super) fn open_device_within(
        &self,
        name: &str,
        cudnn: Option<&Path>,
        deadline: Deadline,
    ) -> Result<OpenDevice> {
        let target = match cudnn {
            Some(cudnn) => Target::Gpu { device: name.into(), cudnn: cudnn.into() },
            None => Target::Cpu,
        };
        let mut torch = self.options.torch.clone();
        if !self.options.is_torch_named {
            torch.version = cudnn.and_then(locate::pytorch::version_beside).unwrap_or_default();
        }
        let setup = Setup { target, torch };

        let pool = WorkerPool::start(Rc::clone(&self.host.launcher), setup, deadline, self.options.force)?;
        Ok(OpenDevice { pool, name: name.into() })
    }

    fn open_chosen_device(&self, cudnn: Option<&Path>) -> Result<OpenDevice> {
        let name = match &self.options.device {
            DeviceChoice::Cpu => "cpu",
            DeviceChoice::Gpu(name) => name,
            DeviceChoice::All | DeviceChoice::Auto | DeviceChoice::Any => "0",
        };
        let reason = match self.open_device(name, cudnn) {
            Err(error) if stop::is_no_answer(&error) => error,
            opened => return opened,
        };

        match self.options.device {
            DeviceChoice::Any => {}
            DeviceChoice::Auto => {
                self.events
                    .note(&format!("using the CPU, which says nothing about cuDNN, because {reason}"))?;
            }
            _ => bail!(without_a_gpu(&reason.to_string())),
        }
        self.open_device("cpu", None)
    }

    /// Results from another kind of card, driver or cuDNN, or under other variables, must not be mixed in.
    fn ensure_resumable(&self, platform: &Platform) -> Result<()> {
        let Some(EarlierJournal { environment: earlier, .. }) = &self.earlier else { return Ok(()) };

        let then = earlier.platform.summary();
        let now = platform.summary();
        ensure!(then == now, "--resume: the journal was written on {then}, but this is {now}");

        let variables = self.environment(platform).variables;
        for name in earlier.variables.keys().chain(variables.keys()) {
            let setting = |value: Option<&String>| match value {
                Some(value) => format!("{name}={value}"),
                None => format!("{name} unset"),
            };
            let then = setting(earlier.variables.get(name));
            let now = setting(variables.get(name));
            ensure!(then == now, "--resume: the journal was written with {then}, but this runs with {now}");
        }
        Ok(())
    }

    pub(super) fn work_on<T>(
        &mut self,
        device: OpenDevice,
        work: impl FnOnce(&mut Runner) -> Result<T>,
    ) -> Result<T> {
        let platform = &device.pool.platform;
        self.begin(platform)?;
        if self.options.device != DeviceChoice::Any {
            self.events.emit(Event::DeviceOpened(platform))?;
        }

        let mut files: BTreeSet<String> =
            platform.cudnn.iter().flat_map(|cudnn| cudnn.files.clone()).collect();
        let has_warned = warn_of_a_mix(&self.events, &files)?;

        self.with_runner(device, |runner| {
            let result = work(runner);
            // A part that cuDNN loads late shows only in what the workers had mapped by the end.
            if !has_warned {
                files.extend(runner.supervisor.pool.libraries().iter().cloned());
                warn_of_a_mix(&runner.events, &files)?;
            }
            result
        })
    }

    /// Records where the results that follow are from.
    pub fn begin(&mut self, platform: &Platform) -> Result<()> {
        if !self.has_begun {
            self.events.emit(Event::Begun)?;
            self.has_begun = true;
        }
        if self.earlier.is_some() {
            return Ok(());
        }
        self.events.record(Record::Environment(self.environment(platform)))
    }

    /// Counts work that was done before the session was opened.
    pub fn backdate(&mut self, time: Duration) {
        self.backdated = time;
    }

    /// Whether the journal has its first record.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// Lends `work` a runner for the device. Call `begin` first.
    pub fn with_runner<T>(&mut self, device: OpenDevice, work: impl FnOnce(&mut Runner) -> T) -> T {
        let OpenDevice { pool, name } = device;
        let mut options = self.options.clone();
        options.torch.version = pool.platform.torch.unwrap_or_default();

        let mut runner = Runner {
            environment: self.environment(&pool.platform),
            repro: Repro::new(&pool.platform, &name, &options),
            supervisor: Supervisor::new(pool, self.options.timeout.unwrap_or(DEFAULT_TIMEOUT)),
            options,
            events: self.events.clone(),
            earlier: self.earlier.take(),
            resumed: Rc::default(),
        };

        let result = work(&mut runner);
        self.libraries.extend(runner.supervisor.pool.libraries().iter().cloned());
        result
    }

    /// Ends the journal, if it has begun. `stopped` says why work was left undone.
    pub fn end(self, exit: u8, stopped: Option<String>, gpus: Vec<GpuEnd>) -> Result<()> {
        if !self.has_begun {
            return Ok(());
        }
        self.events.record(Record::End(End {
            exit,
            seconds: (self.backdated + self.host.clock.since(self.started)).as_secs_f64(),
            stopped,
            libraries: self.libraries.into_iter().collect(),
            gpus,
        }))
    }

    fn environment(&self, platform: &Platform) -> Environment {
        let started = SystemTime::now() - self.backdated;
        Environment {
            format: self.format,
            convprobe: env!("CARGO_PKG_VERSION").into(),
            started: humantime::format_rfc3339_seconds(started).to_string(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            command: command_line(&self.host.arguments),
            invocation: Invocation::of(&self.host.arguments),
            seed: self.options.seed,
            platform: platform.clone(),
            variables: repro::variables().into_iter().collect(),
        }
    }
}

/// The end of a command that could open no GPU.
pub(super) fn without_a_gpu(reason: &str) -> Stop {
    Stop::NoAnswer(format!("{reason}\nTo try convprobe without a GPU, add --device cpu."))
}

/// Returns whether cuDNN's mapped files come from several releases.
fn warn_of_a_mix(events: &Events, files: &BTreeSet<String>) -> Result<bool> {
    let Some(mix) = mix::among(files) else { return Ok(false) };
    events.emit(Event::Warning(&format!("{mix}\n{}", mix::REMEDY)))?;
    Ok(true)
}
