//! Sweeps of invented layers, whose outcome at every place is known.

use convprobe_model::case::testing::seeded;
use proptest::prelude::*;

use super::*;
use crate::search::testing::{FakeProbe, failure, ok, out_of_memory_from};

fn swept(probe: &mut FakeProbe, len: u64) -> Vec<Stretch> {
    let mut line = Line::new(probe, 0, len);
    let mut predictions = Predictions::new();
    sweep(&mut line, &mut predictions).unwrap();
    stretches(&line, &predictions)
}

fn ranges(stretches: &[Stretch]) -> Vec<(u64, u64, Outcome)> {
    stretches.iter().map(|stretch| (stretch.first, stretch.last, stretch.class.outcome)).collect()
}

#[test]
fn a_three_wide_island_is_found_in_few_runs() {
    let mut probe = FakeProbe::new(|[x, _]| out_of_memory_from(x, [4125, 4135, 4138])).predicting(0);
    probe.leftover = 40;

    let found = ranges(&swept(&mut probe, 8192));
    let expected = [
        (0, 4124, Outcome::Ok),
        (4125, 4134, Outcome::Oom),
        (4135, 4137, Outcome::Error),
        (4138, 8191, Outcome::Oom),
    ];
    assert_eq!(found, expected);
    assert!(probe.runs.len() <= 20, "{:?}", probe.runs);
}

#[test]
fn an_engine_change_is_located_without_running_it() {
    let mut probe = FakeProbe::new(|_| ok()).predicting(0);
    probe.engine_changes_at = 777;

    let found = ranges(&swept(&mut probe, 5000));
    assert_eq!(found, [(0, 776, Outcome::Ok), (777, 4999, Outcome::Ok)]);
    assert!(!probe.runs.contains(&[776, 0]));
}

#[test]
fn a_run_at_an_edge_stands_for_its_neighbours_and_its_engine() {
    let mut probe = FakeProbe::new(|[x, _]| out_of_memory_from(x, [4125, 4135, 4138])).predicting(0);
    probe.engine_changes_at = 3000;
    swept(&mut probe, 8192);

    let before_the_edge: Vec<_> = probe.runs.iter().filter(|[x, _]| (2048..4125).contains(x)).collect();
    assert_eq!(before_the_edge, [&[4124, 0]]);
}

#[test]
fn a_place_is_still_run_if_the_edge_beside_it_was_only_predicted() {
    let mut probe = FakeProbe::new(|[x, _]| out_of_memory_from(x, [6000; 3])).predicting(1900);
    swept(&mut probe, 8192);

    assert!(probe.runs.iter().any(|&[x, _]| is_close(4095, x)), "{:?}", probe.runs);
}

#[test]
fn an_engine_that_no_other_run_meets_gets_a_run() {
    let mut probe = FakeProbe::new(|[x, _]| out_of_memory_from(x, [4125; 3])).predicting(0);
    probe.engine_changes_at = 3000;
    probe.engine_changes_back_at = 3500;
    swept(&mut probe, 8192);

    assert!(probe.runs.contains(&[3000, 0]), "{:?}", probe.runs);
}

#[test]
fn a_predicted_island_between_passing_runs_is_run() {
    let truth = |[x, _]: [u64; 2]| if (2000..2100).contains(&x) { failure(Outcome::Oom) } else { ok() };

    let found = ranges(&swept(&mut FakeProbe::new(truth).predicting(3), 5000));
    assert_eq!(found, [(0, 1999, Outcome::Ok), (2000, 2099, Outcome::Oom), (2100, 4999, Outcome::Ok)]);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn it_agrees_with_brute_force_however_poor_the_predictions(
        edge in 0..3000u64,
        oom in 0..20u64,
        island in 0..5u64,
        bias in prop::option::of(-50..50i64),
        leftover in 0..100u64,
    ) {
        let edges = [edge, edge + oom, edge + oom + island];
        let mut probe = FakeProbe::new(move |[x, _]| out_of_memory_from(x, edges));
        probe.bias = bias;
        probe.leftover = leftover;

        let mut claimed = Vec::new();
        for stretch in swept(&mut probe, 3300) {
            claimed.extend((stretch.first..=stretch.last).map(|_| stretch.class.clone()));
        }
        let truth: Vec<OutcomeKey> = (0..3300).map(|x| out_of_memory_from(x, edges)).collect();
        prop_assert_eq!(claimed, truth);
        prop_assert!(probe.runs.len() < 100);
    }
}
