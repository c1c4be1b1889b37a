use std::fs;

use serde_json::Value;

use crate::support::{Ran, run};
use crate::{THIN, TINY};

struct Journals(tempfile::TempDir);

impl Journals {
    fn new() -> Journals {
        Journals(tempfile::tempdir().unwrap())
    }

    /// These tests are not about speed, so nothing is timed.
    fn record(&self, name: &str, flags: &str, cases: &[&str]) -> String {
        let path = self.0.path().join(name).display().to_string();
        run(&format!("run --device cpu --no-measure --out {path} {flags}"), cases);
        path
    }
}

fn changes(ran: &Ran) -> Vec<String> {
    let name =
        |change: &Value| format!("{} {} {}", change["kind"], change["id"], change["pass"]).replace('"', "");
    ran.records("change").iter().map(name).collect()
}

#[test]
fn cases_match_by_content_and_a_lost_pass_is_a_regression() {
    let (journals, big) = (Journals::new(), THIN.replace("[1,1,256", "[24,1,256"));
    let before = journals.record("before", "--set workspace=0", &[TINY, &big]);
    let renamed = journals.record("renamed", "--set workspace=0", &[&big.replace("thin", "other"), TINY]);
    assert_eq!(changes(&run("compare --json", &[&before, &renamed]).exits(0)), [""; 0]);
    let squeezed = journals.record("squeezed", "--set workspace=0 --memory 40MiB", &[TINY, &big]);
    let ran = run("compare --json", &[&before, &squeezed]).exits(1);
    assert_eq!(changes(&ran)[0], "regression thin dgrad");
    assert_eq!(ran.records("comparison")[0]["differences"][0]["what"], "limits");
    assert_eq!(changes(&run("compare --json", &[&squeezed, &before]).exits(0)), ["fix thin dgrad"]);
}

#[test]
fn a_missing_case_or_end_is_never_a_pass() {
    let journals = Journals::new();
    let (both, one) =
        (journals.record("both", "--pass fwd", &[TINY, THIN]), journals.record("one", "--pass fwd", &[TINY]));
    assert_eq!(changes(&run("compare --json", &[&both, &one]).exits(125)), ["missing thin fwd"]);
    let text = fs::read_to_string(&both).unwrap();
    fs::write(&one, &text[..text.len() - 20]).unwrap();
    for sides in [[&both, &one], [&one, &both]] {
        assert!(run("compare", &[sides[0], sides[1]]).exits(125).stdout.contains("cut short"));
    }
}

#[test]
fn another_choice_fails_only_when_asked_to() {
    let journals = Journals::new();
    let (roomy, held) = (
        journals.record("roomy", "--pass fwd", &[TINY]),
        journals.record("held", "--pass fwd --set workspace=0", &[TINY]),
    );
    assert_eq!(changes(&run("compare --json", &[&roomy, &held]).exits(0)), ["choice tiny fwd"]);
    let [out, xml] = ["out", "xml"].map(|name| journals.0.path().join(name).display().to_string());
    run("compare --fail-on slower,choice --out", &[&out, &roomy, &held]).exits(1);
    run("report --junit", &[&xml, &out]).exits(0);
    assert!(fs::read_to_string(xml).unwrap().contains(r#"failures="1""#));
    assert!(run("compare --out", &[&roomy, &roomy, &held]).exits(2).stderr.contains("one of the inputs"));
}

#[test]
fn two_libraries_run_in_turn_and_leave_a_journal_each() {
    let journals = Journals::new();
    let path = |name: &str| journals.0.path().join(name).display().to_string();
    // The CPU device never loads it.
    fs::write(path("libcudnn.so.9"), "").unwrap();
    let words = format!(
        "compare --device cpu --engines all --json --cudnn {0} --cudnn {0} --out {1}",
        path(""),
        path("c.jsonl")
    );
    let comparison = run(&words, &[TINY]).exits(0).records("comparison").remove(0);
    assert_eq!((&comparison["passes"], &comparison["timed"]), (&3.into(), &3.into()));
    assert!(comparison["warnings"][0].as_str().unwrap().contains("says nothing about cuDNN"));
    run("compare", &[&path("c.before.jsonl"), &path("c.after.jsonl")]).exits(0);
    run("report", &[&path("c.jsonl")]).exits(0);
    assert!(run("compare", &[TINY]).exits(2).stderr.contains("--cudnn twice"));
}

#[test]
fn a_search_over_memory_is_refused_since_its_points_would_merge() {
    let journals = Journals::new();
    let path = journals.0.path().join("sweep").display().to_string();
    run("sweep --device cpu --over memory=1MiB,64MiB --out", &[&path, THIN]).exits(0);
    assert!(run("compare", &[&path, &path]).exits(2).stderr.contains("searches over memory"));
}
