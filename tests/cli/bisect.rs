use std::fs;

use serde_json::json;

use crate::support::{Ran, number, run};
use crate::{THIN, TINY};

#[test]
fn both_sides_of_the_edge_hold_and_the_tightest_case_is_named() {
    let boundary = run("bisect --device cpu --json --over batch --memory 32MiB", &[THIN])
        .exits(0)
        .records("boundary")
        .remove(0);
    let [last_ok, first_bad, recommended] =
        ["last_ok", "first_bad", "recommended"].map(|key| number(&boundary[key]));
    assert!(first_bad == last_ok + 1 && recommended < last_ok);
    for (batch, code) in [(last_ok, 0), (first_bad, 1)] {
        run(&format!("run --device cpu --memory 32MiB --set batch={batch}"), &[THIN]).exits(code);
    }
    let wide = THIN.replace("thin", "wide").replace("256]", "512]");
    let shown = run("bisect --device cpu --over batch --memory 32MiB", &[THIN, &wide]).exits(0).stdout;
    assert!(shown.contains("The case that binds is wide") && shown.contains("one layer alone"), "{shown}");
}

#[test]
fn for_memory_the_answer_is_the_least() {
    let boundary = run("bisect --device cpu --json --over memory --set batch=20", &[THIN])
        .exits(0)
        .records("boundary")
        .remove(0);
    // Four tensors of 10 MiB, and one segment for the weight and its gradient.
    assert_eq!(json!([boundary["last_ok"], boundary["first_bad"]]), json!([42 << 20, 41 << 20]));
}

#[test]
fn the_workspace_at_which_the_engine_changes_is_named() {
    let boundary = run("bisect --device cpu --json --over workspace --pass fwd", &[TINY])
        .exits(0)
        .records("boundary")
        .remove(0);
    // 16 rows of 18 floats are 1152 bytes.
    assert_eq!(
        json!([
            boundary["last_ok"],
            boundary["slowdown"]["last_roomy"],
            boundary["slowdown"]["first_squeezed"]
        ]),
        json!([0, 2048, 1024])
    );
}

#[test]
fn the_end_of_valid_shapes_is_not_a_failure() {
    let boundary =
        run("bisect --device cpu --json --over kernel", &[TINY]).exits(0).records("boundary").remove(0);
    assert_eq!(
        json!([boundary["last_ok"], boundary["first_bad"], boundary["outcome"]]),
        json!([6, null, "skipped"])
    );
}

#[test]
fn a_case_that_never_works_is_a_failure() {
    run("bisect --device cpu --over batch --memory 1MiB", &[THIN]).exits(1);
}

/// Bisects a shell script, which gets the value as `$0`.
fn bisect_script(words: &str, script: &str) -> (Ran, tempfile::TempDir) {
    let logs = tempfile::tempdir().unwrap();
    (
        run(
            &format!("bisect {words} --logs"),
            &[logs.path().to_str().unwrap(), "--", "sh", "-c", script, "{}"],
        ),
        logs,
    )
}

#[test]
fn a_program_is_bisected_under_any_axis_name_and_its_output_is_kept() {
    let script = "[ $0 -le 37 ] || { echo 'torch.OutOfMemoryError: CUDA out of memory.' >&2; exit 1; }";
    for over in ["seq-len=1..512", "seq-len"] {
        let (ran, logs) = bisect_script(&format!("--json --over {over}"), script);
        let boundary = ran.exits(0).records("boundary").remove(0);
        assert_eq!(
            json!([boundary["axis"], boundary["last_ok"], boundary["first_bad"], boundary["outcome"]]),
            json!(["seq-len", 37, 38, "oom"])
        );
        assert!(
            fs::read_to_string(logs.path().join("seq-len-38-run1.log")).unwrap().contains("out of memory")
        );
    }
}

#[test]
fn a_cudnn_error_is_told_from_a_lack_of_memory() {
    let (ran, _logs) = bisect_script(
        "--over batch=1..64",
        "[ $0 -le 9 ] || { echo 'cuDNN error: CUDNN_STATUS_INTERNAL_ERROR'; exit 1; }",
    );
    let shown = ran.exits(0).stdout;
    assert!(shown.contains("batch 10: error: CUDNN_STATUS_INTERNAL_ERROR"), "{shown}");
}

#[test]
fn an_unrelated_crash_stops_the_search_and_is_shown() {
    let (ran, _logs) =
        bisect_script("--json --over batch=1..64", "[ $0 -le 9 ] || { echo \"KeyError: 'lr'\"; exit 1; }");
    let ran = ran.exits(125);
    assert!(ran.stderr.contains("KeyError") && ran.records("boundary").is_empty(), "{}", ran.stderr);
}

#[test]
fn a_timeout_ends_the_whole_process_group() {
    let (ran, logs) = bisect_script("--over batch=1..2 --timeout 1s", "sleep 600 & echo $!; wait");
    assert!(ran.exits(125).stderr.contains("--timeout-passes"));
    let sleeper = fs::read_to_string(logs.path().join("batch-1-run1.log")).unwrap();
    assert!(!crate::processes::is_running(sleeper.trim().parse().unwrap()));
    let (ran, _logs) =
        bisect_script("--json --over batch=1..2 --timeout 200ms --timeout-passes", "exec sleep 600");
    assert_eq!(ran.exits(0).records("boundary")[0]["last_ok"], 2);
}

#[test]
fn a_failure_counts_even_if_the_program_then_hangs_but_not_if_it_then_segfaults() {
    let script = |ending| format!("[ $0 -le 1 ] || {{ echo 'CUDA error: out of memory'; {ending}; }}");
    let (ran, _logs) =
        bisect_script("--json --over batch=1..2 --timeout 1s --timeout-passes", &script("exec sleep 600"));
    assert_eq!(ran.exits(0).records("boundary")[0]["first_bad"], 2);
    bisect_script("--over batch=1..2", &script("kill -SEGV $$")).0.exits(125);
}

#[test]
fn an_unstable_value_stays_unstable_when_resumed() {
    let folder = tempfile::tempdir().unwrap();
    let (seen, out) = (folder.path().join("seen"), folder.path().join("out.jsonl"));
    let script = format!(
        "[ $0 -le 10 ] || [ $0 = 11 -a -e {0} ] || {{ [ $0 = 11 ] && touch {0}; echo CUDNN_STATUS_INTERNAL_ERROR; exit 1; }}",
        seen.display()
    );
    for _ in 0..2 {
        let (ran, _logs) =
            bisect_script(&format!("--json --over batch=1..16 --resume --out {}", out.display()), &script);
        let boundary = ran.exits(0).records("boundary").remove(0);
        assert_eq!(json!([boundary["last_ok"], boundary["unstable"]]), json!([10, [11]]));
    }
    let (ran, _logs) =
        bisect_script(&format!("--over batch=1..17 --resume --out {}", out.display()), &script);
    assert!(ran.exits(2).stderr.contains("another command"));
}

#[test]
fn a_case_that_stops_being_valid_can_bind() {
    let shown = run(
        "bisect --device cpu --over kernel=1..8",
        &[TINY, &TINY.replace("6,6", "4,4").replace("tiny", "least")],
    )
    .exits(0)
    .stdout;
    assert!(shown.contains("binds is least, at kernel 4"), "{shown}");
}

#[test]
fn a_rank_that_left_the_group_and_its_launcher_is_ended_too() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pid").display().to_string();
    let script =
        format!("setsid sh -c 'echo $$ >{file}; exec sleep 60' & until [ -s {file} ]; do sleep 0.01; done");
    bisect_script("--over batch=1", &script).0.exits(0);
    assert!(!crate::processes::is_running(std::fs::read_to_string(file).unwrap().trim().parse().unwrap()));
}

#[test]
fn a_listed_value_has_the_bound_of_a_range() {
    let ran = run("bisect --device cpu --over batch=1,18446744073709551615", &[TINY]);
    assert!(ran.exits(2).stderr.contains("too large"));
}

#[test]
fn an_open_search_goes_on_where_larger_values_need_less_memory() {
    let wide = r#"{"input":[1,1,512,512],"weight":[32,1,1,1]}"#;
    let ran = run("bisect --device cpu --json --over stride --memory 30MiB", &[wide]).exits(0);
    assert_eq!(ran.records("boundary")[0]["islands"][0]["to"], 1);
}

#[test]
fn the_margin_that_is_stated_is_the_real_one() {
    let ran = run("bisect --device cpu --over batch=1,2,4,64 --memory 32MiB", &[THIN]).exits(0);
    assert!(ran.stdout.contains("batch 2 (a margin of 50%"), "{}", ran.stdout);
}
