//! Checks the output of one of the program's own calls, while the call waits.
//!
//! Before the call, markers go into some outputs. After it, the whole output is searched for NaN and
//! infinity, and a sample is computed again in double precision from the program's own inputs.

mod judge;
mod kernels;
mod problem;
mod sampling;
mod schedule;

use std::sync::MutexGuard;

use crate::arguments::Arguments;
use crate::driver::Code;
use crate::gpu::Queue;
use crate::interface::files::Counter;
use crate::interface::{Convolution, DataType, Direction, Example, Finding, Observation};
use crate::plan::Plan;
use crate::process::Process;
use crate::system::lock;
use judge::{Rounding, Sample};
pub use kernels::Kernels;
use kernels::Launcher;
use problem::{MARKER, Problem};
use sampling::Selection;
pub use schedule::{Depth, Schedule};

/// With less free memory than this, loading our kernels might take what the program needs.
const MIN_FREE_BYTES: u64 = 64 << 20;

/// So many of the places that are not finite are computed again.
const MAX_NON_FINITE_SAMPLES: usize = 64;

/// A check that has been prepared, and waits for its call to be made.
pub struct Check<'a> {
    process: &'a Process,
    convolution: &'a Convolution,
    launcher: Launcher<'a>,
    kernels: MutexGuard<'a, Option<Kernels>>,
    problem: Problem,
    rounding: Rounding,
    /// `None` for `Depth::Scan`.
    selection: Option<Selection>,
}

impl<'a> Check<'a> {
    /// The error is the reason why this call cannot be checked.
    pub fn prepare(
        process: &'a Process,
        queue: Option<Queue>,
        plan: &'a Plan,
        arguments: Arguments,
        depth: Depth,
    ) -> Result<Check<'a>, String> {
        let (Some(convolution), Some(engine)) = (plan.convolution(), &plan.engine) else {
            return Err("it is no ordinary convolution".into());
        };
        if let Some(reason) = &convolution.uncheckable {
            return Err(reason.clone());
        }
        let (Some(driver), Some(queue)) = (process.driver(), queue) else {
            return Err("its CUDA context was not found".into());
        };

        let narrowed = engine.converts_to_half && convolution.data_type == DataType::F32;
        let is_wide = engine.rounds_widely
            || plan.tag().is_some_and(|tag| judge::is_unmarked_winograd(convolution.direction, tag));
        let rounding = Rounding::new(if narrowed { DataType::F16 } else { convolution.data_type }, is_wide);
        let problem =
            Problem::new(convolution, arguments, &rounding).ok_or("its tensors are laid out unusually")?;

        let launcher = Launcher { driver, stream: queue.stream };
        let kernels = lock(&queue.gpu.kernels);
        let mut check = Check { process, convolution, launcher, kernels, problem, rounding, selection: None };

        let _relaxed = driver.relax_capture();
        check.load_kernels()?;
        if depth == Depth::Values {
            check.plant(plan.get(Counter::Checks)).map_err(|code| check.explain(code))?;
        }
        Ok(check)
    }

    fn load_kernels(&mut self) -> Result<(), String> {
        if self.launcher.is_capturing().map_err(|code| self.explain(code))? {
            return Err("it was captured into a CUDA graph".into());
        }

        if self.kernels.is_none() {
            if self.process.free_bytes().is_some_and(|free| free < MIN_FREE_BYTES) {
                return Err("the card was too full for our kernels".into());
            }
            *self.kernels = Some(Kernels::load(self.launcher.driver).map_err(|code| self.explain(code))?);
        }
        Ok(())
    }

    fn plant(&mut self, earlier_checks: u64) -> Result<(), Code> {
        let dims = self.problem.roles().output.dims;
        let selection = Selection::new(&dims, self.problem.terms(), earlier_checks);

        let marker = self.marker();
        loaded(&mut self.kernels).plant(self.launcher, &self.problem, marker, &selection.edges)?;
        self.selection = Some(selection);
        Ok(())
    }

    /// It is 0 where the output's old values count, and must stay.
    fn marker(&self) -> u64 {
        if self.problem.beta == 0.0 { problem::marker_bits(self.convolution.data_type) } else { 0 }
    }

    fn explain(&self, code: Code) -> String {
        self.process.report_if_fatal(code, false);
        format!("the driver answered {}", self.launcher.driver.error_name(code))
    }

    /// For a call that failed. Its output is left as it would have been without us.
    pub fn abandon(mut self) {
        let _relaxed = self.launcher.driver.relax_capture();

        let planted = self.selection.as_ref().map_or(0, |selection| selection.edges.len());
        if let Err(code) = self.restore(&Vec::from_iter(0..planted)) {
            self.process.report_if_fatal(code, false);
        }
    }

    fn restore(&mut self, places: &[usize]) -> Result<(), Code> {
        let marker = self.marker();
        if marker == 0 || places.is_empty() {
            return self.launcher.wait();
        }
        loaded(&mut self.kernels).restore(self.launcher, &self.problem, marker, places)
    }

    /// For a call that succeeded. A scan that finds nothing has nothing to say.
    pub fn finish(mut self) -> Option<Observation> {
        let _relaxed = self.launcher.driver.relax_capture();
        if let Err(code) = self.launcher.wait() {
            return Some(unchecked(self.explain(code)));
        }

        self.examine().unwrap_or_else(|code| {
            self.process.report_if_fatal(code, true);
            Some(unchecked(self.explain(code)))
        })
    }

    fn examine(&mut self) -> Result<Option<Observation>, Code> {
        let output = self.problem.roles().output;
        let non_finite = loaded(&mut self.kernels).scan(self.launcher, &self.problem, &output)?;
        let samples = self.take_samples()?;

        let planted = self.selection.as_ref().map_or(0, |selection| selection.edges.len());
        let is_unwritten = |sample: &Sample| sample.got == MARKER && sample.error.abs() > MARKER.abs() / 8.0;
        let unwritten: Vec<usize> = (0..planted).filter(|&place| is_unwritten(&samples[place])).collect();
        self.restore(&unwritten)?;

        let observation = if !non_finite.is_empty() {
            self.explain_non_finite(&non_finite, samples)?
        } else if let Some(sample) = judge::finite_overflow(&samples, &self.rounding) {
            Observation { example: Some(self.example(&sample)), ..plain(Finding::Overflow) }
        } else if self.selection.is_some() {
            self.judge(&samples)
        } else {
            return Ok(None);
        };
        Ok(Some(Observation { unwritten: unwritten.len() as u64, ..observation }))
    }

    /// Those on the edges come first.
    fn take_samples(&mut self) -> Result<Vec<Sample>, Code> {
        let Some(selection) = &self.selection else { return Ok(Vec::new()) };

        // Only the edges' old values were saved.
        let spread = selection.spread().take(if self.problem.beta == 0.0 { usize::MAX } else { 0 });
        let indices = selection.edges.iter().copied().chain(spread);
        Ok(loaded(&mut self.kernels).reference(self.launcher, &self.problem, indices)?.to_vec())
    }

    fn judge(&self, samples: &[Sample]) -> Observation {
        let judgement = judge::judge(samples, &self.rounding);
        if judgement.finding == Finding::Unchecked {
            return unchecked("its values were all zero, or too small for their type".into());
        }

        Observation {
            sampled: samples.len() as u64,
            wrong: judgement.wrong,
            relative_error: Some(judgement.relative_error),
            example: judgement.worst.map(|sample| self.example(&sample)),
            ..plain(judgement.finding)
        }
    }

    /// `offsets` are where the output is not finite.
    fn explain_non_finite(&mut self, offsets: &[i64], mut samples: Vec<Sample>) -> Result<Observation, Code> {
        let roles = self.problem.roles();
        let kernels = loaded(&mut self.kernels);

        for weight in &roles.weights {
            if !kernels.scan(self.launcher, &self.problem, weight)?.is_empty() {
                return Ok(plain(Finding::BadWeight));
            }
        }
        for activation in &roles.activations {
            if !kernels.scan(self.launcher, &self.problem, activation)?.is_empty() {
                return Ok(plain(Finding::BadActivation));
            }
        }
        if self.problem.beta != 0.0 {
            return Ok(unchecked("its output may have held NaN or infinity before".into()));
        }

        let indices =
            offsets.iter().take(MAX_NON_FINITE_SAMPLES).map(|&offset| roles.output.index_at(offset));
        let at_bad_places = kernels.reference(self.launcher, &self.problem, indices)?.to_vec();
        samples.extend(&at_bad_places);

        let (finding, largest) = judge::explain_non_finite(&samples, &self.rounding);
        let shown = if finding == Finding::Overflow { largest } else { at_bad_places.first().copied() };
        Ok(Observation {
            sampled: samples.len() as u64,
            wrong: samples.iter().filter(|sample| !sample.got.is_finite()).count() as u64,
            example: shown.map(|sample| self.example(&sample)),
            ..plain(finding)
        })
    }

    fn example(&self, sample: &Sample) -> Example {
        let output = match self.convolution.direction {
            Direction::Forward => &self.convolution.y,
            Direction::DataGradient => &self.convolution.x,
            Direction::WeightGradient => &self.convolution.w,
        };

        let mut rest = sample.index as i64;
        let mut index = vec![0; output.dims.len()];
        for (coordinate, dim) in index.iter_mut().zip(&output.dims).rev() {
            *coordinate = rest % dim;
            rest /= dim;
        }
        Example { index, expected: Some(sample.expected.into()), got: Some(sample.got.into()) }
    }
}

fn loaded(kernels: &mut Option<Kernels>) -> &mut Kernels {
    kernels.as_mut().expect("`prepare` has loaded them")
}

fn plain(finding: Finding) -> Observation {
    Observation {
        finding,
        sampled: 0,
        wrong: 0,
        unwritten: 0,
        relative_error: None,
        example: None,
        reason: None,
    }
}

pub fn unchecked(reason: String) -> Observation {
    Observation { reason: Some(reason), ..plain(Finding::Unchecked) }
}
