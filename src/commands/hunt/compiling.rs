//! The cases that wait for plans which compile at run time.
//!
//! Such a plan takes a second, on another of the worker's threads. So a case first runs on the other
//! engines, and comes back for these when they are likely to be ready. That is judged by counting
//! cases, since a clock would make a seed give different hunts.

use std::collections::VecDeque;

use convprobe_model::case::Case;
use convprobe_model::journal::Draw;

/// Compiling takes about as long as running this many small cases.
const CASES_PER_COMPILATION: u64 = 60;
/// With more waiting than this, the first is due whether it is ready or not.
const MAX_WAITING: usize = 30;

/// In the order in which their plans were started.
#[derive(Default)]
pub struct CompileQueue {
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    draw: Draw,
    cases_left: u64,
}

impl CompileQueue {
    pub fn push(&mut self, draw: Draw) {
        self.waiting.push_back(Waiting { draw, cases_left: CASES_PER_COMPILATION });
    }

    pub fn cases(&self) -> impl Iterator<Item = &Case> {
        self.waiting.iter().map(|waiting| &waiting.draw.case)
    }

    /// Notes that one more case has run.
    pub fn advance(&mut self) {
        for waiting in &mut self.waiting {
            waiting.cases_left = waiting.cases_left.saturating_sub(1);
        }
    }

    /// A new worker has to compile everything again.
    pub fn start_over(&mut self) {
        for waiting in &mut self.waiting {
            waiting.cases_left = CASES_PER_COMPILATION;
        }
    }

    /// The first that is due. With `nothing_else_to_do`, all are.
    pub fn take_due(&mut self, nothing_else_to_do: bool) -> Option<Draw> {
        let is_ready = self.waiting.front()?.cases_left == 0;
        if is_ready || nothing_else_to_do || self.waiting.len() > MAX_WAITING {
            return self.waiting.pop_front().map(|waiting| waiting.draw);
        }
        None
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
