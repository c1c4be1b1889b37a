use std::fs;

use serde_json::{Value, json};

use crate::support::{number, records, region_at, run};
use crate::{THIN, TINY};

fn outline(regions: &[Value], axis: &str) -> Value {
    regions
        .iter()
        .map(|region| json!([region["from"][axis], region["to"][axis], region["outcome"]]))
        .collect()
}

#[test]
fn a_sweep_matches_running_every_value_and_runs_far_fewer() {
    let ran = run("sweep --device cpu --json --over batch=1..64 --memory 32MiB", &[THIN]).exits(0);
    let regions = ran.records("region");
    let every: Value = (1..=64)
        .map(|batch| json!({"input": [batch, 1, 256, 256], "weight": [1, 1, 1, 1], "dtype": "f64"}))
        .collect();
    let direct =
        run("run --device cpu --json --memory 32MiB", &[&every.to_string()]).exits(1).records("point");
    for (batch, point) in (1..).zip(&direct) {
        let region = region_at(&regions, &[("batch", batch)]);
        assert!(
            ["outcome", "pass", "step", "engines"].iter().all(|key| region[key] == point[key]),
            "{region}\n{point}"
        );
    }
    assert!(ran.records("point").len() < 24);
    let boundary = &ran.records("boundary")[0];
    assert_eq!(number(&boundary["last_ok"]) + 1, number(&boundary["first_bad"]));
}

#[test]
fn values_that_make_no_convolution_are_stepped_over() {
    let ran = run("sweep --device cpu --json --over size=1..12", &[TINY]).exits(0);
    assert_eq!(outline(&ran.records("region"), "size"), json!([[1, 2, "skipped"], [3, 12, "ok"]]));
    let ran = run("sweep --device cpu --json --set groups=2 --over channels=1..9", &[TINY]).exits(0);
    assert_eq!(outline(&ran.records("region"), "channels"), json!([[2, 8, "ok"]]));
    run("sweep --device cpu --over kernel=7..9", &[TINY]).exits(125);
}

#[test]
fn a_list_has_a_region_for_each_value() {
    let ran = run("sweep --device cpu --json --over dtype=half,f64", &[TINY]).exits(0);
    assert_eq!(outline(&ran.records("region"), "dtype"), json!([["f16", "f16", "ok"], ["f64", "f64", "ok"]]));
}

#[test]
fn a_map_covers_both_axes_and_reads_without_colour() {
    let words = "sweep --device cpu --over batch=1..40 --over height=64..256 --memory 32MiB";
    let regions = run(&format!("{words} --json"), &[THIN]).exits(0).records("region");
    for (batch, height) in [(3, 250), (39, 250), (30, 100), (10, 70), (25, 200)] {
        let direct = run(
            &format!("run --device cpu --json --memory 32MiB --set batch={batch} --set height={height}"),
            &[THIN],
        );
        assert_eq!(
            region_at(&regions, &[("batch", batch), ("height", height)])["outcome"],
            direct.records("point")[0]["outcome"]
        );
    }
    let shown = run("sweep --device cpu --over benchmark --over size=1..8", &[TINY]).exits(0).stdout;
    assert!(
        shown.contains("true |---") && shown.contains("false |---") && shown.contains(".O ok"),
        "{shown}"
    );
}

#[test]
fn a_resumed_sweep_repeats_no_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sweep.jsonl");
    let sweep = || {
        run(
            "sweep --device cpu --over batch=1..64 --memory 32MiB --resume --out",
            &[path.to_str().unwrap(), THIN],
        )
        .exits(0)
    };
    let first = sweep().stdout;
    let whole = fs::read_to_string(&path).unwrap();
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    assert_eq!(sweep().stdout, first);
    let resumed = fs::read_to_string(&path).unwrap();
    assert_eq!(records(&resumed, "point")[0], records(&whole, "point")[0]);
    assert_eq!(records(&resumed, "point").len(), records(&whole, "point").len());
    assert_eq!(records(&resumed, "region"), records(&whole, "region"));
}

#[test]
fn channels_against_groups_keep_to_counts_that_all_divide() {
    let ran = run("sweep --device cpu --json --over channels=1..17 --over groups=1,2,4", &[TINY]).exits(0);
    assert_eq!(
        outline(&ran.records("region"), "channels"),
        json!([[4, 16, "ok"], [4, 16, "ok"], [4, 16, "ok"]])
    );
}
