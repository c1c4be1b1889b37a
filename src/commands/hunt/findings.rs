//! Keeps one confirmed finding for each kind of failure, and shrinks them in turn.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use convprobe_model::attempt::{Attempt, Outcome};
use convprobe_model::case::axis::Limits;
use convprobe_model::journal::{Exposure, Finding, Record};
use convprobe_worker::protocol::{Guard, Job};

use crate::commands::shrink::finding::{self, Confirmed};
use crate::os::stop;
use crate::runner::Runner;

/// A kind that fresh workers keep failing to repeat is given up after this many tries.
const MAX_UNCONFIRMED: u64 = 4;

/// The findings of a hunt so far.
pub struct HuntFindings {
    by_kind: BTreeMap<String, Finding>,
    /// Those that have not had their turn to be shrunk.
    unshrunk: Vec<Confirmed>,
    /// How often each kind did not happen again in a fresh worker.
    unconfirmed: HashMap<String, u64>,
    /// The kinds that the current case has shown, perhaps in several configurations.
    counted: HashSet<String>,
}

impl HuntFindings {
    /// Starts with those of an earlier run, of which the last of each kind counts.
    pub fn new(earlier: &[Finding]) -> HuntFindings {
        let by_kind = earlier.iter().map(|finding| (finding.kind.clone(), finding.clone())).collect();
        HuntFindings { by_kind, unshrunk: Vec::new(), unconfirmed: HashMap::new(), counted: HashSet::new() }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Finding> {
        self.by_kind.values()
    }

    pub fn into_vec(self) -> Vec<Finding> {
        self.by_kind.into_values().collect()
    }

    pub fn has_unshrunk(&self) -> bool {
        !self.unshrunk.is_empty()
    }

    pub fn begin_case(&mut self) {
        self.counted.clear();
    }

    /// Notes that the current case shows a kind, and returns whether that is news.
    pub fn count_case(&mut self, kind: &str) -> bool {
        let is_first_time = self.counted.insert(kind.into());
        if is_first_time && let Some(finding) = self.by_kind.get_mut(kind) {
            finding.count += 1;
        }
        is_first_time
    }

    /// A kind is confirmed when it is first met, and again when PyTorch is more exposed to it.
    pub fn needs_confirming(&self, kind: &str, attempt: &Attempt) -> bool {
        if self.unconfirmed.get(kind) == Some(&MAX_UNCONFIRMED) {
            return false;
        }
        match self.by_kind.get(kind) {
            Some(finding) => attempt.reach.is_some_and(|reach| reach < finding.worst_pytorch_use()),
            None => true,
        }
    }

    pub fn add_unconfirmed(&mut self, kind: String) {
        *self.unconfirmed.entry(kind).or_default() += 1;
    }

    pub fn add(&mut self, runner: &Runner, confirmed: Confirmed) -> Result<()> {
        let kind = &confirmed.finding.kind;
        let earlier = self.by_kind.remove(kind);
        let waiting = self.unshrunk.iter().position(|other| other.finding.kind == *kind);

        // A case that has been shrunk stays, and this one only shows how exposed PyTorch is.
        if waiting.is_none()
            && let Some(shrunk) = earlier
        {
            let Finding { reach, case, .. } = confirmed.finding;
            return self.keep(runner, Finding { exposed: Some(Exposure { reach, case }), ..shrunk });
        }

        if let Some(place) = waiting {
            self.unshrunk.remove(place);
        }
        self.unshrunk.push(confirmed.clone());
        let count = earlier.map_or(1, |earlier| earlier.count);
        self.keep(runner, Finding { count, ..confirmed.finding })
    }

    fn keep(&mut self, runner: &Runner, finding: Finding) -> Result<()> {
        self.by_kind.insert(finding.kind.clone(), finding.clone());
        runner.events.record(Record::Finding(Box::new(finding)))
    }

    /// Queues what an earlier run found and had no time to shrink.
    pub fn queue_earlier(&mut self, runner: &mut Runner) -> Result<()> {
        for finding in self.by_kind.values().filter(|finding| !finding.minimal) {
            let attempt = Attempt {
                engine: finding.engine.clone(),
                reach: Some(finding.reach),
                ..Attempt::new(finding.pass, finding.outcome)
            };

            for &guard in Guard::ALL {
                let job = Job { guard, ..runner.job(finding.case.clone(), Limits::default()).in_bulk() };
                if let Some(confirmed) = finding::confirm(runner, &job, &attempt, &finding.kind)? {
                    self.unshrunk.push(Confirmed { finding: finding.clone(), ..confirmed });
                    break;
                }
            }
        }
        Ok(())
    }

    /// Shrinks one finding within its share of the time that is `left`.
    pub fn shrink_next(&mut self, runner: &mut Runner, left: Duration) -> Result<()> {
        // Findings that cost no workers go first, and leave what they do not use to the rest.
        self.unshrunk.sort_by_key(|Confirmed { finding, .. }| {
            (finding.outcome != Outcome::Wrong, finding.reach, finding.known.is_some())
        });
        let until = runner.clock().now() + left / self.unshrunk.len() as u32;

        let mut confirmed = self.unshrunk.remove(0);
        confirmed.finding.count = self.by_kind[&confirmed.finding.kind].count;
        let finished = confirmed.shrink(runner, Vec::new(), Some(until));
        self.keep(runner, confirmed.finding)?;

        match finished {
            // Only this finding's share has run out, unless the deadline says otherwise.
            Err(error) if stop::is_out_of_time(&error) => Ok(runner.deadline().check()?),
            other => other,
        }
    }
}
