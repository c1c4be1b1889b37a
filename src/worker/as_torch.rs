//! Runs a layer as PyTorch would: its allocations, handles and choice of plan, in its order.

use std::collections::HashMap;

use super::stage::{Stage, role};
use crate::case::{Case, Conv, Operand, Pass};
use crate::device::{Buffers, Content, Failure, Offer, Side, Span, fill_until_free};
use crate::journal::{Attempt, Outcome, Step};
use crate::torch::allocator::CachingAllocator;
use crate::torch::{BENCHMARK_LIMIT, dispatch};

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
    let notes = platform.map(|platform| dispatch::notes(&stage.job.case, platform)).unwrap_or_default();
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
        self.stage.fill(&self.stage.sources(conv, &buffers))?;
        self.stage.at(Step::Plan);
        if self.case.benchmark {
            let offers = self.stage.offers(&self.case, conv)?;
            let ranked = self.benchmark(pass, conv, buffers, offers)?;
            let chosen = self.first_that_runs(pass, conv, buffers, &ranked);
            return Ok(chosen.unwrap_or_else(|| self.no_engine(pass, "FIND")));
        }
        for list in self.stage.policy.heuristics(&self.case) {
            self.stage.begin(pass, None);
            let mut offers = self.stage.at(Step::Plan).offers(conv, list)?;
            offers.retain(|offer| self.stage.policy.accepts(&self.case, conv, offer));
            if let Some(chosen) = self.first_that_runs(pass, conv, buffers, &offers) {
                return Ok(chosen);
            }
        }
        Ok(self.no_engine(pass, "GET"))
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
        let offset = self.case.alignment % 512;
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
        if self.stage.job.check {
            self.stage.fill(&[(buffers.tensor(conv.result()), Content::Poison)])?;
        }
        let timing = self.stage.at(Step::Execute).execute(conv, &offer.tag, buffers)?;
        let mut attempt = self.stage.attempt();
        self.stage.check_values(conv, buffers, &mut attempt)?;
        attempt.time_ms = Some(self.stage.time(timing, conv, &offer.tag, buffers)?);
        Ok(attempt)
    }

    /// Times the first plans that run in one shared workspace, and returns them fastest first.
    fn benchmark(
        &mut self,
        pass: Pass,
        conv: &Conv,
        buffers: Buffers,
        offers: Vec<Offer>,
    ) -> Result<Vec<Offer>, Failure> {
        let mut plans = Vec::new();
        for offer in offers {
            self.stage.begin(pass, Some(&offer.tag));
            let built = self.stage.at(Step::Plan).build(conv, &offer.tag);
            match built.and_then(|bytes| self.stage.allow_workspace(bytes).map(|()| bytes)) {
                Ok(bytes) => plans.push((offer, bytes)),
                Err(failure) => self.swallow_unless_fault(failure, None)?,
            }
        }
        let workspace = self.shared_workspace(plans.iter().map(|(_, bytes)| *bytes));
        let mut timed = Vec::new();
        for (offer, bytes) in plans {
            if timed.len() == BENCHMARK_LIMIT {
                break;
            }
            self.stage.begin(pass, Some(&offer.tag));
            let buffers = Buffers { workspace: Span { bytes, ..workspace }, ..buffers };
            let timing = if bytes > workspace.bytes {
                self.stage.at(Step::Workspace);
                Err(Failure::out_of_memory(bytes, workspace.bytes))
            } else {
                let device = self.stage.at(Step::Execute);
                device
                    .execute(conv, &offer.tag, &buffers)
                    .and_then(|_| device.execute(conv, &offer.tag, &buffers))
            };
            match timing {
                Ok(timing) => {
                    self.swallow(Attempt {
                        time_ms: Some(timing.ms),
                        workspace_bytes: Some(bytes),
                        ..self.stage.attempt()
                    });
                    timed.push((timing.ms, offer));
                }
                Err(failure) => self.swallow_unless_fault(failure, Some(bytes))?,
            }
        }
        self.allocator.free(workspace);
        self.allocator.empty_cache(self.stage.device);
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(timed.into_iter().map(|(_, offer)| offer).collect())
    }

    /// The largest workspace that looks possible, halved until it really is.
    fn shared_workspace(&mut self, sizes: impl Iterator<Item = u64>) -> Span {
        let available = self.stage.device.free_bytes().max(self.allocator.largest_free_block());
        let mut bytes = sizes.filter(|&bytes| bytes <= available).max().unwrap_or(0);
        loop {
            match self.allocator.allocate(self.stage.device, bytes) {
                Ok(workspace) => return workspace,
                Err(_) => bytes /= 2,
            }
        }
    }

    fn swallow_unless_fault(
        &mut self,
        failure: Failure,
        workspace_bytes: Option<u64>,
    ) -> Result<(), Failure> {
        if failure.outcome == Outcome::Fault {
            return Err(failure);
        }
        self.swallow(Attempt { workspace_bytes, ..self.stage.failed(failure) });
        Ok(())
    }

    fn swallow(&mut self, attempt: Attempt) {
        if attempt.outcome != Outcome::Ok
            && self.setback.as_ref().is_none_or(|setback| attempt.outcome > setback.outcome)
        {
            self.setback = Some(attempt.clone());
        }
        self.stage.report(Attempt { swallowed: true, ..attempt });
    }

    fn no_engine(&mut self, pass: Pass, search: &str) -> Attempt {
        let mut message = format!("{search} was unable to find an engine to execute this computation");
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
