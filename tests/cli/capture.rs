//! Shell scripts stand in for programs, and write a real cuDNN log to its destination.

use std::fs;

use serde_json::{Value, json};

use crate::TINY;
use crate::support::{Ran, convprobe, run};

const WRITE_LOG: &str = r#"gzip -dc tests/fixtures/logs/api-graph.log.gz > "$CUDNN_LOGDEST_DBG""#;

fn capture(flags: &[&str], script: &str) -> Ran {
    run("capture --device cpu", &[flags, &["--", "sh", "-c", script]].concat())
}

#[test]
fn output_passes_through_and_the_cases_can_be_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.jsonl");
    let name = path.to_str().unwrap();
    assert_eq!(
        capture(&["--cases", name], &format!("echo epoch 1; {WRITE_LOG}")).exits(0).stdout,
        "epoch 1\n"
    );
    let cases: Vec<Value> =
        fs::read_to_string(&path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(json!([cases[0]["input"], cases[1]["input"]]), json!([[4, 6, 20, 24], [4, 8, 22, 50]]));
    assert!(run("run --device cpu", &[name]).exits(0).stdout.ends_with("2 cases, 6 trials: 6 exact\n"));
}

#[test]
fn a_death_keeps_its_status_and_another_library_clears_no_suspect() {
    let ran = capture(&[], &format!("{WRITE_LOG}; kill -SEGV $$")).exits(139);
    assert!(ran.stdout.is_empty());
    for expected in
        ["killed by SIGSEGV", "Last in flight", "The program used cuDNN 9.19.0", "none is cleared"]
    {
        assert!(ran.stderr.contains(expected), "{}", ran.stderr);
    }
}

#[test]
fn a_program_that_never_reached_cudnn_is_told_so() {
    assert!(capture(&[], "exit 3").exits(3).stderr.contains("never reached cuDNN"));
}

#[test]
fn the_time_limit_stops_the_program_and_keeps_its_cases() {
    let ran = capture(&["--time", "2s"], &format!("{WRITE_LOG}; exec sleep 600")).exits(143);
    assert!(
        ran.stderr.contains("stopped by --time, after 2 distinct convolutions")
            && !ran.stderr.contains("in flight")
    );
}

#[test]
fn a_bad_cases_path_fails_before_the_program_starts() {
    for path in ["Cargo.toml", "no/such/folder.jsonl"] {
        assert!(capture(&["--cases", path], "echo started").exits(2).stdout.is_empty());
    }
}

#[test]
fn only_an_empty_file_or_a_case_file_is_replaced() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let name = file.path().to_str().unwrap();
    for (text, status) in [(r#"{"lr": 0.1}"#, 2), (&format!("{TINY}\n{{}}"), 2), (TINY, 0), ("", 0)] {
        fs::write(name, text).unwrap();
        capture(&["--cases", name], WRITE_LOG).exits(status);
        assert_eq!(fs::read_to_string(name).unwrap() == text, status == 2, "{text}");
    }
    assert!(capture(&["--cases", name], "true").exits(0).stderr.contains("still holds its earlier cases"));
}

#[test]
fn the_program_keeps_its_time_zone() {
    let script = ["sh", "-c", "date +%Z%z; test -n \"$TZ\""];
    let plain = Ran::of(std::process::Command::new("date").arg("+%Z%z").env_remove("TZ")).stdout;
    assert_eq!(Ran::of(convprobe("capture --", &script).env_remove("TZ")).exits(0).stdout, plain);
    assert_eq!(Ran::of(convprobe("capture --", &script).env("TZ", "JST-9")).exits(0).stdout, "JST+0900\n");
}
