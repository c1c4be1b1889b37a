//! Comparisons find what changed between versions, and nothing where nothing did.

use std::env;

use serde_json::Value;

use crate::support::{Ran, run, setting};
use crate::{NEW, OLD};

/// Keeps journals where `CONVPROBE_JOURNALS` says, or else in `scratch`.
fn journal(scratch: &tempfile::TempDir, name: &str) -> String {
    format!("{}/{name}.jsonl", env::var("CONVPROBE_JOURNALS").unwrap_or(scratch.path().display().to_string()))
}

/// `KIND ID` for each change, once.
fn changes(ran: &Ran) -> Vec<String> {
    assert_eq!(ran.records("comparison")[0]["after"]["device"]["kind"], "gpu");
    let name = |change: &Value| format!("{} {}", change["kind"], change["id"]).replace('"', "");
    let mut names: Vec<String> = ran.records("change").iter().map(name).collect();
    names.sort();
    names.dedup();
    names
}

#[test]
#[ignore = "needs a GPU"]
fn a_fix_and_a_regression_swap_with_the_order() {
    let scratch = tempfile::tempdir().unwrap();
    let (old, new, out) = (setting(OLD), setting(NEW), journal(&scratch, "upgrade"));
    let words = "compare defects --engines all --timeout 8s --json";
    let up = run(words, &["--cudnn", &old, "--cudnn", &new, "--out", &out]).exits(1);
    let sides = ["upgrade.after", "upgrade.before"].map(|name| journal(&scratch, name));
    let down = run("compare --json", &[&sides[0], &sides[1]]).exits(1);
    println!("{:.1} s: {:?}", up.seconds, changes(&up));
    for (ran, fixed, broken) in [(up, "pytorch-163539", "wgrad-wide"), (down, "wgrad-wide", "pytorch-163539")]
    {
        let has = |kind: &str, id: &str| changes(&ran).contains(&format!("{kind} {id}"));
        assert!(
            has("fix", fixed)
                && !has("regression", fixed)
                && has("regression", broken)
                && !has("fix", broken)
        );
        for id in ["wgrad-stride16", "wgrad-dilated", "illegal-address", "batch-65537"] {
            assert!(has("unchanged", id) && !has("fix", id) && !has("regression", id), "{id}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_version_equals_itself_but_not_with_a_small_workspace() {
    let (scratch, cudnn) = (tempfile::tempdir().unwrap(), setting(NEW));
    let alarms =
        |ran: &Ran| changes(ran).into_iter().filter(|name| name.starts_with("slower")).collect::<Vec<_>>();
    let mut false_alarms = Vec::new();
    for round in 1..=3 {
        let out = journal(&scratch, &format!("itself-{round}"));
        let ran =
            run("compare densenet161-1024 --json", &["--cudnn", &cudnn, "--cudnn", &cudnn, "--out", &out])
                .exits(0);
        assert_eq!(ran.records("comparison")[0]["timed"], 3 * 86);
        println!("{:.1} s: {:?}", ran.seconds, changes(&ran));
        false_alarms.extend(alarms(&ran));
    }
    let (roomy, held) = (journal(&scratch, "itself-1.before"), journal(&scratch, "held"));
    run("run densenet161-1024 --set workspace=0", &["--cudnn", &cudnn, "--out", &held]).exits(0);
    let slower = alarms(&run("compare --json", &[&roomy, &held]).exits(0));
    println!("with no workspace, {} cases are slower", slower.len());
    assert_eq!(false_alarms, [""; 0]);
    assert!(!slower.is_empty());
}

#[test]
#[ignore = "needs a GPU"]
fn the_release_that_fixed_a_defect_is_named() {
    let releases = format!("cudnn={},{}", setting(OLD), setting(NEW));
    let ran =
        run("bisect defects --id pytorch-163539 --pass fwd --engines eng23 --json --over", &[&releases]);
    let boundary = ran.exits(0).records("boundary").remove(0);
    assert_eq!(
        [&boundary["change"], &boundary["last_ok"], &boundary["first_bad"]],
        ["fix", "9.19.0", "9.14.0"]
    );
}
