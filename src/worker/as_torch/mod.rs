//! Runs a layer as PyTorch would: its allocations, handles and choice of plan, in its order.

mod graph;
mod legacy;

use std::collections::HashMap;

use super::stage::{Stage, role};
use crate::case::{Case, Conv, FULL_ALIGNMENT, Operand, Pass};
use crate::device::{Buffers, Content, Failure, Offer, Side, Span, fill_until_free};
use crate::journal::{Api, Attempt, Outcome, Step};
use crate::torch::allocator::CachingAllocator;
use crate::torch::dispatch;

struct Layer<'s, 'a> {
    stage: &'s mut Stage<'a>,
    case: Case,
    allocator: CachingAllocator,
    tensors: HashMap<Step, Span>,
    ballast: Vec<Span>,
    /// The most telling reason why a plan of this pass was given up.
    setback: Option<Attempt>,
}

/// Stops at the first pass that would raise an exception.
pub fn run(stage: &mut Stage, platform: Option<dispatch::Platform>) {
    let notes = platform
        .map(|platform| dispatch::notes(&stage.job.case, stage.job.api, platform))
        .unwrap_or_default();
    let case = dispatch::as_dispatched(&stage.job.case);
    let mut layer = Layer {
        stage,
        case,
        allocator: CachingAllocator::default(),
        tensors: HashMap::new(),
        ballast: Vec::new(),
        setback: None,
    };
    for pass in layer.case.passes.clone() {
        let conv = Conv::new(&layer.case, pass);
        let mut attempt = layer.run_pass(pass, &conv).unwrap_or_else(|failure| layer.stage.failed(failure));
        let raises = !matches!(attempt.outcome, Outcome::Ok | Outcome::Wrong);
        if attempt.outcome == Outcome::Unsupported {
            attempt.outcome = Outcome::Error;
        }
        attempt.notes.extend(notes.clone());
        layer.stage.report(attempt);
        layer.stage.device.drop_reference();
        layer.stage.device.forget(&conv, None);
        if raises {
            break;
        }
    }
    let Layer { stage, mut allocator, ballast, .. } = layer;
    stage.measure_memory(allocator.reserved() + ballast.iter().map(|span| span.bytes).sum::<u64>());
    allocator.release_all(stage.device);
    ballast.into_iter().for_each(|span| stage.device.release(span));
}

impl Layer<'_, '_> {
    fn run_pass(&mut self, pass: Pass, conv: &Conv) -> Result<Attempt, Failure> {
        self.stage.begin(pass, None);
        self.setback = None;
        if self.tensors.is_empty() {
            self.enter_forward()?;
        }
        let buffers = self.allocate_for(pass)?;
        if pass != Pass::Fwd {
            self.stage.at(Step::Handle).use_handle(Side::Backward)?;
        }
        self.stage.fastest_ms = None;
        match self.stage.job.api {
            Api::Graph => self.run_plan(pass, conv, buffers),
            Api::Legacy => self.run_algorithm(pass, conv, buffers),
        }
    }

    /// Forward's tensors and handle exist even when only a backward pass is asked for.
    fn enter_forward(&mut self) -> Result<(), Failure> {
        self.allocate_for(Pass::Fwd)?;
        if let Some(free) = self.stage.job.limits.free {
            for pass in self.case.passes.clone() {
                self.allocate_for(pass)?;
            }
            fill_until_free(self.stage.device, free, &mut self.ballast);
        }
        self.stage.at(Step::Handle).use_handle(Side::Forward)?;
        self.stage.at(Step::Plan);
        self.stage.build_ahead();
        Ok(())
    }

    fn allocate_for(&mut self, pass: Pass) -> Result<Buffers, Failure> {
        let conv = Conv::new(&self.case, pass);
        let mut operands = Operand::ALL;
        operands.sort_by_key(|&operand| role(&self.case, pass, operand));
        let mut buffers = Buffers::default();
        for operand in operands {
            buffers.tensors[operand as usize] =
                self.tensor(role(&self.case, pass, operand), conv.bytes(operand))?;
        }
        Ok(buffers)
    }

    fn tensor(&mut self, role: Step, bytes: u64) -> Result<Span, Failure> {
        if let Some(&span) = self.tensors.get(&role) {
            return Ok(span);
        }
        self.stage.done.memory.tensors += bytes;
        // A tensor with less than full alignment is a view into a larger one.
        let offset = self.case.alignment % FULL_ALIGNMENT;
        let block = self.allocator.allocate(self.stage.at(role), bytes + offset)?;
        Ok(*self.tensors.entry(role).or_insert(Span { address: block.address + offset, bytes }))
    }

    fn first_that_runs(
        &mut self,
        pass: Pass,
        conv: &Conv,
        buffers: Buffers,
        offers: &[Offer],
    ) -> Option<Attempt> {
        for offer in offers {
            self.stage.begin(pass, Some(&offer.tag));
            let mut workspace_bytes = None;
            let result = self.try_plan(conv, buffers, offer, &mut workspace_bytes);
            let attempt =
                Attempt { workspace_bytes, ..result.unwrap_or_else(|failure| self.stage.failed(failure)) };
            // PyTorch does not wait for its kernels, so a plan that faults is one that it keeps.
            if matches!(attempt.outcome, Outcome::Ok | Outcome::Wrong | Outcome::Fault) {
                return Some(Attempt { chosen: true, ..attempt });
            }
            self.stage.device.forget(conv, Some(&offer.tag));
            self.swallow(attempt);
        }
        None
    }

    fn try_plan(
        &mut self,
        conv: &Conv,
        buffers: Buffers,
        offer: &Offer,
        workspace_bytes: &mut Option<u64>,
    ) -> Result<Attempt, Failure> {
        let bytes = *workspace_bytes.insert(self.stage.at(Step::Plan).build(conv, &offer.tag)?);
        self.stage.allow_workspace(bytes)?;
        let workspace = self.allocator.allocate(self.stage.device, bytes)?;
        let attempt = self.execute(conv, &Buffers { workspace, ..buffers }, offer);
        self.allocator.free(workspace);
        attempt
    }

    fn execute(&mut self, conv: &Conv, buffers: &Buffers, offer: &Offer) -> Result<Attempt, Failure> {
        self.stage.fill(&self.stage.sources(conv, buffers))?;
        if self.stage.job.check {
            self.stage.fill(&[(buffers.tensor(conv.result()), Content::Poison)])?;
        }
        let timing = self.stage.at(Step::Execute).execute(conv, &offer.tag, buffers)?;
        let mut attempt = self.stage.attempt();
        self.stage.check_values(conv, buffers, &mut attempt)?;
        self.stage.measure(conv, offer, buffers, timing, &mut attempt)?;
        Ok(attempt)
    }

    /// A measured run searches on real-valued data, as PyTorch does.
    fn fill_for_a_search(&mut self, conv: &Conv, buffers: &Buffers) -> Result<(), Failure> {
        match self.stage.job.measure {
            true => self.stage.fill_with_reals(conv, buffers),
            false => self.stage.fill(&self.stage.sources(conv, buffers)),
        }
    }

    /// The largest workspace that looks possible.
    fn available(&mut self) -> u64 {
        self.stage.device.free_bytes().max(self.allocator.largest_free_block())
    }

    fn swallow(&mut self, attempt: Attempt) {
        if attempt.outcome != Outcome::Ok
            && self.setback.as_ref().is_none_or(|setback| attempt.outcome > setback.outcome)
        {
            self.setback = Some(attempt.clone());
        }
        self.stage.report(Attempt { swallowed: true, ..attempt });
    }

    fn no_engine(&mut self, pass: Pass, exception: &str) -> Attempt {
        let mut message = exception.to_string();
        let mut attempt = Attempt { step: Some(Step::Plan), ..Attempt::new(pass, Outcome::Error) };
        if let Some(Attempt { engine: Some(engine), message: Some(reason), status, step, .. }) =
            self.setback.take()
        {
            message += &format!(" ({engine}: {reason})");
            (attempt.status, attempt.step) = (status, step);
        }
        Attempt { message: Some(message), ..attempt }
    }
}
