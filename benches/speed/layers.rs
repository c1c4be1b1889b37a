//! How long it takes to run and to bisect layers.

use std::process::Command;

use serde_json::Value;

use crate::baselines::{cpp, python};
use crate::common::{medians_in_turn, met};
use crate::support::{self, RunOutput, convprobe};

/// The median time of each command, taking them in turns after one warm-up each.
fn median_seconds<const N: usize>(rounds: usize, mut commands: [Command; N]) -> [f64; N] {
    for command in &mut commands {
        RunOutput::of(command).exits(0);
    }
    medians_in_turn(rounds, |index| RunOutput::of(&mut commands[index]).exits(0).seconds)
}

/// One layer against the least that any program must do, and against PyTorch's own repro snippet.
pub fn run(cudnn: &str) {
    let folder = tempfile::tempdir().unwrap();
    let regnet = |flags: &str| convprobe(&format!("run layers --id regnet-1x1 {flags} --cudnn"), &[cudnn]);

    let [floor, ours] = median_seconds(7, [cpp("benches/floor.cpp", folder.path(), cudnn), regnet("")]);
    println!(
        "run regnet-1x1: {ours:.2} s; the floor: {floor:.2} s; {:.2} times, at most 1.5 {}",
        ours / floor,
        met(ours <= 1.5 * floor)
    );

    let commands = [python(&["benches/snippet.py", "28", "benchmark"]), regnet("--set benchmark=true")];
    let [snippet, searching] = median_seconds(3, commands);
    println!(
        "the Python snippet: {snippet:.2} s; {:.1} times slower, at least 5 {}",
        snippet / ours,
        met(snippet >= 5.0 * ours)
    );
    println!(
        "run regnet-1x1 with benchmark on, as the snippet has it: {searching:.2} s; {:.1} times faster",
        snippet / searching
    );

    // A cache of compiled plans would flatter every run after the first.
    let mut every_engine = convprobe("run layers --engines all --cudnn", &[cudnn]);
    every_engine.env("CUDA_CACHE_DISABLE", "1");
    let [seconds] = median_seconds(1, [every_engine]);
    println!("run layers --engines all, nothing cached: {seconds:.2} s, at most 8 {}", met(seconds <= 8.0));
}

/// `replay` and `sweep` of one layer, in units of the least that any program takes to run it once.
pub fn answers(cudnn: &str) {
    let folder = tempfile::tempdir().unwrap();
    let floor = cpp("benches/floor.cpp", folder.path(), cudnn);

    let mut replay = convprobe("replay tests/gpu/regnet_report.txt --json --cudnn", &[cudnn]);
    let first_replay = RunOutput::of(&mut replay).exits(0);
    assert_eq!(first_replay.record("verdict")["reproduced"], "under-pressure");

    let words = "sweep layers --id regnet-1x1 --over batch=1..8192 --memory 12GiB --json --cudnn";
    let mut sweep = convprobe(words, &[cudnn]);
    let first_sweep = RunOutput::of(&mut sweep).exits(0);
    assert!(first_sweep.records("region").iter().any(|region| region["outcome"] == "error"));

    let mut commands = [floor, replay, sweep];
    let [floor, replay, sweep] =
        medians_in_turn(3, |index| RunOutput::of(&mut commands[index]).exits(0).seconds);
    println!("the floor: {floor:.2} s");

    for (name, first, seconds, most) in
        [("replay", first_replay, replay, 9.0), ("sweep", first_sweep, sweep, 15.0)]
    {
        let runs = first.records("point").len();
        let ratio = seconds / floor;
        println!(
            "{name}: {runs} runs in {seconds:.1} s, and {:.1} s the first time; {ratio:.1} floors, at most {most} {}",
            first.seconds,
            met(ratio <= most)
        );
    }
}

/// The largest batch, against a plain bisection that starts Python for each trial.
pub fn bisect(cudnn: &str) {
    let words = "bisect layers --id regnet-1x1 --over batch=1..8192 --memory 12GiB --json --cudnn";
    let ours = support::run(words, &[cudnn]).exits(0);
    println!("bisect regnet-1x1: batch {} in {:.1} s", ours.record("boundary")["last_ok"], ours.seconds);

    // The first run fills the cache of bytecode.
    RunOutput::of(&mut python(&["benches/snippet.py", "1"])).exits(0);
    let mut bisection = python(&["tests/gpu/witness.py", "bisect", &(12u64 << 30).to_string()]);
    let theirs: Value = serde_json::from_str(&RunOutput::of(&mut bisection).exits(0).stdout).unwrap();

    let seconds = theirs["seconds"].as_f64().unwrap();
    let ratio = seconds / ours.seconds;
    println!(
        "a Python process for each trial: batch {} in {seconds:.1} s; {ratio:.1} times slower, at least 8 {}",
        theirs["largest"],
        met(ratio >= 8.0)
    );
}

/// The whole `upgrade` suite on every engine.
pub fn upgrade(cudnn: &str) {
    let output = support::run("run upgrade --engines all --json --cudnn", &[cudnn]);
    assert!(output.record("end")["stopped"].is_null());

    let cases = output.records("point").len();
    let trials = output.records("trial").len();
    println!("run upgrade --engines all: {cases} cases and {trials} trials in {:.1} s", output.seconds);
}
