//! Checks what is drawn, and how a hunt follows what it learns.

use convprobe_model::case::param::Param;
use convprobe_model::case::testing::case;

use super::random::generator;
use super::*;

fn drawn(seed: u64, count: u64) -> Vec<Case> {
    (0..count).map(|index| random_case(&mut generator(seed, index), index)).collect()
}

/// How many of `a`'s numbers are different in `b`.
fn distance(a: &Case, b: &Case) -> usize {
    let params = Param::all(a);
    if a.input.len() != b.input.len() {
        return params.len();
    }
    params.iter().filter(|param| param.get(a) != param.get(b)).count()
}

#[test]
fn seeds_draw_their_own_valid_cases() {
    assert_eq!(drawn(1, 50), drawn(1, 50));
    assert!(drawn(1, 50).iter().all(|case| !drawn(2, 50).contains(case)));

    for (index, case) in drawn(3, 500).iter().enumerate() {
        let range =
            if index % 2 == 0 { MutationRange::Realistic } else { MutationRange::Any(CaseLoad::SMALL) };
        let child = mutated(&mut generator(4, index as u64), case, range);
        assert!(case.validate().is_ok() && child.validate().is_ok() && child != *case);
    }
}

#[test]
fn every_kind_of_edge_is_drawn() {
    let cases = drawn(5, 4000);
    let any_case = |test: fn(&Case) -> bool| cases.iter().any(test);
    assert!(any_case(Case::runs_fused) && any_case(Case::is_strided), "fused and strided");
    assert!(any_case(|case| case.epilogue(Pass::Fwd).reads_result()), "scaled");

    let any_axis = |test: fn(&Case, usize) -> bool| {
        cases.iter().any(|case| (0..case.spatial_axes()).any(|axis| test(case, axis)))
    };

    assert!(any_case(|case| case.input[0].abs_diff(1 << 16) <= 1), "batch near 2^16");
    assert!(any_case(|case| CaseLoad::of(case).values >= 1 << 31), "2^31 values");
    assert!(any_case(|case| CaseLoad::of(case).values >= 1 << 32), "2^32 values");
    assert!(any_case(|case| case.input[1] > 8 && case.input[1] % 2 == 1), "odd channels");
    assert!(any_case(|case| case.groups > 1000), "many groups");
    assert!(any_case(|case| case.spatial_axes() == 3), "3D");
    assert!(any_case(|case| case.transposed), "transposed");
    assert!(any_case(|case| case.alignment < 16), "misaligned");

    assert!(any_axis(|case, axis| case.input[axis + 2].abs_diff(1 << 15) <= 1), "an axis near 2^15");
    assert!(any_axis(|case, axis| case.stride[axis] > case.weight[axis + 2]), "stride beyond the kernel");
    assert!(any_axis(|case, axis| case.padding[axis].before > case.weight[axis + 2]), "padding beyond it");
    assert!(any_axis(|case, axis| case.dilation[axis] > 4000 && case.weight[axis + 2] > 1), "large dilation");
}

#[test]
fn a_hunt_starts_small_and_grows() {
    let cases = drawn(6, 2 * SMALL_DRAWS);
    let (first, later) = cases.split_at(SMALL_DRAWS as usize);

    assert!(first.iter().all(|case| is_small(case) && case.is_plain()));
    assert!(first.iter().all(|case| case.groups < 100));
    assert!(!later.iter().all(is_small));
}

#[test]
fn what_was_learnt_changes_only_the_mutations() {
    let parent = case(r#"{"id":"a","input":[3,5,19,23],"weight":[11,5,2,3]}"#);
    let mut untaught = Hunter::new(9, Vec::new());
    let mut taught = Hunter::new(9, Vec::new());
    taught.leads.failed("a kind", &parent);
    taught.leads.reached(&parent, &[(Pass::Fwd, "eng1")]);

    let mut near = 0;
    for index in 0..100 {
        let draw = taught.draw(index);
        assert_eq!(draw.case == untaught.draw(index).case, draw.origin == Origin::Drawn);
        near += usize::from(distance(&parent, &draw.case) <= 3);
    }
    assert!((30..=60).contains(&near), "{near}");
}

/// A small case that is told from others by its batch.
fn with_batch(batch: u64) -> Case {
    case(&format!(r#"{{"input":[{batch},2,5,5],"weight":[2,2,1,1]}}"#))
}

/// How many of 20 leads that are followed are the case with this batch.
fn times_followed(leads: &mut Leads, batch: u64) -> usize {
    let followed = (0..20).filter_map(|index| leads.follow(&mut generator(1, index)));
    followed.filter(|case| case.input[0] == batch).count()
}

#[test]
fn the_engine_that_was_seen_least_is_followed_until_it_has_had_its_share() {
    let mut leads = Leads::default();
    leads.reached(&with_batch(7), &[(Pass::Fwd, "eng6")]);
    for _ in 0..60 {
        leads.reached(&with_batch(1), &[(Pass::Fwd, "eng0"), (Pass::Dgrad, "eng6")]);
    }
    assert!(times_followed(&mut leads, 7) >= 18);

    for _ in 0..20 {
        times_followed(&mut leads, 7);
    }
    assert!(times_followed(&mut leads, 7) <= 12);
}

#[test]
fn a_new_kind_of_failure_goes_before_an_old_one() {
    let mut leads = Leads::default();
    leads.failed("old", &with_batch(1));
    for _ in 0..10 {
        times_followed(&mut leads, 1);
    }

    leads.failed("new", &with_batch(7));
    assert!(times_followed(&mut leads, 7) >= 8);
}

#[test]
fn a_fault_is_expected_where_a_case_has_what_two_faults_shared() {
    let engine = (Pass::Wgrad, 65);
    let layer = |more: &str| case(&format!(r#"{{"input":[1,2,40,40],"weight":[2,2,1,1]{more}}}"#));
    let mut faults = KnownFaults::default();

    faults.add(engine, &layer(r#","padding":16,"stride":16"#));
    assert_eq!(faults.expected_on(&layer(r#","padding":16"#)), []);

    faults.add(engine, &layer(r#","padding":[0,32],"alignment":8"#));
    assert_eq!(faults.expected_on(&layer(r#","padding":17"#)), [engine]);
    assert_eq!(faults.expected_on(&layer(r#","stride":16,"alignment":8"#)), []);
}

#[test]
fn an_engine_is_cut_off_from_cases_as_large_as_two_slow_ones() {
    let layer = |side: u64| case(&format!(r#"{{"input":[8,8,{side},{side}],"weight":[8,8,3,3]}}"#));
    let naive = (Pass::Wgrad, 0);
    let took = |ms| [(naive, ms), ((Pass::Wgrad, 1), 0.1)];
    let mut slow = SlowEngines::default();

    // A kernel that was loading, and then was quick.
    slow.learn(&layer(64), &took(200.0));
    slow.learn(&layer(64), &took(1.0));
    slow.learn(&layer(128), &took(40.0));
    assert_eq!(slow.expected_on(&layer(256)), []);

    slow.learn(&layer(128), &took(40.0));
    assert_eq!(slow.expected_on(&layer(256)), [naive]);
    assert_eq!(slow.expected_on(&layer(80)), []);

    slow.learn(&layer(8), &took(5000.0));
    slow.learn(&layer(8), &took(5000.0));
    assert_eq!(slow.expected_on(&layer(8)), [], "a small case runs every engine");
}

#[test]
fn a_hunt_near_a_model_tries_its_layers_first_and_stays_close() {
    let layer = case(r#"{"id":"stem","input":[8,3,224,224],"weight":[64,3,7,7],"stride":2,"padding":3}"#);
    let mut hunter = Hunter::new(0, vec![layer.clone()]);

    assert_eq!(hunter.draw(0).case, layer);
    assert!((1..100).all(|index| distance(&layer, &hunter.draw(index).case) <= 4));
}
