//! The guest's choice of samples, and its judgement of them.

use crate::interface::{DataType, Direction, Finding};
use crate::judge::{Rounding, Sample, explain_non_finite, finite_overflow, is_unmarked_winograd, judge};
use crate::sampling::{MAX_EDGES, MAX_SPREAD, Selection};

const F16_UNIT: f32 = 1.0 / 2048.0;

/// Sums of products whose squares add up to 1, each passed through `engine`.
fn samples(mut engine: impl FnMut(usize, f32) -> f32) -> Vec<Sample> {
    let mut random = fastrand::Rng::with_seed(1);
    let sample = |place: usize| {
        let expected = (0..12).map(|_| random.f32()).sum::<f32>() - 6.0;
        let got = engine(place, expected);
        Sample { index: place as u64, expected, got, error: got - expected, root_square: 1.0, slack: 0.0 }
    };
    (0..4096).map(sample).collect()
}

fn finding(samples: &[Sample], is_wide: bool) -> Finding {
    judge(samples, &Rounding::new(DataType::F16, is_wide)).finding
}

#[test]
fn rounding_is_right() {
    let mut random = fastrand::Rng::with_seed(2);
    let rounded = samples(|_, value| value * (1.0 + F16_UNIT * (2.0 * random.f32() - 1.0)));

    let judgement = judge(&rounded, &Rounding::new(DataType::F16, false));
    assert_eq!((judgement.finding, judgement.wrong), (Finding::Right, 0));
    assert!(judgement.relative_error < F16_UNIT.into());
}

#[test]
fn a_few_values_that_are_five_percent_off_are_wrong() {
    let spoiled = samples(|place, value| if (100..104).contains(&place) { value * 1.05 } else { value });

    let judgement = judge(&spoiled, &Rounding::new(DataType::F16, false));
    assert_eq!(judgement.finding, Finding::Wrong);
    assert!((100..104).contains(&judgement.worst.unwrap().index));
}

#[test]
fn a_large_channels_rounding_may_spill_into_zeros_on_the_unmarked_winograd_engine() {
    // A depthwise layer on a 2x2 input: most taps meet only padding, and their true gradient is zero.
    let mut spilled = samples(|_, value| value);
    spilled[7] = Sample { index: 7, got: 2e-3, error: 2e-3, ..Sample::default() };

    let on = |direction, tag| finding(&spilled, is_unmarked_winograd(direction, tag));
    assert_eq!(on(Direction::WeightGradient, "eng17_k25=1"), Finding::Right);
    assert_eq!(on(Direction::WeightGradient, "eng1_k25=1"), Finding::Wrong);
    assert_eq!(on(Direction::Forward, "eng17"), Finding::Wrong);
}

#[test]
fn an_error_in_every_value_is_not_taken_for_wide_rounding() {
    for is_wide in [false, true] {
        assert_eq!(finding(&samples(|_, value| value * 1.05), is_wide), Finding::Wrong);
        assert_eq!(finding(&samples(|_, _| 0.0), is_wide), Finding::Wrong);
    }
}

#[test]
fn a_transform_may_spread_one_values_rounding_to_others() {
    let mut random = fastrand::Rng::with_seed(3);
    let smeared = samples(|_, value| value + 8.0 * F16_UNIT * (2.0 * random.f32() - 1.0));
    assert_eq!(finding(&smeared, true), Finding::Right);
}

#[test]
fn zeros_prove_nothing() {
    assert_eq!(finding(&[Sample::default(); 64], false), Finding::Unchecked);
}

#[test]
fn infinity_is_an_overflow_only_near_the_types_limit() {
    let infinite = |expected| [Sample { expected, got: f32::INFINITY, ..Sample::default() }];
    let finding =
        |expected, data_type| explain_non_finite(&infinite(expected), &Rounding::new(data_type, false)).0;

    assert_eq!(finding(70_000.0, DataType::F16), Finding::Overflow);
    assert_eq!(finding(3.0, DataType::F16), Finding::Wrong);
    assert_eq!(finding(70_000.0, DataType::F32), Finding::Wrong);
}

#[test]
fn a_zero_in_place_of_minus_infinity_is_an_overflow() {
    let is_overflow = |expected: f32, got: f32| {
        let sample = Sample { expected, got, error: got - expected, ..Sample::default() };
        finite_overflow(&[sample], &Rounding::new(DataType::F16, false)).is_some()
    };

    assert!(is_overflow(-1.33e6, 0.0));
    assert!(!is_overflow(-30_000.0, 0.0));
    assert!(!is_overflow(-65_500.0, -65_504.0));
}

#[test]
fn a_selection_has_the_corners_and_reaches_every_row() {
    let selection = Selection::new(&[3, 20, 17, 19], 144, 0);
    let last = 3 * 20 * 17 * 19 - 1;
    assert!([0, 18, last - 18, last].iter().all(|corner| selection.edges.contains(corner)));

    let mut rows: Vec<u64> = selection.spread().map(|index| index / 19).collect();
    rows.dedup();
    assert_eq!(rows, Vec::from_iter(0..3 * 20 * 17));
}

#[test]
fn a_selection_is_bounded_and_differs_from_check_to_check() {
    let dims = [512, 256, 112, 112];
    let first = Selection::new(&dims, 9, 0);
    assert!(first.edges.len() <= MAX_EDGES && first.spread().count() <= MAX_SPREAD);
    assert!(first.spread().ne(Selection::new(&dims, 9, 1).spread()));
}
