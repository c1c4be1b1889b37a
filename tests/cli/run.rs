use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, convprobe, records, run};
use crate::{THIN, TINY, paste};

#[test]
fn the_journal_keeps_its_contract() {
    let ran = run("run smoke --id transposed --device cpu --json --seed 5", &[]).exits(0);
    let all: Vec<Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (first, last) = (&all[0], &all[all.len() - 1]);
    assert_eq!(
        json!([first["type"], first["format"], first["seed"], first["device"]["kind"]]),
        json!(["environment", 1, 5, "cpu"])
    );
    assert_eq!(json!([all[1]["type"], last["type"]]), json!(["start", "end"]));
    let trials = ran.records("trial");
    let passes: Vec<Value> = trials
        .iter()
        .map(|trial| json!([trial["pass"], trial["operation"], trial["check"], trial["chosen"]]))
        .collect();
    assert_eq!(
        json!(passes),
        json!([
            ["fwd", "dgrad", "exact", true],
            ["dgrad", "fwd", "exact", true],
            ["wgrad", "wgrad", "exact", true]
        ])
    );
    for key in ["engine", "outcome", "status", "step", "workspace_bytes", "time_ms", "repro"] {
        assert!(trials[0].get(key).is_some(), "{key}");
    }
    assert_eq!(trials[0]["case"]["dilation"], json!([1, 1]));
}

#[test]
fn every_smoke_case_is_exact_on_every_engine() {
    let ran = run("run smoke --engines all --device cpu", &[]).exits(0);
    assert!(
        ran.stdout.starts_with("CPU") && ran.stdout.ends_with("10 cases, 90 trials: 90 exact\n"),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_failure_comes_last_with_a_line_that_repeats_it() {
    let case = THIN.replace("thin", r"it's $(odd) \u001b[2J");
    let ran = run("run --device cpu --set batch=20 --memory 32MiB", &[&case]).exits(1);
    assert!(!ran.stdout.contains('\x1b'));
    let again = paste(ran.stdout.lines().last().unwrap(), "--json").exits(1);
    let failed = again
        .records("trial")
        .into_iter()
        .find(|trial| trial["outcome"] == "oom" && trial["swallowed"] == false)
        .unwrap();
    assert_eq!(
        json!([failed["case"]["id"], failed["step"]]),
        json!(["it's $(odd) \u{1b}[2J", "allocate-input-gradient"])
    );
}

#[test]
fn a_workspace_that_does_not_fit_is_swallowed() {
    let ran = run("run --device cpu --json --pass fwd --set batch=8 --free 0", &[THIN]).exits(0);
    let trials: Vec<Value> = ran
        .records("trial")
        .iter()
        .map(|trial| json!([trial["engine"], trial["outcome"], trial["check"]]))
        .collect();
    assert_eq!(trials.last(), Some(&json!(["eng1", "ok", "none"])), "the tensors' own segment has room");
    let ran = run("run --device cpu --json --pass fwd --set batch=20 --free 0", &[THIN]).exits(0);
    let trials: Vec<Value> = ran
        .records("trial")
        .iter()
        .map(|trial| json!([trial["engine"], trial["outcome"], trial["chosen"]]))
        .collect();
    assert_eq!(json!(trials), json!([["eng1", "oom", false], ["eng2", "ok", true]]));
}

#[test]
fn an_errata_file_changes_the_choice() {
    let folder = tempfile::tempdir().unwrap();
    let errata = folder.path().join("errata.json");
    let with_errata =
        || Ran::of(convprobe("run --device cpu --json", &[TINY]).env("CUDNN_ERRATA_JSON_FILE", &errata));
    assert!(with_errata().exits(0).stderr.contains("is ignored"));
    fs::write(&errata, r#"{"version":1,"rules":[{"rule_id":"a","operation":"ConvBwdData","engine":1}]}"#)
        .unwrap();
    let trials = with_errata().exits(0).records("trial");
    assert_eq!(
        trials.iter().map(|trial| trial["engine"].clone()).collect::<Vec<_>>(),
        ["eng1", "eng2", "eng1"]
    );
    assert!(trials[0]["repro"].as_str().unwrap().starts_with("CUDNN_ERRATA_JSON_FILE="));
    fs::write(&errata, "{").unwrap();
    with_errata().exits(2);
}

#[test]
fn nothing_run_is_never_a_success() {
    assert!(run("run --device cpu --engines eng99", &[TINY]).exits(125).stderr.contains("nothing ran"));
    run("run --device cpu --shard 2/2", &[TINY]).exits(125);
}

#[test]
fn only_auto_falls_back_to_the_cpu_and_it_says_so() {
    let hidden = |words| Ran::of(convprobe(words, &[TINY]).env("CUDA_VISIBLE_DEVICES", ""));
    assert!(hidden("run").exits(125).stderr.contains("--device cpu"));
    assert!(hidden("run --device auto").exits(0).stderr.contains("using the CPU"));
}

#[test]
fn shards_cover_every_case_once_from_zero_or_from_one() {
    for shards in [["0/3", "1/3", "2/3"], ["1/3", "2/3", "3/3"]] {
        let points = shards.iter().flat_map(|shard| {
            run("run smoke --device cpu --json --pass fwd --shard", &[shard]).exits(0).records("point")
        });
        let mut ids: Vec<String> = points.map(|point| point["id"].to_string()).collect();
        ids.sort();
        assert!(ids.len() == 10 && ids.windows(2).all(|pair| pair[0] != pair[1]), "{ids:?}");
    }
}

#[test]
fn resuming_runs_only_what_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.jsonl");
    let resume = || {
        run("run smoke --id conv2d --id double --device cpu --resume --out", &[path.to_str().unwrap()])
            .exits(0)
    };
    resume();
    let whole = fs::read_to_string(&path).unwrap();
    fs::write(&path, &whole[..whole.rfind(r#"{"type":"trial""#).unwrap() + 20]).unwrap();
    assert!(resume().stdout.ends_with("2 cases, 6 trials: 6 exact\n"));
    let resumed = fs::read_to_string(&path).unwrap();
    assert_eq!(records(&resumed, "trial")[..3], records(&whole, "trial")[..3]);
    assert_eq!(
        [
            records(&resumed, "trial").len(),
            records(&resumed, "environment").len(),
            records(&resumed, "end").len()
        ],
        [6, 1, 1]
    );
}

#[test]
fn out_never_replaces_another_kind_of_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cases.json");
    fs::write(&path, TINY).unwrap();
    let name = path.to_str().unwrap();
    assert!(run("run --device cpu", &[name, "--out", name]).exits(2).stderr.contains("not a journal"));
    assert_eq!(fs::read_to_string(&path).unwrap(), TINY);
    assert!(run("run --device cpu --out /dev/full", &[TINY]).exits(2).stderr.contains("No space left"));
}
