//! What a supervisor and its worker say to each other, one JSON line at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use convprobe_model::attempt::{Attempt, MemoryUse, PytorchUse, Step};
use convprobe_model::case::axis::Limits;
use convprobe_model::case::{Case, Pass};
use convprobe_model::engine::{Api, Engines, Offer};
use convprobe_model::journal::{Incident, Loss, LossKind, Platform};
use convprobe_model::named_enum;
use convprobe_model::torch::{TorchSettings, errata};
use serde::{Deserialize, Serialize};

/// A job's `budget` when the user has set no time.
pub const DEFAULT_BUDGET: Duration = Duration::from_secs(10);

/// What a worker runs its jobs on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    /// convprobe's own convolutions, which need neither a driver nor cuDNN.
    Cpu,
    /// One card and one cuDNN.
    Gpu {
        /// An index or the start of a UUID.
        device: String,
        /// The main library, as a path or as a name for the system's loader.
        cudnn: PathBuf,
    },
}

/// The first line that a worker reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// It stays the same for the worker's life.
    pub target: Target,
    /// What the user's environment changes in PyTorch's choice of engines.
    pub torch: TorchSettings,
}

named_enum! {
    /// The end of a buffer that touches unmapped memory. A mapping is too coarse for both to.
    #[derive(Default)]
    Guard {
        #[default]
        End = "end",
        Start = "start",
    }
}

impl Guard {
    /// The opposite end.
    pub fn other(self) -> Guard {
        match self {
            Guard::End => Guard::Start,
            Guard::Start => Guard::End,
        }
    }
}

/// Whether a job between guards runs the engines that compile at run time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Compiled {
    /// They run with the others.
    Included,
    /// Only the others run.
    LeftOut,
    /// Only they run.
    Alone,
}

impl Compiled {
    /// Whether the job runs this offer.
    pub fn admits(self, offer: &Offer) -> bool {
        match self {
            Compiled::Included => true,
            Compiled::LeftOut => !offer.compiles,
            Compiled::Alone => offer.compiles,
        }
    }
}

/// One case, and all that a worker needs to know about how to run it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// With `Engines::Torch` all of its passes are run, and otherwise only the first.
    pub case: Case,
    /// Which of cuDNN's interfaces is used.
    pub api: Api,
    /// Whether to follow PyTorch's choice, or to run engines one by one between guards.
    pub engines: Engines,
    /// How much memory and workspace there may be.
    pub limits: Limits,
    /// Selects the tensors' values.
    pub seed: u64,
    /// Compare each result with the reference.
    pub check: bool,
    /// Also time each plan, and test its numerical promises, on real-valued data.
    pub measure: bool,
    /// An errata file's path and rules, which replace the environment's for this job.
    pub errata: Option<(String, Vec<errata::Rule>)>,
    /// Engines to leave out, each with its operation.
    pub excluded: Vec<(Pass, i64)>,
    /// Engines of which only the configuration runs that PyTorch would try first, if any is.
    pub excluded_unless_chosen: Vec<(Pass, i64)>,
    /// Once an engine has cost a worker, leave out its other configurations.
    pub excludes_failures: bool,
    /// It has no effect with `Engines::Torch`, which places buffers as PyTorch does.
    pub guard: Guard,
    /// What to do about the engines that compile at run time.
    pub compiled: Compiled,
    /// The time for each pass's settings under `Engines::Exhaustive`.
    pub budget: Duration,
    /// Once a pass has used up the budget, leave out even the engines that the heuristics offer.
    pub stops_at_budget: bool,
    /// One of thousands: its times do not matter, and its mappings are kept for the next.
    pub in_bulk: bool,
    /// Engines that an earlier worker has dealt with.
    pub done: Vec<String>,
    /// Cases that come soon, whose plans are worth compiling now.
    pub upcoming: Vec<Case>,
    /// The very next cases, whose heuristics and other plans are worth preparing too.
    pub prefetch: Vec<Case>,
}

impl Job {
    /// The case as PyTorch would run it, checked.
    pub fn new(case: Case) -> Job {
        Job {
            case,
            api: Api::Graph,
            engines: Engines::Torch,
            limits: Limits::default(),
            seed: 0,
            check: true,
            measure: false,
            errata: None,
            excluded: Vec::new(),
            excluded_unless_chosen: Vec::new(),
            excludes_failures: false,
            guard: Guard::End,
            compiled: Compiled::Included,
            budget: DEFAULT_BUDGET,
            stops_at_budget: false,
            in_bulk: false,
            done: Vec::new(),
            upcoming: Vec::new(),
            prefetch: Vec::new(),
        }
    }

    /// For trials by the thousand. PyTorch's own choice is among all engines, so it gets no run of its own.
    pub fn in_bulk(self) -> Job {
        let engines = if self.engines == Engines::Torch { Engines::All } else { self.engines.clone() };
        Job { in_bulk: true, excludes_failures: true, ..self }.with_engines(engines)
    }

    /// The same job on other engines. A tag belongs to one interface.
    pub fn with_engines(self, engines: Engines) -> Job {
        let api = if let Engines::Pinned(tag) = &engines { tag.api } else { self.api };
        Job { api, engines, ..self }
    }
}

/// What a stress test runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StressPlan {
    /// Their passes take turns.
    pub cases: Vec<Case>,
    /// Selects the tensors' values.
    pub seed: u64,
    /// Keep making and destroying handles, plans and buffers, in place of running the same ones.
    pub churns: bool,
    /// Hash every output and compare it with the right one.
    pub verifies: bool,
}

/// What happened while a load was set up, or in one stretch of it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StressRound {
    /// The check of each engine before it was used. A churning load gives only those that failed.
    pub proofs: Vec<(Case, Attempt)>,
    /// The passes that did not fit, or had no engine to trust.
    pub left_out: Vec<String>,
    /// How many convolutions ran.
    pub iterations: u64,
    /// The floating-point operations of all of them.
    pub flops: f64,
    /// How long the round took, on the worker's clock.
    pub seconds: f64,
    /// The wrong iterations that were looked into.
    pub incidents: Vec<Incident>,
    /// What ended the round, if anything did.
    pub loss: Option<Loss>,
    /// The device memory that was free at the end.
    pub free_bytes: u64,
    /// The worker's resident memory at the end.
    pub host_bytes: Option<u64>,
    /// How many handles this worker has destroyed.
    pub handles: u64,
}

impl StressRound {
    /// Stands in for the round of a worker that died or hung.
    pub fn lost(kind: LossKind, message: String) -> StressRound {
        StressRound {
            loss: Some(Loss { gpu: String::new(), kind, running: None, message }),
            ..StressRound::default()
        }
    }
}

/// What a supervisor asks of a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Choose and check the engines of a stress test. The reply is `Round`.
    PrepareLoad(StressPlan),
    /// Run the load for about this long. The reply is `Round`.
    RunLoad(Duration),
    /// The replies are `At` for each step and `Attempt` for each result, and then `Done`.
    Run(Job),
    /// Go through the job's allocations and plans without executing. The replies are as for `Run`.
    DryRun {
        /// The job to predict.
        job: Job,
        /// The memory limit that is now in force, which need not be the job's.
        held_at: Option<u64>,
    },
    /// Hold all but this much of the card, to set a memory limit for other workers. The reply is `FreeBytes`.
    HoldAllBut(u64),
    /// Ask whether anyone else is using the card. The reply is `Occupant`.
    FindOccupant,
    /// Make the context and a handle now. There is no reply.
    WarmUp,
    /// Load these libraries now, since cuDNN has needed them in other workers. There is no reply.
    Preload(BTreeSet<String>),
}

/// Where a worker is. If it dies or hangs, this is what gets the blame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The pass that is being run.
    pub pass: Pass,
    /// The step that is about to be taken.
    pub step: Step,
    /// The engine's tag, unless the step is for the whole pass.
    pub engine: Option<String>,
    /// Whether PyTorch would use that engine, if it faults.
    pub reach: Option<PytorchUse>,
}

impl Position {
    /// Where a worker is until it announces a step.
    pub fn at_the_start(job: &Job) -> Position {
        Position { pass: job.case.passes[0], step: Step::Context, engine: None, reach: None }
    }
}

/// What a job took, beyond the results of its attempts.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JobDone {
    /// The device memory in use before the job's buffers were released.
    pub memory: MemoryUse,
    /// The cuDNN, cuBLAS and NVRTC files that are mapped. Most jobs in bulk leave this empty.
    pub libraries: Vec<String>,
    /// The time spent on each step.
    #[serde(default)]
    pub seconds: BTreeMap<Step, f64>,
    /// An error may have left state behind that would change the next trial's result.
    pub needs_restart: bool,
}

/// What a worker tells its supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The libraries are loaded. This answers the `Setup`.
    Ready(Platform),
    /// The worker cannot do its job at all, and why.
    Unusable(String),
    /// It is about to take this step.
    At(Position),
    /// The result of one engine, or of a pass that got no further.
    Attempt(Attempt),
    /// The job is over.
    Done(JobDone),
    /// A load was set up, or has run for a while.
    Round(StressRound),
    /// How many bytes are really left free.
    FreeBytes(u64),
    /// A phrase that names who is using the card, if anyone is.
    Occupant(Option<String>),
}
