//! Keeps `known.toml` consistent, and its conditions neither too wide nor too narrow.

use std::collections::HashSet;
use std::fs;

use super::*;
use crate::case::axis::{Limits, apply_settings};
use crate::case::read;
use crate::case::testing::{case, suite};
use crate::engine::Tag;

/// Inline JSON, or `SUITE:ID`.
fn example_case(example: &str) -> Case {
    if example.starts_with('{') {
        return case(example);
    }

    let (name, id) = example.split_once(':').expect(example);
    suite(name).into_iter().find(|case| case.id == id).expect(example)
}

fn resembled_ids(case: &Case) -> Vec<&'static str> {
    resemblances(case).iter().map(|found| found.defect.id.as_str()).collect()
}

#[test]
fn every_entry_resembles_its_own_example() {
    for defect in DEFECTS.iter() {
        let Some(example) = &defect.example else { continue };
        assert!(resembled_ids(&example_case(example)).contains(&defect.id.as_str()), "{}", defect.id);
    }
}

#[test]
fn every_entry_is_whole() {
    let mut seen = HashSet::new();
    for defect in DEFECTS.iter() {
        let id = &defect.id;
        let is_unique = seen.insert(id);
        assert!(is_unique, "{id}");
        assert!(!defect.passes.is_empty() && !defect.sources.is_empty(), "{id}");
        assert!(defect.engines.iter().all(|engine| engine.parse::<Tag>().is_ok()), "{id}");

        for source in defect.sources.iter().filter(|source| !source.starts_with("https://")) {
            assert!(defect.resemblance(&example_case(source)).is_some(), "{id}");
        }
    }
}

#[test]
fn each_measured_rule_predicts_nine_in_ten_of_the_cases_near_its_edges() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/known-edges");

    for defect in DEFECTS.iter().filter(|defect| !defect.kinds.is_empty() && defect.fixed.is_none()) {
        let text = fs::read_to_string(format!("{folder}/{}.jsonl", defect.id)).expect(&defect.id);
        let cases = read::parse(&text).unwrap();
        let fails = |case: &Case| case.note.as_deref() == Some("fails");
        assert!(cases.iter().any(fails) && !cases.iter().all(fails), "{}", defect.id);

        let right = cases.iter().filter(|case| fails(case) == defect.resemblance(case).is_some()).count();
        assert!(10 * right >= 9 * cases.len(), "{}: {right} of {}", defect.id, cases.len());
    }
}

#[test]
fn ordinary_layers_resemble_nothing() {
    for layer in ["densenet161-1024", "smoke", "layers"].into_iter().flat_map(suite) {
        assert_eq!(resembled_ids(&layer), [""; 0], "{}", layer.id);
    }
}

#[test]
fn the_nan_of_narrow_layers_does_not_depend_on_dilation() {
    let undilated = case(r#"{"input":[2,8,33,31],"weight":[8,8,3,3],"padding":1}"#);
    assert_eq!(resembled_ids(&undilated), ["wgrad-wide", "dilated-nan"]);

    let deeplab = [
        r#"{"input":[2,256,65,65],"weight":[256,256,3,3],"padding":2,"dilation":2}"#,
        r#"{"input":[2,2048,65,65],"weight":[256,2048,3,3],"padding":36,"dilation":36}"#,
    ];
    for layer in deeplab {
        assert_eq!(resembled_ids(&case(layer)), [""; 0], "{layer}");
    }
}

#[test]
fn a_stride_counts_with_one_output_along_its_axis_if_another_sample_follows() {
    let layer = |batch| case(&format!(r#"{{"input":[{batch},16,7,7],"weight":[16,16,3,3],"stride":9}}"#));

    assert_eq!(resembled_ids(&layer(2)), ["wgrad-stride16"]);
    assert_eq!(resembled_ids(&layer(1)), [""; 0]);
}

#[test]
fn the_rules_begin_just_where_the_gpu_began_to_fail() {
    let padded = r#""weight":[4,3,5,5],"dtype":"f16""#;
    let strided = r#""weight":[24,16,1,3],"input":[4,16,5,3],"padding":3,"dtype":"f16""#;
    let tall = r#""weight":[24,4,1,1]"#;
    let edges = [
        ("padded-5x5", padded, r#""input":[2,3,14,7],"padding":[#,1]"#, 27, 28),
        ("padded-5x5", padded, r#""input":[2,3,#,34],"padding":[30,1]"#, 31, 30),
        ("stride-product", strided, r#""stride":[32768,#]"#, 65535, 65536),
        ("stride-phase", tall, r#""input":[1,4,#,7],"stride":[129,65537]"#, 128, 129),
        ("stride-phase", tall, r#""input":[1,4,4097,7],"stride":[4097,#]"#, 2047, 2049),
    ];

    for (id, fixed, varied, passes, fails) in edges {
        let layer = |value: u64| case(&format!("{{{fixed},{}}}", varied.replace('#', &value.to_string())));
        assert!(!resembled_ids(&layer(passes)).contains(&id), "{id} {passes}");
        assert!(resembled_ids(&layer(fails)).contains(&id), "{id} {fails}");
    }
}

#[test]
fn the_gaps_in_a_strided_output_are_no_part_of_its_size() {
    assert_eq!(resembled_ids(&example_case("graph-defects:strides-ignored")), ["strides-ignored"]);
}

#[test]
fn neighbours_that_were_reported_to_work_do_not_resemble() {
    let neighbours = [
        ("dilated-nan", "out-channels=16"),
        ("padding-16", "padding=15"),
        ("padded-5x5", "padding=2"),
        ("pytorch-127605", "batch=16384"),
        ("pytorch-127605", "out-channels=768"),
        ("pytorch-114463", "batch=192"),
        ("pytorch-117736", "in-channels=512"),
        ("pytorch-103665", "channels=208"),
        ("pytorch-17930", "batch=24"),
        ("pytorch-22496", "batch=41"),
    ];

    for (id, setting) in neighbours {
        let defect = DEFECTS.iter().find(|defect| defect.id == id).unwrap();
        let mut neighbour = example_case(defect.example.as_ref().unwrap());
        apply_settings(&[setting.into()], &mut neighbour, &mut Limits::default()).unwrap();
        assert!(!resembled_ids(&neighbour).contains(&id), "{id} {setting}");
    }
}

#[test]
fn a_transposed_layer_meets_a_forward_defect_in_its_data_gradient() {
    let mut layer = case(r#"{"input":[65537,8,1,1],"weight":[8,2,3,3],"dtype":"f16","transposed":true}"#);
    let found = resemblances(&layer);
    assert_eq!(found[0].defect.id, "batch-65537");
    assert_eq!(found[0].passes, [Pass::Dgrad]);

    layer.passes = vec![Pass::Fwd];
    assert_eq!(resembled_ids(&layer), [""; 0]);
}

#[test]
fn a_finding_is_known_by_its_kind_or_by_engine_and_shape() {
    let small = example_case("smoke:conv2d");
    let huge = example_case("defects:pytorch-77844");
    let id =
        |kind: &str, case| of_finding(kind, kind.split(' ').nth(1), case).map(|defect| defect.id.as_str());

    assert_eq!(id("wgrad eng70 NaN", &small), Some("wgrad-wide"));
    assert_eq!(id("wgrad eng1 ILLEGAL_ADDRESS", &small), None);
    assert_eq!(id("wgrad eng1 ILLEGAL_ADDRESS", &huge), Some("pytorch-77844"));
}

#[test]
fn the_shape_tells_apart_two_defects_of_one_kind() {
    for id in ["batch-65537", "filters-65536"] {
        let found = of_finding(
            "fwd eng71 EXECUTION_FAILED_CUDA_DRIVER",
            Some("eng71"),
            &example_case(&format!("defects:{id}")),
        );
        assert_eq!(found.unwrap().id, id);
    }
}

#[test]
fn a_misspelt_condition_is_refused() {
    assert!(toml::from_str::<Conditions>("batch = { min = 2 }").is_ok());
    assert!(toml::from_str::<Conditions>("bacth = 2").is_err());
    assert!(toml::from_str::<Conditions>("batch = { least = 2 }").is_err());
}
