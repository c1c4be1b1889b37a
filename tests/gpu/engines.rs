//! Known defects are found, healthy layers are left alone, and PyTorch's choice is ours.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::setting;
use crate::{NEW, OLD, Witness, probe};

fn engine_number(trial: &Value) -> &str {
    trial["engine"].as_str().unwrap_or("none").split('_').next().unwrap()
}

fn is_failure(trial: &&Value) -> bool {
    !["ok", "unsupported", "skipped"].iter().any(|outcome| trial["outcome"] == *outcome)
}

struct Defects(Vec<Value>);

impl Defects {
    fn on(name: &str, cudnn: &str) -> Defects {
        // One fallback engine is far slower than that on the largest case, and is of no interest here.
        let ran = probe(name, cudnn, "run defects --engines all --timeout 8s", &[]).exits(1);
        assert!(ran.records("end")[0]["stopped"].is_null());
        let trials = ran.records("trial");
        let kinds: BTreeSet<String> = trials
            .iter()
            .filter(is_failure)
            .map(|t| format!("{} {} {} {}", t["case"]["id"], t["pass"], engine_number(t), t["outcome"]))
            .collect();
        println!("{} trials; {}", trials.len(), Vec::from_iter(kinds).join("; ").replace('"', ""));
        Defects(trials)
    }

    fn of(&self, id: &str, pass: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |trial| trial["case"]["id"] == id && trial["pass"] == pass)
    }

    /// The trials of one engine that it did not decline.
    #[track_caller]
    fn ran(&self, id: &str, pass: &str, engine: &str) -> Vec<&Value> {
        let ran: Vec<_> = self
            .of(id, pass)
            .filter(|trial| engine_number(trial) == engine && trial["outcome"] != "unsupported")
            .collect();
        assert!(!ran.is_empty(), "{id} {pass} {engine} did not run");
        ran
    }

    #[track_caller]
    fn find(&self, id: &str, pass: &str, engine: &str, outcome: &str) -> &Value {
        let found = self.ran(id, pass, engine).into_iter().find(|trial| trial["outcome"] == outcome);
        found.unwrap_or_else(|| panic!("{id} {pass} {engine} was never {outcome}"))
    }

    #[track_caller]
    fn assert_right(&self, id: &str, pass: &str, engine: &str) {
        assert!(
            self.ran(id, pass, engine)
                .iter()
                .all(|trial| trial["outcome"] == "ok" && trial["check"] == "exact")
        );
    }

    fn assert_what_both_versions_share(&self) {
        self.find("wgrad-stride16", "wgrad", "eng70", "wrong");
        self.find("wgrad-dilated", "wgrad", "eng70", "wrong");
        let faults: Vec<_> = self.of("illegal-address", "fwd").filter(is_failure).collect();
        assert!(faults.iter().all(|trial| trial["status"] == "CUDA_ERROR_ILLEGAL_ADDRESS"));
        assert_eq!(
            faults.iter().map(|trial| engine_number(trial)).collect::<BTreeSet<_>>(),
            ["eng22", "eng45"].into()
        );
        assert_eq!(faults.len(), 9);
        assert_eq!(
            self.find("batch-65537", "fwd", "eng71", "error")["status"],
            "CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER"
        );
        let first_choice = self.of("refused-at-execute", "fwd").next().unwrap();
        assert_eq!(
            (&first_choice["outcome"], &first_choice["step"]),
            (&json!("unsupported"), &json!("execute"))
        );
        assert_eq!(self.find("rounding-only", "wgrad", "eng17", "ok")["check"], "bounded");
        for id in ["refused-at-execute", "rounding-only"] {
            assert_eq!(self.0.iter().filter(is_failure).find(|trial| trial["case"]["id"] == id), None);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn defects_of_9_14_are_found() {
    let defects = Defects::on("defects-9.14", OLD);
    defects.assert_what_both_versions_share();
    println!("{}", defects.find("pytorch-163539", "fwd", "eng23", "wrong")["message"]);
    defects.assert_right("wgrad-wide", "wgrad", "eng70");
}

#[test]
#[ignore = "needs a GPU"]
fn defects_of_9_19_are_found() {
    let defects = Defects::on("defects-9.19", NEW);
    defects.assert_what_both_versions_share();
    defects.assert_right("pytorch-163539", "fwd", "eng23");
    for (id, engine) in [("wgrad-wide", "eng70"), ("pytorch-77844", "eng62")] {
        let mismatch = &defects.find(id, "wgrad", engine, "wrong")["mismatch"];
        assert_eq!(mismatch["non_finite"], mismatch["of"], "{id}");
    }
    assert_eq!(
        defects.find("pytorch-77844", "wgrad", "eng1", "fault")["status"],
        "CUDA_ERROR_ILLEGAL_ADDRESS"
    );
    let status = &defects.find("pytorch-77844", "wgrad", "eng0", "error")["status"];
    assert!(status.as_str().unwrap().starts_with("CUDNN_STATUS_INTERNAL_ERROR"), "{status}");
}

fn assert_no_alarm(name: &str, cases: &str) {
    let ran = probe(name, NEW, "run --engines all", &[cases]);
    let trials = ran.records("trial");
    let count = |key: &str, value: &str| trials.iter().filter(|trial| trial[key] == value).count();
    let worst =
        trials.iter().filter_map(|trial| trial["mismatch"]["relative_rms"].as_f64()).fold(0.0, f64::max);
    let (all, exact, bounded) =
        (trials.len(), count("check", "exact") - count("outcome", "wrong"), count("check", "bounded"));
    println!(
        "{all} trials: {exact} exact, {bounded} bounded (relative RMS up to {worst:.1e}), {} skipped",
        count("outcome", "skipped")
    );
    // An alarm is false unless PyTorch sees the same engine go wrong.
    let mut witness = None;
    for trial in trials.iter().filter(is_failure) {
        println!("{}: {}", trial["repro"], trial["message"]);
        assert!(
            trial["outcome"] == "wrong"
                && witness.get_or_insert_with(|| Witness::start(&["wrong"])).ask(trial) == true
        );
    }
    assert!(ran.records("end")[0]["stopped"].is_null());
    assert!(trials.iter().all(|trial| trial["outcome"] != "ok" || trial["check"] != "none"));
}

#[test]
#[ignore = "needs a GPU"]
fn no_alarm_on_smoke_and_layers() {
    assert_no_alarm("layers", "layers");
    assert_no_alarm("smoke", "smoke");
}

#[test]
#[ignore = "needs a GPU"]
fn no_alarm_on_densenet() {
    assert_no_alarm("densenet", "densenet161-1024");
}

#[test]
#[ignore = "needs a GPU"]
fn no_alarm_on_deepbench() {
    assert_no_alarm("deepbench", &setting("CONVPROBE_DEEPBENCH"));
}

#[test]
#[ignore = "needs a GPU"]
fn pytorch_in_float64_agrees_on_what_is_wrong_and_what_is_right() {
    let mut witness = Witness::start(&["wrong"]);
    let trials = probe("confirm", NEW, "run defects --id wgrad-stride16 --id dilated-nan --engines all", &[])
        .exits(1)
        .records("trial");
    let right = trials.iter().find(|trial| trial["pass"] == "wgrad" && trial["engine"] == "eng0").unwrap();
    for trial in trials.iter().filter(is_failure).chain([right]) {
        let confirmed = witness.ask(trial);
        println!(
            "{} {} {} is {}; wrong in PyTorch: {confirmed}",
            trial["case"]["id"], trial["pass"], trial["engine"], trial["outcome"]
        );
        assert_eq!(confirmed, trial["outcome"] == "wrong");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_chosen_plan_is_the_one_in_pytorchs_log() {
    let mut witness = Witness::start(&["plans"]);
    let trials = probe("public", NEW, "run public --set benchmark=false --no-check --timeout 20s", &[])
        .records("trial");
    let (mut agreed, mut compared, mut misjudged) = (0, 0, Vec::new());
    for ours in trials.chunk_by(|a, b| a["case"]["id"] == b["case"]["id"]) {
        let (id, theirs) = (&ours[0]["case"]["id"], witness.ask(&ours[0]["case"]));
        let theirs = theirs.as_object().unwrap();
        let bypasses = ours.iter().any(|trial| trial["notes"].to_string().contains("would not use cuDNN"));
        misjudged.extend((bypasses != theirs.is_empty()).then_some(id));
        for (operation, tag) in theirs {
            let chosen = ours
                .iter()
                .find(|trial| trial["operation"] == *operation && trial["swallowed"] == false)
                .map(|trial| &trial["engine"]);
            compared += 1;
            match chosen == Some(tag) {
                true => agreed += 1,
                false => {
                    println!("{id} {operation}: PyTorch {tag}, convprobe {}", chosen.unwrap_or(&Value::Null))
                }
            }
        }
    }
    println!("{agreed} of {compared} passes agree");
    assert!(misjudged.is_empty(), "whether PyTorch uses cuDNN: {misjudged:?}");
    assert!(compared > 120 && agreed * 100 >= compared * 95);
}
