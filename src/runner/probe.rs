//! A case and some scales, as something that a search can run.

use anyhow::Result;

use super::{Runner, summary};
use crate::case::Case;
use crate::case::axis::{Axis, Limits};
use crate::journal::{Class, Coordinates, DeviceKind, Outcome, Point};
use crate::search::scale::{self, Scale};
use crate::search::{Place, Probe, Sample, Signature};
use crate::worker::protocol::Job;

/// Tensors that take more than this share of the card make a search a memory search.
const NEARLY_FULL: f64 = 0.9;

pub struct LayerProbe<'r, 'a> {
    pub runner: &'r mut Runner<'a>,
    pub case: &'r Case,
    pub limits: Limits,
    pub scales: &'r [Scale],
}

fn values(scales: &[Scale], place: Place) -> impl Iterator<Item = (Axis, u64)> {
    scales.iter().zip(place).map(|(scale, place)| (scale.axis, scale.value(place)))
}

pub fn coordinates(scales: &[Scale], place: Place) -> Coordinates {
    values(scales, place).map(|(axis, value)| (axis, axis.to_json(value))).collect()
}

/// The inverse of `coordinates`.
pub fn place_of(scales: &[Scale], point: &Point) -> Option<Place> {
    let mut place = [0; 2];
    for (scale, place) in scales.iter().zip(&mut place) {
        *place = scale.place(scale.axis.read_json(point.at.get(&scale.axis)?)?)?;
    }
    Some(place)
}

impl LayerProbe<'_, '_> {
    /// `None` where the values make no valid convolution.
    fn job(&self, place: Place) -> Option<Job> {
        let (case, limits) = scale::locate(self.case, self.limits, values(self.scales, place)).ok()?;
        let device = &self.runner.supervisor.crew.platform.device;
        let nearly_full = device.kind == DeviceKind::Gpu
            && 2.0 * case.tensor_bytes() as f64 > NEARLY_FULL * device.memory_bytes as f64;
        let job = self.runner.job(case, limits);
        Some(Job { check: job.check && !nearly_full, ..job })
    }

    /// What `--resume` found of this very search.
    pub fn earlier_points(&self) -> impl Iterator<Item = (Place, Job, &Point)> {
        let points =
            self.runner.log.earlier.ran.iter().map(|ran| &ran.point).filter(|point| point.id == self.case.id);
        points.filter_map(|point| {
            let place = place_of(self.scales, point)?;
            self.job(place)
                .filter(|job| self.runner.repro.of_job(job) == point.repro)
                .map(|job| (place, job, point))
        })
    }
}

fn invalid() -> Signature {
    Signature::plain(Class::plain(Outcome::Skipped))
}

impl Probe for LayerProbe<'_, '_> {
    fn run(&mut self, place: Place, fresh: bool) -> Result<Sample> {
        let Some(job) = self.job(place) else { return Ok(Sample { signature: invalid(), fresh: true }) };
        let point = self.runner.run(&job, coordinates(self.scales, place), fresh, &mut Vec::new())?;
        Ok(Sample { signature: summary::signature_of_point(&job, &point), fresh: point.fresh })
    }

    fn predict(&mut self, place: Place) -> Result<Option<Signature>> {
        let Some(job) = self.job(place) else { return Ok(Some(invalid())) };
        Ok(self
            .runner
            .supervisor
            .rehearse(&job)?
            .map(|attempts| summary::signature_of_rehearsal(&job, &attempts)))
    }

    fn landmarks(&self, row: u64) -> Vec<u64> {
        let in_row = scale::locate(self.case, self.limits, values(self.scales, [0, row]).skip(1));
        self.scales[0].landmarks(in_row.as_ref().map_or(self.case, |(case, _)| case))
    }

    fn known(&self, row: u64) -> Vec<(u64, Sample)> {
        let in_row = self.earlier_points().filter(|([_, y], _, _)| *y == row);
        in_row
            .map(|([x, _], job, point)| {
                (x, Sample { signature: summary::signature_of_point(&job, point), fresh: point.fresh })
            })
            .collect()
    }

    fn expect_runs(&mut self, count: u64) {
        self.runner.log.expect(count);
    }
}
