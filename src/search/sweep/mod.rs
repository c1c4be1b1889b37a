//! Maps one axis. Outcomes come from real runs, with both sides of every edge run; where the
//! engine changes comes from predictions.

mod stretch;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::Result;
use convprobe_model::attempt::{Outcome, OutcomeKey};

use super::edge::{EdgeSide, is_settled, narrow};
use super::line::Line;
use super::predictions::{Predictions, predict_changes};
use super::probe::{Signature, may_be_memory};
use super::spacing::{evenly_spaced, powers_of};

pub use stretch::{Stretch, stretches};

const MAX_PREDICTIONS: usize = 1500;
/// Where the outcome flips at every other value, a sweep stops here and leaves gaps.
const MAX_RUNS: usize = 500;

/// The first predictions divide the line into this many parts, and add the powers of this factor.
const PREDICTED_PARTS: u64 = 64;
const PREDICTED_FACTOR: u64 = 2;
/// The same for the first runs, which must be denser if no predictions guide the later ones.
const RUN_PARTS: u64 = 4;
const RUN_PARTS_WITHOUT_PREDICTIONS: u64 = 16;
const RUN_FACTOR: u64 = 4;
/// A run stands for a place that is no further from it than one part in this many.
const CLOSENESS: u64 = 16;

/// This many runs on each side of a predicted stretch are looked at for its outcome.
const NEARBY_RUNS: usize = 4;
/// A prediction may be off by one part in this many of the line.
const PREDICTION_PRECISION: u64 = 100;

/// Drops from an outcome the details whose edges are not worth finding.
type Simplify<'a> = &'a dyn Fn(&OutcomeKey) -> OutcomeKey;

/// Fills `line` and `predictions`, which keep what was found if the probe fails.
pub fn sweep(line: &mut Line, predictions: &mut Predictions) -> Result<()> {
    let len = line.len;
    let landmarks = line.landmarks();

    let to_predict =
        evenly_spaced(len, PREDICTED_PARTS).chain(powers_of(PREDICTED_FACTOR, len)).chain(landmarks.clone());
    let differ = |a: &Signature, b: &Signature| a.class != b.class || a.engines != b.engines;
    *predictions = predict_changes(line, to_predict, differ, MAX_PREDICTIONS)?;

    // Runs near a memory edge are the slowest, so none is made that a run at the edge can stand for.
    let sure_to_run = [landmarks.clone(), predicted_edges(predictions)].concat();
    let parts = if predictions.is_empty() { RUN_PARTS_WITHOUT_PREDICTIONS } else { RUN_PARTS };
    let (mut put_off, first): (Vec<u64>, Vec<u64>) = evenly_spaced(len, parts)
        .chain(powers_of(RUN_FACTOR, len))
        .partition(|&place| sure_to_run.iter().any(|&other| is_close(place, other)));

    visit_all(line, [first, landmarks, vec![0, len - 1]].concat())?;
    refine(line, &OutcomeKey::clone)?;

    put_off.retain(|&place| !line.samples.keys().any(|&run| is_close(place, run)));
    put_off.extend(first_place_of_each_untried_engine(line, predictions));
    visit_all(line, put_off)?;

    refine(line, &OutcomeKey::clone)?;
    visit_predicted_islands(line, predictions, &OutcomeKey::clone)
}

fn is_close(place: u64, other: u64) -> bool {
    place.abs_diff(other) <= place / CLOSENESS
}

/// The places from which another outcome is predicted.
fn predicted_edges(predictions: &Predictions) -> Vec<u64> {
    let neighbours = predictions.values().zip(predictions.iter().skip(1));
    neighbours
        .filter(|(before, (_, after))| before.class != after.class)
        .map(|(_, (&place, _))| place)
        .collect()
}

fn first_place_of_each_untried_engine(line: &Line, predictions: &Predictions) -> Vec<u64> {
    let mut seen: BTreeSet<_> = line.samples.values().flat_map(|sample| &sample.signature.engines).collect();
    let mut places = Vec::new();
    for (&place, signature) in predictions {
        if signature.is_ok() && signature.engines.iter().any(|engine| !seen.contains(&engine)) {
            seen.extend(&signature.engines);
            places.push(place);
        }
    }
    places
}

/// Runs each place once, lowest first.
pub fn visit_all(line: &mut Line, places: impl IntoIterator<Item = u64>) -> Result<()> {
    let places = BTreeSet::from_iter(places);
    for (done, &place) in places.iter().enumerate() {
        line.expect_runs(places.len() - done);
        line.visit(place)?;
    }
    Ok(())
}

/// Finds the edge between every two neighbours whose simplified outcomes differ.
/// An island between two unlike outcomes cannot hide from this, however narrow it is.
pub fn refine(line: &mut Line, simplify: Simplify) -> Result<()> {
    confirm_failure_at_start(line)?;

    while line.samples.len() < MAX_RUNS {
        let Some((low, high)) = first_unsettled_pair(line, simplify) else { break };
        let low_outcome = simplify(line.class(low));
        let side_of = |key: &OutcomeKey| {
            Some(if simplify(key) == low_outcome { EdgeSide::Low } else { EdgeSide::High })
        };
        narrow(line, low, high, &side_of)?;
    }
    Ok(())
}

/// A failure at the very start has no edge to be confirmed at, so it is confirmed here.
fn confirm_failure_at_start(line: &mut Line) -> Result<()> {
    let first_that_ran = line.samples.keys().copied().find(|&place| line.class(place).outcome >= Outcome::Ok);
    if let Some(place) = first_that_ran
        && may_be_memory(line.class(place))
    {
        line.visit_fresh(place)?;
    }
    Ok(())
}

fn first_unsettled_pair(line: &Line, simplify: Simplify) -> Option<(u64, u64)> {
    let places = line.samples.keys().copied();
    let mut neighbours = places.clone().zip(places.skip(1));
    neighbours.find(|&(low, high)| {
        simplify(line.class(low)) != simplify(line.class(high)) && !is_settled(line, low, high)
    })
}

/// Runs the middle of each predicted stretch that no run has met.
pub(super) fn visit_predicted_islands(
    line: &mut Line,
    predictions: &Predictions,
    simplify: Simplify,
) -> Result<()> {
    // A prediction has no status to compare.
    let comparable = |key: &OutcomeKey| OutcomeKey { status: None, ..simplify(key) };
    let predicted: Vec<(u64, OutcomeKey)> =
        predictions.iter().map(|(&place, signature)| (place, comparable(&signature.class))).collect();

    for stretch in predicted.chunk_by(|(_, a), (_, b)| a == b) {
        let (first, expected) = &stretch[0];
        let (last, _) = &stretch[stretch.len() - 1];
        let nearby = runs_near(line, *first, *last);
        let was_met = nearby.into_iter().any(|place| comparable(line.class(place)) == *expected);

        if !was_met && line.samples.len() < MAX_RUNS {
            line.visit_fresh(first.midpoint(*last))?;
            refine(line, simplify)?;
        }
    }
    Ok(())
}

/// The runs that may have met a predicted stretch. If the prediction is a few places off, the real
/// stretch is just across the nearest edges.
fn runs_near(line: &Line, first: u64, last: u64) -> Vec<u64> {
    let middle = first.midpoint(last);
    let max_distance = (last - first).max(line.len / PREDICTION_PRECISION);
    let is_nearest = |place: u64| line.samples.range(place.min(middle)..=place.max(middle)).count() == 1;

    let below = line.samples.range(..middle).rev().take(NEARBY_RUNS);
    let above = line.samples.range(middle..).take(NEARBY_RUNS);
    below
        .chain(above)
        .map(|(&place, _)| place)
        .filter(|&place| is_nearest(place) || place.abs_diff(middle) <= max_distance)
        .collect()
}
