//! Edges are where PyTorch has them. These fill the card, so they must run one at a time.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{number, region_at};
use crate::{NEW, OLD, Witness, probe};

#[test]
#[ignore = "needs a GPU"]
fn a_sweep_finds_the_internal_error_island() {
    let ran = probe("island", NEW, "sweep layers --id regnet-1x1 --over batch=1..8192 --memory 12GiB", &[])
        .exits(0);
    let regions = ran.records("region");
    for alike in regions.chunk_by(|a, b| a["outcome"] == b["outcome"] && a["step"] == b["step"]) {
        let (first, last) = (&alike[0], &alike[alike.len() - 1]);
        println!(
            "{}..{} {} {} {} {}",
            first["from"]["batch"],
            last["to"]["batch"],
            first["outcome"],
            first["pass"],
            first["step"],
            first["status"]
        );
    }
    let working: Vec<&Value> = regions.iter().filter(|region| region["outcome"] == "ok").collect();
    let largest = number(&working[working.len() - 1]["to"]["batch"]);
    assert!(largest.abs_diff(4125) <= 41, "{largest}");
    let island = regions.iter().find(|region| region["status"] == "CUDNN_STATUS_INTERNAL_ERROR").unwrap();
    assert_eq!((&island["pass"], &island["step"]), (&json!("dgrad"), &json!("handle")));
    let (from, to) = (number(&island["from"]["batch"]), number(&island["to"]["batch"]));
    assert!(from > largest && to - from < 10);
    let engines: BTreeSet<String> = working.iter().map(|region| region["engines"].to_string()).collect();
    println!(
        "{} runs; {} working regions with {} sets of engines",
        ran.records("point").len(),
        working.len(),
        engines.len()
    );
    assert!(engines.len() > 1);
}

const SHAPES: &str = r#"
{"id":"regnet-1x1","input":[28,3712,10,10],"weight":[3712,3712,1,1],"dtype":"f16"}
{"id":"3d","input":[1,8,16,32,32],"weight":[8,8,3,3,3],"padding":1,"dtype":"f16"}
{"id":"transposed","input":[1,64,32,32],"weight":[64,32,2,2],"stride":2,"transposed":true,"dtype":"f16"}
{"id":"strided-f32","input":[1,3,224,224],"weight":[16,3,7,7],"stride":2,"padding":3}
{"id":"nhwc","input":[1,256,28,28],"weight":[256,256,3,3],"padding":1,"dtype":"bf16","layout":"nhwc"}
{"id":"grouped","input":[1,128,56,56],"weight":[128,16,3,3],"padding":1,"groups":8,"dtype":"f16"}
"#;

#[test]
#[ignore = "needs a GPU"]
fn the_largest_batch_is_pytorchs_within_one_percent() {
    let mut witness = Witness::start(&["fits", &(12u64 << 30).to_string()]);
    let ran = probe("largest", NEW, "bisect --over batch --memory 12GiB", &[SHAPES]).exits(0);
    let mut misses = Vec::new();
    for (search, boundary) in ran.records("search").iter().zip(ran.records("boundary")) {
        let ours = number(&boundary["last_ok"]);
        let mut fits = |batch: u64| {
            let mut case = search["case"].clone();
            case["input"][0] = json!(batch);
            witness.ask(&case) == true
        };
        let within = [2, 10].into_iter().find(|per_mille| {
            let slack = ours * per_mille / 1000;
            fits(ours - slack) && !fits(ours + slack + 1)
        });
        println!("{}: {ours}, and PyTorch's edge is within {within:?} per mille", search["id"]);
        misses.extend(within.is_none().then(|| search["id"].clone()));
    }
    assert_eq!((ran.records("boundary").len(), misses), (6, Vec::new()));
}

/// Bisects one engine, then runs both sides of the edge by themselves.
fn assert_exact_edge(id: &str, cudnn: &str, axis: &str, engine: &str, outcome: &str) {
    let pinned = format!("defects --id {id} --pass fwd --engines {engine}");
    let boundary = probe(id, cudnn, &format!("bisect {pinned} --over {axis}"), &[])
        .exits(0)
        .records("boundary")
        .remove(0);
    let (last_ok, first_bad) = (number(&boundary["last_ok"]), number(&boundary["first_bad"]));
    println!(
        "{axis} {last_ok} works, {first_bad} is {} {}; islands {}",
        boundary["outcome"], boundary["status"], boundary["islands"]
    );
    assert_eq!((first_bad, boundary["outcome"].as_str()), (last_ok + 1, Some(outcome)));
    for (value, code) in [(last_ok, 0), (first_bad, 1)] {
        probe(&format!("{id}-{value}"), cudnn, &format!("run {pinned} --set {axis}={value}"), &[])
            .exits(code);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_pinned_engine_has_an_exact_edge() {
    assert_exact_edge("batch-65537", NEW, "batch", "eng71", "error");
    assert_exact_edge("pytorch-163539", OLD, "depth", "eng23", "wrong");
}

#[test]
#[ignore = "needs a GPU"]
fn a_whole_model_is_bisected() {
    let program = ["--", "python3", "tests/gpu/regnet_step.py", "{}"];
    let ran = probe("model", NEW, "bisect --over batch=64..96 --memory 12GiB", &program).exits(0);
    let boundary = ran.records("boundary").remove(0);
    assert_eq!(number(&boundary["first_bad"]), number(&boundary["last_ok"]) + 1);
    let points = ran.records("point");
    let at = |key: &str| points.iter().find(|point| point["at"]["batch"] == boundary[key]).unwrap();
    println!(
        "batch {} works; {} runs; the next: {}",
        boundary["last_ok"],
        points.len(),
        at("first_bad")["message"]
    );
    assert_eq!(at("last_ok")["outcome"], "ok");
    assert!(at("first_bad")["outcome"] == "oom" || at("first_bad")["outcome"] == "error");
}

#[test]
#[ignore = "needs a GPU"]
fn a_map_agrees_with_direct_runs() {
    let words = "sweep layers --id regnet-1x1 --over batch=1..4096 --over channels=512..8192 --memory 4GiB";
    let regions = probe("map", NEW, words, &[]).exits(0).records("region");
    let mut state = 1u64;
    let mut draw = |from: u64, to: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        from + (state >> 33) % (to - from + 1)
    };
    let places: Vec<(u64, u64)> = (0..50).map(|_| (draw(1, 4096), draw(512, 8192))).collect();
    let cases: Value = places
        .iter()
        .map(|(n, c)| json!({"input": [n, c, 10, 10], "weight": [c, c, 1, 1], "dtype": "f16"}))
        .collect();
    let points = probe("map-direct", NEW, "run --memory 4GiB", &[&cases.to_string()]).records("point");
    let shown = places
        .iter()
        .map(|&(batch, channels)| region_at(&regions, &[("batch", batch), ("channels", channels)]));
    let agreed = shown.zip(&points).filter(|(region, point)| region["outcome"] == point["outcome"]).count();
    println!(
        "{agreed} of {} points agree; {} of them work",
        points.len(),
        points.iter().filter(|point| point["outcome"] == "ok").count()
    );
    assert!(agreed >= 49);
}

#[test]
#[ignore = "needs a GPU"]
fn a_nearly_full_card_fails_at_the_handles() {
    let ran =
        probe("handles", NEW, "sweep layers --id regnet-1x1 --over free=8MiB,17MiB,33MiB", &[]).exits(0);
    let endings: Vec<Value> = ran
        .records("region")
        .iter()
        .map(|region| json!([region["pass"], region["step"], region["status"]]))
        .collect();
    let error = "CUDNN_STATUS_INTERNAL_ERROR";
    assert_eq!(
        endings,
        [json!(["fwd", "handle", error]), json!(["dgrad", "handle", error]), json!([null, null, null])]
    );
    for axis in ["free", "memory", "workspace"] {
        let boundary = probe(axis, NEW, &format!("bisect layers --id regnet-1x1 --over {axis}"), &[])
            .exits(0)
            .records("boundary")
            .remove(0);
        println!(
            "{axis}: {} is enough; below it {} {}; {}",
            boundary["last_ok"], boundary["step"], boundary["status"], boundary["slowdown"]
        );
        assert_eq!(boundary["first_bad"].is_null(), axis == "workspace");
    }
}
