//! What a supervisor and its worker say to each other, one JSON line at a time.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::case::axis::Limits;
use crate::case::{Case, Pass};
use crate::device::Tag;
use crate::journal::{Api, Attempt, MemoryUse, Platform, Step};
use crate::torch;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Cpu,
    Gpu { device: String, cudnn: PathBuf },
}

/// The first line that a worker reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub target: Target,
    pub torch: torch::Settings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Engines {
    #[default]
    Torch,
    All,
    Pinned(Tag),
}

impl FromStr for Engines {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Engines> {
        Ok(match text.to_lowercase().as_str() {
            "torch" => Engines::Torch,
            "all" => Engines::All,
            tag => Engines::Pinned(tag.parse()?),
        })
    }
}

impl fmt::Display for Engines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Engines::Torch => f.write_str("torch"),
            Engines::All => f.write_str("all"),
            Engines::Pinned(tag) => tag.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub case: Case,
    pub api: Api,
    pub engines: Engines,
    pub limits: Limits,
    pub seed: u64,
    pub check: bool,
    /// Also time each plan, and test its numerical promises, on real-valued data.
    pub measure: bool,
    /// An errata file's path and rules, which replace the environment's for this job.
    pub errata: Option<(String, Vec<torch::errata::Rule>)>,
    /// Engines to leave out, each with its operation.
    pub shunned: Vec<(Pass, i64)>,
    /// Once an engine has cost a worker, leave out its other configurations.
    pub shuns_failures: bool,
    /// Engines that an earlier worker has dealt with.
    pub done: Vec<String>,
    /// Cases that come next, whose plans are worth building now.
    pub upcoming: Vec<Case>,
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
            shunned: Vec::new(),
            shuns_failures: false,
            done: Vec::new(),
            upcoming: Vec::new(),
        }
    }

    /// The same job on other engines. A tag belongs to one interface.
    pub fn on(self, engines: Engines) -> Job {
        let api = if let Engines::Pinned(tag) = &engines { tag.api } else { self.api };
        Job { api, engines, ..self }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Run(Job),
    /// Go through the job's allocations and plans without executing. `held_at` is the memory
    /// limit that the ballast now sets, which need not be the job's.
    Rehearse {
        job: Job,
        held_at: Option<u64>,
    },
    /// Become the ballast: hold all but this much of the card.
    Leave(u64),
    WhoElse,
}

/// Where a worker is. If it dies or hangs, this is what gets the blame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub pass: Pass,
    pub step: Step,
    pub engine: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Done {
    pub memory: MemoryUse,
    pub libraries: Vec<String>,
    /// An error may have left state behind that would spoil the next trial.
    pub spoiled: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Ready(Platform),
    /// The worker cannot do its job at all, and why.
    Unusable(String),
    At(Position),
    Attempt(Attempt),
    Done(Done),
    Left(u64),
    Occupant(Option<String>),
}
