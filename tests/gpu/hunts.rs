//! Hunts find defects unaided, shrinking leaves nothing to remove, and exported repros stand alone.

use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use serde_json::Value;

use crate::support::{Ran, run};
use crate::{NEW, OLD, probe};

/// The last word on each kind.
fn findings(ran: &Ran) -> Vec<Value> {
    let mut findings = ran.records("finding");
    findings.reverse();
    findings.sort_by_key(|finding| finding["kind"].to_string());
    findings.dedup_by_key(|finding| finding["kind"].clone());
    for finding in &findings {
        println!(
            "{} x{} {} minimal {}",
            finding["kind"], finding["count"], finding["reach"], finding["minimal"]
        );
    }
    findings
}

/// Builds and runs the C++ export of a finding, or of the same configuration on another case.
fn repro(ran: &Ran, finding: &Value, case: &Value, folder: &Path) -> i32 {
    let (environment, mut finding) = (ran.records("environment").remove(0), finding.clone());
    finding["case"] = case.clone();
    let [journal, source, program] = ["one.jsonl", "repro.cpp", "repro"].map(|name| folder.join(name));
    fs::write(&journal, format!("{environment}\n{finding}\n")).unwrap();
    fs::write(&source, run("export --as cpp", &[journal.to_str().unwrap()]).exits(0).stdout).unwrap();
    Ran::of(Command::new("nvcc").args(["-O2", "-lcudnn", "-lcuda", "-o"]).args([&program, &source])).exits(0);
    let library = Path::new(environment["cudnn"]["path"].as_str().unwrap()).parent().unwrap();
    let inherited = env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let result =
        Ran::of(Command::new(program).env("LD_LIBRARY_PATH", format!("{}:{inherited}", library.display())));
    assert!(
        result.stdout.contains(&format!("cuDNN {},", environment["cudnn"]["number"])),
        "{}",
        result.stdout
    );
    result.code
}

fn assert_repros_stand_alone(ran: &Ran, findings: &[Value]) {
    let cases = findings.iter().flat_map(|finding| {
        let neighbour = finding["needs"].get(0).map(|need| (finding, &need["neighbour"], 0));
        [(finding, &finding["case"], 1)].into_iter().chain(neighbour)
    });
    let false_ones: Vec<String> = thread::scope(|scope| {
        let runs = cases.map(|(finding, case, expected)| {
            scope.spawn(move || {
                let code = repro(ran, finding, case, tempfile::tempdir().unwrap().path());
                (code != expected)
                    .then(|| format!("{} exits {code}, not {expected}, on {case}", finding["kind"]))
            })
        });
        runs.collect::<Vec<_>>().into_iter().filter_map(|run| run.join().unwrap()).collect()
    });
    assert_eq!(false_ones, [""; 0]);
}

fn hunt(seed: u64) {
    let ran = probe(&format!("hunt-{seed}"), NEW, &format!("hunt --time 120s --seed {seed}"), &[]).exits(1);
    let findings = findings(&ran);
    let coverage = ran.records("coverage").pop().unwrap();
    println!("{} cases, {} configurations, {} kinds", coverage["cases"], coverage["checked"], findings.len());
    assert!(findings.len() >= 4 && findings.iter().any(|finding| finding["outcome"] == "wrong"));
    assert_repros_stand_alone(&ran, &findings);
}

#[test]
#[ignore = "needs a GPU"]
fn the_first_hunt_finds_four_kinds() {
    hunt(1);
}

#[test]
#[ignore = "needs a GPU"]
fn the_second_hunt_finds_four_kinds() {
    hunt(2);
}

#[test]
#[ignore = "needs a GPU"]
fn the_third_hunt_finds_four_kinds() {
    hunt(3);
}

#[test]
#[ignore = "needs a GPU"]
fn known_defects_shrink_to_a_minimum() {
    let table = [
        ("wgrad-stride16", "eng70"),
        ("wgrad-dilated", "eng70"),
        ("batch-65537", "eng71"),
        ("illegal-address", "eng45"),
    ];
    for (id, engine) in table {
        let ran = probe(&format!("shrink-{id}"), NEW, &format!("shrink defects --id {id}"), &[]).exits(0);
        let findings = findings(&ran);
        assert!(findings.iter().any(|finding| finding["kind"].as_str().unwrap().contains(engine)));
        assert!(findings.iter().all(|finding| finding["minimal"] == true && finding["needs"][0].is_object()));
        assert_repros_stand_alone(&ran, &findings);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn hunted_defects_fail_as_their_notes_say() {
    let mut count = 0;
    for line in run("import defects", &[]).exits(0).stdout.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let Some(flags) = case["note"].as_str().and_then(|note| note.strip_prefix("fails with ")) else {
            continue;
        };
        let id = case["id"].as_str().unwrap();
        let on = |cudnn| probe(id, cudnn, &format!("run {flags}"), &[line]).records("trial").remove(0);
        let (old, new) = (on(OLD), on(NEW));
        println!("{id}: {} on 9.14; {} {} on 9.19", old["outcome"], new["outcome"], new["message"]);
        match id {
            "filters-65536" => assert_eq!(new["status"], "CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER"),
            _ => assert!(new["outcome"] == "wrong" || new["outcome"] == "fault"),
        }
        count += 1;
    }
    assert!(count >= 3);
}

#[test]
#[ignore = "needs a GPU"]
fn an_exported_script_fails_only_with_its_defect() {
    let folder = tempfile::tempdir().unwrap();
    let (journal, script) = (folder.path().join("run.jsonl"), folder.path().join("repro.py"));
    fs::write(&journal, probe("export", NEW, "run defects --id wgrad-stride16 --engines all", &[]).stdout)
        .unwrap();
    for (change, code) in [("", 1), ("--set stride=2", 0)] {
        let exported = run(&format!("export --as python {change}"), &[journal.to_str().unwrap()]).exits(0);
        fs::write(&script, exported.stdout).unwrap();
        println!("{}", Ran::of(Command::new("python3").arg(&script)).exits(code).stdout);
    }
}
