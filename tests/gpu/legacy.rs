//! The legacy API: every algorithm is checked, and PyTorch's choice is ours.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{NEW, Witness, probe};

#[test]
#[ignore = "needs a GPU"]
fn every_algorithm_is_tried_and_checked() {
    let trials =
        probe("legacy-all", NEW, "run layers --api legacy --engines all", &[]).exits(0).records("trial");
    let algorithm = |trial: &Value| format!("{} {}", trial["pass"], &trial["engine"].as_str().unwrap()[..5]);
    for of_case in trials.chunk_by(|a, b| a["case"]["id"] == b["case"]["id"]) {
        assert_eq!(of_case.iter().map(algorithm).collect::<BTreeSet<_>>().len(), 8 + 6 + 6);
    }
    let ran: Vec<&Value> = trials.iter().filter(|trial| trial["outcome"] == "ok").collect();
    let count = |check: &str| ran.iter().filter(|trial| trial["check"] == check).count();
    let algorithms: BTreeSet<String> = ran.iter().copied().map(algorithm).collect();
    println!(
        "{} trials: {} exact, {} bounded; {algorithms:?}",
        trials.len(),
        count("exact"),
        count("bounded")
    );
    assert!(count("none") == 0 && algorithms.len() > 12);
}

#[test]
#[ignore = "needs a GPU"]
fn the_chosen_algorithm_is_pytorchs() {
    let mut witness = Witness::start(&["algorithms"]);
    let trials = probe("legacy", NEW, "run layers --api legacy", &[]).exits(0).records("trial");
    let mut compared = 0;
    for ours in trials.chunk_by(|a, b| a["case"]["id"] == b["case"]["id"]) {
        let bypasses = ours[0]["notes"].to_string().contains("would not use cuDNN");
        let chosen = ours.iter().filter(|trial| trial["chosen"] == true && !bypasses);
        let chosen: serde_json::Map<String, Value> = chosen
            .map(|trial| (trial["operation"].as_str().unwrap().into(), trial["engine"].clone()))
            .collect();
        compared += chosen.len();
        assert_eq!(json!(chosen), witness.ask(&ours[0]["case"]), "{}", ours[0]["case"]["id"]);
    }
    println!("all {compared} passes agree");
    assert!(compared >= 18);
}

#[test]
#[ignore = "needs a GPU"]
fn a_huge_batch_is_split() {
    let huge = r#"{"input":[130,16,1024,1024],"weight":[16,16,1,1],"dtype":"f16"}"#;
    let trials = probe("legacy-split", NEW, "run --api legacy", &[huge]).exits(0).records("trial");
    for (trial, calls) in trials.iter().zip([9, 17, 5]) {
        assert!(trial["notes"].to_string().contains(&format!("into {calls} calls")), "{trial}");
        assert_eq!(trial["check"], "exact");
    }
}
