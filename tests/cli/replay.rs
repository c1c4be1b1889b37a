use serde_json::{Value, json};

use crate::support::run;
use crate::{SLOW, THIN, TINY, paste};

const SNIPPET: &str = "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED
You can try to repro this exception using the following code snippet.

import torch
data = torch.randn([2, 4, 8, 8], dtype=torch.float, device='cuda', requires_grad=True)
net = torch.nn.Conv2d(4, 4, kernel_size=[3, 3], padding=[0, 0], stride=[1, 1], dilation=[1, 1], groups=1)
net = net.cuda().float()
out = net(data)

ConvolutionParams
    data_type = CUDNN_DATA_FLOAT
    padding = [0, 0, 0]
    stride = [1, 1, 0]
    dilation = [1, 1, 0]
    groups = 1
input: TensorDescriptor 0x1
    type = CUDNN_DATA_FLOAT
    nbDims = 4
    dimA = 2, 4, 8, 8,
output: TensorDescriptor 0x2
    type = CUDNN_DATA_FLOAT
    nbDims = 4
    dimA = 2, 4, 6, 6,
weight: FilterDescriptor 0x3
    type = CUDNN_DATA_FLOAT
    tensor_format = CUDNN_TENSOR_NCHW
    nbDims = 4
    dimA = 4, 4, 3, 3,
Pointer addresses:
Backward data algorithm: 2
";

#[test]
fn a_printed_snippet_runs_on_both_interfaces_and_on_its_algorithm() {
    let ran = run("replay --device cpu --json", &[SNIPPET]).exits(0);
    let trials = ran.records("trial");
    let has = |api: &str, engines: &str| {
        trials.iter().any(|trial| trial["api"] == api && trial["engines"] == engines)
    };
    assert!(has("legacy", "torch") && has("graph", "torch") && has("legacy", "all") && has("graph", "all"));
    let named = trials.iter().find(|trial| trial["engines"] == "algo2").unwrap();
    assert_eq!((&named["pass"], &named["check"]), (&json!("dgrad"), &json!("exact")));
    let verdict = ran.records("verdict").remove(0);
    assert_eq!((&verdict["reproduced"], &verdict["causes"][0]), (&json!("no"), &json!("unknown")));
    assert!(verdict["caveats"].to_string().contains("says nothing about cuDNN"));
}

#[test]
fn a_verified_fix_really_passes_where_the_original_fails() {
    let words = "replay --device cpu --set batch=30 --memory 50MiB";
    let verdict = run(&format!("{words} --json"), &[THIN]).exits(1).records("verdict").remove(0);
    assert_eq!((&verdict["reproduced"], &verdict["causes"][0]), (&json!("yes"), &json!("memory")));
    let verified: Vec<&Value> =
        verdict["fixes"].as_array().unwrap().iter().filter(|fix| fix["verified"] == true).collect();
    let texts: Vec<&str> = verified.iter().map(|fix| fix["text"].as_str().unwrap()).collect();
    assert!(texts[0].starts_with("use a batch of") && texts[1] == "run this layer in f32", "{texts:?}");
    for fix in verified {
        assert!(fix["repro"].as_str().unwrap().contains("--memory 50MiB"));
        paste(fix["repro"].as_str().unwrap(), "").exits(0);
    }
    assert!(run(words, &[THIN]).exits(1).stdout.lines().count() <= 30);
}

#[test]
fn text_without_shapes_gets_a_verdict_and_the_next_command() {
    let ran =
        run("replay --json", &["AssertionError: The NVIDIA driver on your system is too old"]).exits(125);
    let verdict = ran.records("verdict").remove(0);
    assert_eq!((&verdict["reproduced"], &verdict["causes"]), (&json!("not-run"), &json!(["environment"])));
    assert!(verdict["next"].to_string().contains("convprobe doctor") && ran.records("trial").is_empty());
}

#[test]
fn shapes_that_make_no_convolution_are_invalid_and_a_timeout_is_no_answer() {
    let script = "import torch\nnet = torch.nn.Conv2d(4, 4, 3)\nnet(torch.randn(1, 3, 8, 8))\n";
    assert_eq!(run("replay --json", &[script]).exits(125).records("verdict")[0]["causes"][0], "invalid");
    let slow = r#"{"input":[64,64,64,64],"weight":[64,64,3,3],"passes":"fwd"}"#;
    let ran = run("replay --device cpu --timeout 30ms --json", &[slow]).exits(125);
    assert_eq!(ran.records("verdict")[0]["reproduced"], "not-run");
}

#[test]
fn bad_input_is_an_error_and_not_a_verdict() {
    assert!(run("replay --device cpu tracebak.txt", &[]).exits(2).stderr.contains("is not a file"));
    assert!(
        run("replay --device cpu", &[&TINY.replace("weight", "wieght")])
            .exits(2)
            .stderr
            .contains("did you mean")
    );
}

#[test]
fn of_several_cases_the_verdict_is_on_the_one_that_fails() {
    let big = THIN.replace("[1,1,256", "[64,1,256");
    let ran = run("replay --device cpu --memory 40MiB --json", &[TINY, &big]).exits(1);
    assert_eq!(ran.records("verdict")[0]["case"]["id"], "thin");
}

#[test]
fn a_layer_that_does_not_fit_here_reproduces_no_report_of_nan() {
    let case = THIN.replace('{', r#"{"reported":"loss becomes NaN and the gradients are wrong","#);
    let verdict =
        run("replay --device cpu --memory 1MiB --json", &[&case]).exits(1).records("verdict").remove(0);
    assert_eq!((&verdict["reproduced"], &verdict["causes"][0]), (&json!("differently"), &json!("overflow")));
}

#[test]
fn only_a_release_before_9_is_called_old() {
    for (version, is_old) in [("v9.19", false), ("latest", false), ("v8.2.1", true)] {
        let report = format!(r#"{{"report":{{"status":"CUDNN_STATUS_INTERNAL_ERROR","cudnn":"{version}"}},"#);
        let verdict =
            run("replay --device cpu --json", &[&TINY.replace('{', &report)]).records("verdict").remove(0);
        assert_eq!(verdict["evidence"].to_string().contains("old release"), is_old, "{version}");
    }
}

#[test]
fn a_machine_that_powers_off_is_sent_to_a_stress_test() {
    let verdict = run("replay --json", &["My PC just shut down during training"])
        .exits(125)
        .records("verdict")
        .remove(0);
    assert!(verdict["next"].to_string().contains("convprobe stress --pattern pulse"), "{verdict}");
}

#[test]
fn a_traceback_without_shapes_counts_beside_a_case_file() {
    let verdict = |report: &str| {
        run("replay --device cpu --json --memory 64KiB", &[THIN, report])
            .exits(1)
            .records("verdict")
            .remove(0)
    };
    assert_eq!(verdict("RuntimeError: CUDA out of memory.")["reproduced"], "yes");
    let other = verdict("RuntimeError: CUDA error: device-side assert triggered");
    assert_eq!((&other["reproduced"], &other["causes"][0]), (&json!("differently"), &json!("invalid")));
    run("replay --device cpu", &["RuntimeError: out of memory", "bug reports/traceback"]).exits(2);
}

#[test]
fn a_failure_in_forward_is_not_the_one_in_backward_whatever_pass_was_captured() {
    let report = r#""report":{"pass":"fwd","engine":"eng1","calls":3}}"#;
    let captured = THIN.replace('}', &format!(",{report}"));
    let verdict = |frame: &str| {
        let ran =
            run("replay --device cpu --json --memory 64KiB", &[&captured, &out_of_memory_in(frame)]).exits(1);
        ran.records("verdict").remove(0)["reproduced"].take()
    };
    assert_eq!(["forward", "backward"].map(verdict), ["yes", "differently"]);
}

fn out_of_memory_in(frame: &str) -> String {
    format!("File \"t.py\", line 9, in {frame}\nRuntimeError: CUDA out of memory.")
}

#[test]
fn the_tracebacks_error_counts_beside_another_that_the_capture_holds() {
    let captured =
        THIN.replace('}', r#","report":{"status":"CUDNN_STATUS_EXECUTION_FAILED","pass":"dgrad"}}"#);
    let ran = run("replay --device cpu --json --memory 64KiB", &[&captured, &out_of_memory_in("forward")]);
    assert_eq!(ran.exits(1).records("verdict")[0]["reproduced"], "yes");
}

#[test]
fn of_several_that_fail_the_verdict_is_on_the_one_that_fails_as_reported() {
    let backward = THIN.replace(r#""thin""#, r#""backward","passes":["dgrad"]"#);
    let ran =
        run("replay --device cpu --json --memory 64KiB", &[THIN, &backward, &out_of_memory_in("backward")]);
    let verdict = ran.exits(1).records("verdict").remove(0);
    assert_eq!([&verdict["case"]["id"], &verdict["reproduced"]], ["backward", "yes"]);
}

#[test]
fn a_failure_stands_when_the_time_runs_out_on_a_later_case() {
    let huge = r#"{"id":"huge","input":[64000,640,640,64],"weight":[64,640,3,3]}"#;
    let ran = run("replay --device cpu --json --time 2s", &[huge, SLOW]).exits(1);
    assert_eq!(ran.records("verdict")[0]["case"]["id"], "huge");
    assert!(run("replay --device cpu --timeout 1s", &[TINY, SLOW]).exits(125).stdout.contains("--timeout"));
}

#[test]
fn a_plan_that_pytorch_passed_over_is_not_the_reported_error() {
    let imported = |words: &str| {
        let script = "import torch\ntorch.nn.Conv2d(4, 4, 3)(torch.randn(2, 4, 8, 8))";
        run("import", &[&format!("{script}\n{words}: CUDNN_STATUS_NOT_SUPPORTED")]).exits(0).stdout
    };
    assert!(imported("RuntimeError: cuDNN error").contains("NOT_SUPPORTED"));
    assert!(!imported("UserWarning: Plan failed with a cudnnException").contains("NOT_SUPPORTED"));
}
