//! Hunts find defects unaided, shrinking leaves nothing to remove, and exported repros stand alone.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Mutex;
use std::{fs, thread};

use serde_json::Value;

use crate::harness::{CUDNN_9_14, CUDNN_9_19, TestedCudnn};
use crate::support::{RunOutput, assert_contains, library_path_with, run, string};

const MIN_KINDS: usize = 12;

/// Repros are built side by side, but run one at a time, since many fault on purpose.
static GPU: Mutex<()> = Mutex::new(());

/// The last finding of each kind, which replaces the earlier ones.
fn findings(output: &RunOutput) -> Vec<Value> {
    let mut by_kind = BTreeMap::new();
    for finding in output.records("finding") {
        by_kind.insert(finding["kind"].to_string(), finding);
    }

    for (kind, finding) in &by_kind {
        println!("{kind} x{} {} minimal {}", finding["count"], finding["reach"], finding["minimal"]);
    }
    by_kind.into_values().collect()
}

/// Builds and runs the C++ export of a finding's configuration on a case, and gives its exit code.
fn run_cpp_repro(environment: &Value, finding: &Value, case: &Value) -> i32 {
    let folder = tempfile::tempdir().unwrap();
    let [journal, source, program] = ["one.jsonl", "repro.cpp", "repro"].map(|name| folder.path().join(name));

    let mut finding = finding.clone();
    finding["case"] = case.clone();
    fs::write(&journal, format!("{environment}\n{finding}\n")).unwrap();
    fs::write(&source, run("export --as cpp", &[journal.to_str().unwrap()]).exits(0).stdout).unwrap();

    let mut nvcc = Command::new("nvcc");
    RunOutput::of(nvcc.args(["-O2", "-lcudnn", "-lcuda", "-o"]).args([&program, &source])).exits(0);

    let cudnn = &environment["cudnn"];

    let turn = GPU.lock().unwrap();
    let output = RunOutput::of(Command::new(program).env("LD_LIBRARY_PATH", library_path_with(cudnn)));
    drop(turn);

    assert_contains(&output.stdout, &[&format!("cuDNN {},", cudnn["number"])]);
    output.code
}

/// Each finding's repro must fail, and pass on the nearest case that is said to work.
fn assert_repros_stand_alone(output: &RunOutput, findings: &[Value]) {
    let environment = &output.record("environment");
    let check = |finding: &Value, case: &Value, expected: i32| {
        assert_eq!(run_cpp_repro(environment, finding, case), expected, "{} on {case}", finding["kind"]);
    };

    // The scope lets every thread finish, and fails if any of them did.
    thread::scope(|scope| {
        for finding in findings {
            scope.spawn(move || check(finding, &finding["case"], 1));
            if let Some(need) = finding["needs"].get(0) {
                scope.spawn(move || check(finding, &need["neighbour"], 0));
            }
        }
    });
}

/// Coarser than a finding's kind, which also tells NaN from other wrong values, and one fault from another.
fn pass_engine_and_outcome(finding: &Value) -> (Vec<&str>, &str) {
    let pass_and_engine = string(&finding["kind"]).split(' ').take(2).collect();
    (pass_and_engine, string(&finding["outcome"]))
}

fn hunt(seed: u64) {
    let words = format!("hunt --time 120s --seed {seed}");
    let output = CUDNN_9_19.run(&format!("hunt-{seed}"), &words, &[]).exits(1);
    let findings = findings(&output);

    let coverage = output.records("coverage").pop().unwrap();
    println!("{} cases, {} configurations, {} kinds", coverage["cases"], coverage["checked"], findings.len());

    let distinct = BTreeSet::from_iter(findings.iter().map(pass_engine_and_outcome));
    println!("{} differ in pass, engine or outcome", distinct.len());

    assert_repros_stand_alone(&output, &findings);
    assert!(findings.iter().any(|finding| finding["outcome"] == "wrong"));
    assert!(distinct.len() >= MIN_KINDS);
}

#[test]
#[ignore = "needs a GPU"]
fn the_first_hunt_finds_twelve_kinds() {
    hunt(101);
}

#[test]
#[ignore = "needs a GPU"]
fn the_second_hunt_finds_twelve_kinds() {
    hunt(102);
}

#[test]
#[ignore = "needs a GPU"]
fn the_third_hunt_finds_twelve_kinds() {
    hunt(103);
}

#[test]
#[ignore = "needs a GPU"]
fn known_defects_shrink_to_a_minimum() {
    for (id, engine) in [
        ("wgrad-stride16", "eng70"),
        ("wgrad-dilated", "eng70"),
        ("batch-65537", "eng71"),
        ("illegal-address", "eng45"),
    ] {
        let output =
            CUDNN_9_19.run(&format!("shrink-{id}"), &format!("shrink defects --id {id}"), &[]).exits(0);
        let findings = findings(&output);

        assert!(findings.iter().any(|finding| string(&finding["kind"]).contains(engine)));
        assert!(findings.iter().all(|finding| finding["minimal"] == true && finding["needs"][0].is_object()));
        assert_repros_stand_alone(&output, &findings);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn hunted_defects_fail_as_their_notes_say() {
    let mut count = 0;
    for line in run("import defects", &[]).exits(0).stdout.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let id = string(&case["id"]);
        let Some(flags) = case["note"].as_str().and_then(|note| note.strip_prefix("fails with ")) else {
            continue;
        };

        let first_trial =
            |cudnn: TestedCudnn| cudnn.run(id, &format!("run {flags}"), &[line]).record("trial");
        let old = first_trial(CUDNN_9_14);
        let new = first_trial(CUDNN_9_19);
        println!("{id}: {} on 9.14; {} {} on 9.19", old["outcome"], new["outcome"], new["message"]);

        if id == "filters-65536" {
            assert_eq!(new["status"], "CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER");
        } else if id == "stride-product-error" {
            assert_eq!(new["status"], "CUDNN_STATUS_EXECUTION_FAILED");
        } else {
            assert!(new["outcome"] == "wrong" || new["outcome"] == "fault");
        }
        count += 1;
    }
    assert!(count >= 3);
}

#[test]
#[ignore = "needs a GPU"]
fn an_exported_script_fails_only_with_its_defect() {
    let folder = tempfile::tempdir().unwrap();
    let journal = folder.path().join("run.jsonl");
    let script = folder.path().join("repro.py");

    let output = CUDNN_9_19.run("export", "run defects --id wgrad-stride16 --engines all", &[]);
    fs::write(&journal, output.stdout).unwrap();

    for (change, code) in [("", 1), ("--set stride=2", 0)] {
        let exported = run(&format!("export --as python {change}"), &[journal.to_str().unwrap()]).exits(0);
        fs::write(&script, exported.stdout).unwrap();

        let output = RunOutput::of(Command::new("python3").arg(&script)).exits(code);
        println!("{}", output.stdout);
    }
}
