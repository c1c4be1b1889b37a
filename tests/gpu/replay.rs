//! Verdicts on real failures, with PyTorch as the judge of the fixes.

use serde_json::{Value, json};

use crate::support::{number, run};
use crate::{NEW, Witness, probe};

fn verdict(name: &str, words: &str, more: &[&str], code: i32) -> Value {
    let verdict = probe(name, NEW, words, more).exits(code).records("verdict").remove(0);
    println!("{} {} {}", verdict["reproduced"], verdict["causes"], verdict["summary"]);
    verdict
}

fn in_backward(layer: &str) -> String {
    format!(
        "File \"train.py\", line 20, in backward\nRuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR\n\
         You can try to repro this exception using the following code snippet.\n\nimport torch\n\
         torch.backends.cudnn.benchmark = True\n{layer}\nnet = net.cuda().half()\nout = net(data)\n"
    )
}

#[test]
#[ignore = "needs a GPU"]
fn memory_leads_only_without_a_sign_of_another_cause() {
    let report = in_backward(
        "data = torch.randn([28, 3712, 10, 10], dtype=torch.half, device='cuda', requires_grad=True)\n\
         net = torch.nn.Conv2d(3712, 3712, kernel_size=[1, 1], padding=[0, 0], stride=[1, 1], dilation=[1, 1], groups=1)",
    );
    let full = verdict("replay-memory", "replay", &[&report], 0);
    assert_eq!((&full["reproduced"], &full["causes"][0]), (&json!("under-pressure"), &json!("memory")));
    let tensors = 2 * 2 * (2 * 28 * 371_200 + 3712 * 3712);
    assert!((tensors..tensors + (1 << 30)).contains(&number(&full["needed_bytes"])));
    let poisoned = verdict(
        "replay-poisoned",
        "replay",
        &[&(report + "\nthen: an illegal memory access was encountered")],
        0,
    );
    assert_eq!((&poisoned["reproduced"], &poisoned["causes"][0]), (&json!("no"), &json!("engine")));
}

#[test]
#[ignore = "needs a GPU"]
fn a_healthy_capture_is_judged_by_the_traceback_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let cases = folder.path().join("model.jsonl").display().to_string();
    run(&format!("capture --cases {cases} -- python3 benches/snippet.py 28"), &[]).exits(0);
    let traceback = "File \"train.py\", line 20, in backward\nRuntimeError: CUDNN_STATUS_INTERNAL_ERROR";
    let verdict = verdict("replay-capture", "replay", &[&cases, traceback], 0);
    assert_eq!(verdict["reproduced"], "under-pressure");
    assert!(verdict["summary"].as_str().unwrap().contains("in dgrad"));
    assert!(verdict["caveats"].to_string().contains("this GPU model and cuDNN"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_capture_that_died_is_reproduced() {
    let folder = tempfile::tempdir().unwrap();
    let cases = folder.path().join("model.jsonl").display().to_string();
    let said =
        run(&format!("capture --cases {cases} -- python3 tests/gpu/guilty_layer.py"), &[]).exits(1).stderr;
    let (traceback, _) = said.split_once("convprobe: the program").unwrap();
    let verdict = verdict("replay-died", "replay", &[&cases, traceback], 1);
    assert_eq!((&verdict["reproduced"], &verdict["causes"][0]), (&json!("yes"), &json!("engine")));
    assert_eq!(verdict["case"]["input"], json!([8, 32, 7, 385]));
}

#[test]
#[ignore = "needs a GPU"]
fn the_offered_errata_file_cures_pytorch() {
    let mut witness = Witness::start(&["works"]);
    let verdict =
        verdict("replay-errata", "replay defects --id illegal-address --set benchmark=true", &[], 1);
    assert_eq!((&verdict["reproduced"], &verdict["causes"][0]), (&json!("yes"), &json!("engine")));
    let fix = verdict["fixes"].as_array().unwrap().iter().find(|fix| fix["file"].is_string()).unwrap();
    assert_eq!(fix["verified"], true);
    let answers = [&Value::Null, &fix["file"]]
        .map(|errata| witness.ask(&json!({"case": verdict["case"], "errata": errata})));
    assert_eq!(answers, [false, true]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_crossed_limit_is_named_with_a_size_that_works() {
    let verdict = verdict("replay-limit", "replay public --id int32-huge-weight-1x1", &[], 1);
    assert_eq!((&verdict["reproduced"], &verdict["causes"][0]), (&json!("differently"), &json!("limit")));
    assert!(verdict["evidence"][0].as_str().unwrap().contains("weight values at 2^32"));
    let is_smaller = |fix: &&Value| fix["text"].as_str().unwrap().contains("filters");
    assert_eq!(verdict["fixes"].as_array().unwrap().iter().find(is_smaller).unwrap()["verified"], true);
}
