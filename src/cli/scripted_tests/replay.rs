use std::cell::Cell;

use convprobe_model::case::Pass;
use serde_json::{Value, json};

use super::{Behaviour, LAYER, Lab, only_if};

const INTERNAL_ERROR: &str =
    "File \"a.py\", line 3, in backward\nRuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR";

fn verified_fixes(verdict: &Value) -> Vec<&Value> {
    verdict["fixes"].as_array().unwrap().iter().filter(|fix| fix["verified"] == true).collect()
}

#[test]
fn a_faulting_engine_is_named_and_an_errata_file_is_shown_to_cure_it() {
    let lab =
        Lab::new(|at| only_if((at.conv.operation, at.engine) == (Pass::Wgrad, 1), Behaviour::IllegalAddress));
    let replay = lab.run("replay", &[LAYER]).exits(1);

    let verdict = replay.last("verdict");
    assert_eq!((&verdict["reproduced"], &verdict["causes"]), (&json!("yes"), &json!(["engine"])));
    assert!(verdict["evidence"][0].as_str().unwrap().contains("wgrad eng1 (CUDA_ERROR_ILLEGAL_ADDRESS)"));

    let file = verified_fixes(verdict).into_iter().find_map(|fix| fix["file"].as_str()).unwrap();
    let errata: Value = serde_json::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
    let rule = errata["rules"].as_array().unwrap().last().unwrap();
    assert_eq!((&rule["operation"], &rule["engine"]), (&json!("ConvBwdFilter"), &json!(1)));
}

#[test]
fn a_fix_that_turns_a_crash_into_another_layers_wrong_values_is_not_verified() {
    // PyTorch picks engine 1, and then engine 0.
    let other = LAYER.replace("layer", "other").replace("[6,", "[2,");
    let lab = Lab::new(|at| match (at.conv.x[0], at.conv.operation, at.engine) {
        (6, Pass::Wgrad, 1) => Behaviour::IllegalAddress,
        (2, Pass::Wgrad, engine) if engine != 1 => Behaviour::WrongValue,
        _ => Behaviour::Right,
    });
    let replay = lab.run("replay", &[LAYER, &other]).exits(1);

    let mut fixes = replay.last("verdict")["fixes"].as_array().unwrap().iter();
    assert!(!fixes.any(|fix| fix["file"].is_string() && fix["verified"] == true));
}

#[test]
fn a_fix_must_cure_every_case_that_is_given() {
    let other = LAYER.replace("layer", "other").replace("[6,", "[2,");
    let lab = Lab::new(|at| match (at.conv.x[0], at.conv.operation, at.engine) {
        (6, Pass::Wgrad, 1) => Behaviour::IllegalAddress,
        (2, Pass::Dgrad, 1) => Behaviour::WrongValue,
        _ => Behaviour::Right,
    });
    let replay = lab.run("replay", &[LAYER, &other]).exits(1);

    let fixes = verified_fixes(replay.last("verdict"));
    assert_eq!(fixes.len(), 1, "{fixes:?}");
    assert_eq!(fixes[0]["verified_on"], "layer");
    let errata = std::fs::read_to_string(fixes[0]["file"].as_str().unwrap()).unwrap();
    assert!(errata.contains("ConvBwdFilter"), "{errata}");
}

#[test]
fn a_fix_for_a_reported_engine_is_tried_in_the_passes_behind_it() {
    let reported = LAYER
        .replace('}', r#","report":{"status":"CUDA_ERROR_ILLEGAL_ADDRESS","pass":"fwd","engine":"eng0"}}"#);
    let lab = Lab::new(|at| match (at.conv.x[0], at.conv.operation, at.engine) {
        (6, Pass::Fwd, 0) => Behaviour::IllegalAddress,
        (3, Pass::Dgrad, _) => Behaviour::WrongValue,
        _ => Behaviour::Right,
    });
    let replay = lab.run("replay", &[&reported]).exits(1);

    assert!(
        replay.all("trial").iter().any(|trial| trial["case"]["input"][0] == 3 && trial["outcome"] == "ok")
    );
    assert!(!replay.last("verdict")["fixes"].to_string().contains("batch of 3"));
}

#[test]
fn a_fix_whose_values_went_unchecked_is_not_verified() {
    let lab = Lab::new(|at| only_if(at.engine == 1, Behaviour::IllegalAddress));
    let replay = lab.run("replay --no-check", &[LAYER]).exits(1);

    assert_eq!(verified_fixes(replay.last("verdict")).len(), 0);
}

#[test]
fn only_changes_that_pass_are_offered_as_verified() {
    let lab = Lab::new(|at| only_if(at.conv.x[0] > 3, Behaviour::WrongValue));
    let replay = lab.run("replay", &[LAYER]).exits(1);

    let fixes = verified_fixes(replay.last("verdict"));
    assert_eq!(fixes.len(), 1, "{fixes:?}");
    assert!(fixes[0]["text"].as_str().unwrap().starts_with("use a batch of 3"));
}

#[test]
fn a_sound_layer_gives_the_reported_error_on_a_nearly_full_card() {
    let replay = Lab::new(|_| Behaviour::Right).run("replay", &[LAYER, INTERNAL_ERROR]).exits(0);

    let verdict = replay.last("verdict");
    assert_eq!((&verdict["reproduced"], &verdict["causes"][0]), (&json!("under-pressure"), &json!("memory")));
    assert!(verdict["needed_bytes"].as_u64() > Some(20 << 20), "{verdict}");
}

#[test]
fn a_fix_for_memory_is_checked_on_a_free_card_in_one_run() {
    let replay = Lab::new(|_| Behaviour::Right).run("replay", &[LAYER, INTERNAL_ERROR]).exits(0);

    let verdict = replay.last("verdict");
    let more_memory = verified_fixes(verdict)[0];
    assert!(more_memory["text"].as_str().unwrap().starts_with("free some memory"), "{verdict}");
    assert_eq!(more_memory["time_ratio"], 1.0);
    assert!(!verdict["caveats"].to_string().contains("not checked"), "{verdict}");

    let checked = replay.all("point").into_iter().filter(|point| point["checked"] == true);
    assert_eq!(checked.count(), 2, "as given, and on every engine");
}

#[test]
fn a_change_whose_tensors_cannot_fit_is_not_run() {
    let layer = r#"{"input":[8,1,1024,1024],"weight":[1,1,1,1],"passes":"fwd"}"#;
    let lab = Lab::new(|_| Behaviour::Right);
    let replay = lab.run("replay --memory 50MiB --no-check", &[layer]).exits(1);

    let verdict = replay.last("verdict");
    assert!(verdict["caveats"].to_string().contains("would not fit: benchmark on"), "{verdict}");
    assert!(replay.all("trial").iter().all(|trial| trial["case"]["benchmark"] == false));
    assert!(verdict["fixes"].to_string().contains("use a batch of 4"), "{verdict}");
}

#[test]
fn a_failure_that_comes_and_goes_verifies_no_fix() {
    let has_failed = Cell::new(false);
    let lab = Lab::new(move |_| only_if(!has_failed.replace(true), Behaviour::Aborts));
    let replay = lab.run("replay", &[LAYER]).exits(1);

    let verdict = replay.last("verdict");
    assert_eq!(verified_fixes(verdict).len(), 0);
    assert!(verdict["caveats"].to_string().contains("passed when it was run again"), "{verdict}");
}

#[test]
fn a_hang_is_no_answer() {
    let replay = Lab::new(|_| Behaviour::Hangs).run("replay", &[LAYER]).exits(125);

    assert_eq!(replay.last("verdict")["reproduced"], "not-run");
}

#[test]
fn of_several_layers_the_one_that_fails_is_looked_into() {
    let other = LAYER.replace("layer", "other").replace("[6,", "[2,");
    let lab = Lab::new(|at| only_if(at.conv.x[0] == 2, Behaviour::ExecutionFailed));
    let replay = lab.run("replay", &[LAYER, &other]).exits(1);

    let verdict = replay.last("verdict");
    assert_eq!(verdict["case"]["id"], "other");
    assert!(verdict["caveats"].to_string().contains("likeliest of 2 cases"), "{verdict}");
}
