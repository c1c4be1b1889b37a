//! What the two ways of running share: announcing each step, reporting, filling and checking.

use std::time::Instant;

use convprobe_check::{EpilogueData, Pattern};
use convprobe_device::{Buffers, Content, Device, Failure, Span};
use convprobe_model::attempt::{Attempt, Outcome, PytorchUse, Step};
use convprobe_model::case::{Addend, Case, Conv, Operand, Pass};
use convprobe_model::engine::Tag;
use convprobe_model::text::units::{self, GIB};
use convprobe_model::torch::Policy;

use crate::protocol::{Job, JobDone, Position, Reply};

/// The room that builder threads and their handles need, so that they move no memory edge.
const ROOM_FOR_BUILDERS: u64 = 2 * GIB;

/// One job in progress on a device, and the line to the supervisor that waits for it.
pub struct JobContext<'a> {
    pub device: &'a mut dyn Device,
    pub job: &'a Job,
    pub policy: &'a Policy,
    /// Whether plans may be built on other threads.
    pub may_build_ahead: bool,
    pub done: JobDone,
    /// The best time measured in this pass.
    pub fastest_ms: Option<f64>,
    free_at_start: u64,
    position: Position,
    step_began: Option<Instant>,
    send: &'a mut dyn FnMut(Reply),
}

impl<'a> JobContext<'a> {
    pub fn new(
        device: &'a mut dyn Device,
        job: &'a Job,
        policy: &'a Policy,
        free_at_start: u64,
        send: &'a mut dyn FnMut(Reply),
    ) -> JobContext<'a> {
        let has_room = device.free_bytes() > 2 * job.case.tensor_bytes() + ROOM_FOR_BUILDERS;
        let may_build_ahead = has_room && !job.limits.fill_the_card() && !device.is_dry_run();

        JobContext {
            device,
            job,
            policy,
            may_build_ahead,
            done: JobDone::default(),
            fastest_ms: None,
            free_at_start,
            position: Position::at_the_start(job),
            step_began: None,
            send,
        }
    }

    /// Sets what the next steps belong to: one engine of a pass, or the whole pass.
    pub fn begin(&mut self, pass: Pass, engine: Option<&Tag>) {
        self.position.pass = pass;
        self.position.engine = engine.map(Tag::to_string);
        self.position.reach = None;
    }

    /// Should the worker be lost in this engine, the supervisor knows whether PyTorch would use it.
    pub fn set_pytorch_use(&mut self, pytorch_use: PytorchUse) {
        self.position.reach = Some(pytorch_use);
    }

    /// Announces a step, and gives the device on which to take it.
    pub fn announce(&mut self, step: Step) -> &mut dyn Device {
        self.end_step();

        self.position.step = step;
        (self.send)(Reply::At(self.position.clone()));

        self.step_began = Some(Instant::now());
        self.device
    }

    fn end_step(&mut self) {
        if let Some(began) = self.step_began.take() {
            *self.done.seconds.entry(self.position.step).or_default() += began.elapsed().as_secs_f64();
        }
    }

    /// An attempt of the current engine in which nothing has gone wrong yet.
    pub fn ok_attempt(&self) -> Attempt {
        Attempt { engine: self.position.engine.clone(), ..Attempt::new(self.position.pass, Outcome::Ok) }
    }

    /// An attempt that failed in the step announced last.
    pub fn failed_attempt(&self, failure: Failure) -> Attempt {
        failed_at(&self.position, failure)
    }

    pub fn report(&mut self, attempt: Attempt) {
        self.end_step();

        if self.needs_restart_after(&attempt) {
            self.done.needs_restart = true;
        }

        let held_its_workspace =
            attempt.outcome == Outcome::Ok || matches!(attempt.step, Some(Step::Execute | Step::Check));
        if held_its_workspace && !attempt.swallowed {
            let bytes = attempt.workspace_bytes.unwrap_or(0);
            self.done.memory.workspace = self.done.memory.workspace.max(bytes);
        }

        (self.send)(Reply::Attempt(attempt));
    }

    fn needs_restart_after(&self, attempt: &Attempt) -> bool {
        match (attempt.outcome, attempt.step) {
            // A handle or a plan that could not be made has run nothing.
            (Outcome::Error, Some(Step::Handle)) => false,
            (Outcome::Error, Some(Step::Plan)) if self.job.in_bulk => false,
            (Outcome::Error | Outcome::Fault, _) => true,
            _ => false,
        }
    }

    /// Notes the memory in use, while `held` bytes are ours.
    pub fn measure_memory(&mut self, held: u64) {
        let free = self.device.free_bytes();
        self.done.memory.free = free;
        self.done.memory.context = self.free_at_start.saturating_sub(free + held);
    }

    /// Announces a workspace, and refuses one that is over the job's limit.
    pub fn announce_workspace(&mut self, bytes: u64) -> Result<(), Failure> {
        self.announce(Step::Workspace);

        if let Some(limit) = self.job.limits.workspace
            && bytes > limit
        {
            let message = format!("its workspace is over the limit of {}", units::bytes(limit));
            return Err(Failure::new(Outcome::Skipped, message));
        }
        Ok(())
    }

    /// The two sources and then the addends, with the integers that they should hold.
    pub fn integer_inputs(&self, conv: &Conv, buffers: &Buffers) -> Vec<(Span, Content)> {
        let data = Pattern::for_sources(conv, self.job.seed);
        let epilogue = EpilogueData::new(conv, &data);

        let sources = conv.sources().map(|operand| buffers.tensor(operand)).into_iter().zip(data);
        let addends =
            conv.addends().into_iter().map(|addend| (buffers.addend(addend), epilogue.addend(addend)));
        sources.chain(addends).map(|(span, pattern)| (span, Content::Values(conv.dtype, pattern))).collect()
    }

    /// The result, with what it should hold before a run that is to be checked.
    pub fn fresh_result(&self, conv: &Conv, buffers: &Buffers) -> (Span, Content) {
        let span = buffers.tensor(conv.result());
        if !conv.epilogue.reads_result() {
            return (span, Content::Poison);
        }

        let data = Pattern::for_sources(conv, self.job.seed);
        (span, Content::Values(conv.dtype, EpilogueData::new(conv, &data).old))
    }

    pub fn fill(&mut self, spans: &[(Span, Content)]) -> Result<(), Failure> {
        self.announce(Step::Fill);
        for &(span, content) in spans {
            self.device.fill(span, content)?;
        }
        Ok(())
    }

    /// Compares the result with the reference, if the job asks for that, and puts the verdict into `attempt`.
    pub fn check_values(
        &mut self,
        conv: &Conv,
        buffers: &Buffers,
        attempt: &mut Attempt,
    ) -> Result<(), Failure> {
        if !self.job.check {
            return Ok(());
        }

        let data = Pattern::for_sources(conv, self.job.seed);
        match self.announce(Step::Check).compare(conv, &data, buffers.tensor(conv.result())) {
            Ok(differences) => differences.judge(conv, attempt),
            Err(failure) if failure.outcome == Outcome::Oom => {
                attempt.notes.push("no memory was left to check the values".into())
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }
}

pub fn failed_at(position: &Position, failure: Failure) -> Attempt {
    Attempt {
        engine: position.engine.clone(),
        status: failure.status,
        step: Some(position.step),
        message: Some(failure.message),
        ..Attempt::new(position.pass, failure.outcome)
    }
}

/// The step that allocates an addend.
pub fn addend_role(addend: Addend) -> Step {
    match addend {
        Addend::Residual => Step::Residual,
        Addend::Bias => Step::Bias,
    }
}

/// Which of the layer's tensors an operand is in a pass, by the step that allocates it.
pub fn tensor_role(case: &Case, pass: Pass, operand: Operand) -> Step {
    if operand == Operand::W {
        return if pass == Pass::Wgrad { Step::WeightGradient } else { Step::Weight };
    }

    let input = if case.transposed { Operand::Y } else { Operand::X };
    if operand == input {
        return if pass == Pass::Dgrad { Step::InputGradient } else { Step::Input };
    }

    if pass == Pass::Fwd { Step::Output } else { Step::OutputGradient }
}
