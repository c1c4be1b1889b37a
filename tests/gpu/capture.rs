//! `capture` of real PyTorch and JAX programs.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, run};

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn capture(program: &str) -> (Ran, Vec<Value>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cases.jsonl");
    let ran = run(&format!("capture --cases {} -- python3 {program}", path.display()), &[]);
    let cases = parse(&fs::read_to_string(path).unwrap_or_else(|_| panic!("{}", ran.stderr)));
    println!("{program}: exit {} in {:.1} s, {} convolutions", ran.code, ran.seconds, cases.len());
    (ran, cases)
}

fn shapes(cases: &[Value]) -> BTreeSet<String> {
    let keys = ["input", "weight", "stride", "padding", "dilation", "groups", "dtype", "layout", "benchmark"];
    cases.iter().map(|case| json!(keys.map(|key| &case[key])).to_string()).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn densenet_gives_exactly_its_86_convolutions() {
    let (ran, cases) = capture("tests/gpu/densenet_steps.py 2");
    ran.exits(0);
    assert_eq!(shapes(&cases), shapes(&parse(&run("import densenet161-1024", &[]).stdout)));
    assert_eq!(cases.len(), 86);
}

#[test]
#[ignore = "needs a GPU"]
fn the_regnet_suite_is_torchvisions_model() {
    let (ran, mut cases) = capture("tests/gpu/regnet_step.py 28");
    ran.exits(0);
    cases.iter_mut().for_each(|case| case["benchmark"] = json!(true));
    assert_eq!(shapes(&cases), shapes(&parse(&run("import regnety-32gf", &[]).stdout)));
}

#[test]
#[ignore = "needs a GPU"]
fn the_guilty_layer_is_named() {
    let (ran, _) = capture("tests/gpu/guilty_layer.py");
    let said = ran.exits(1).stderr;
    let verdict = said
        .lines()
        .find(|line| line.starts_with("The guilty convolution"))
        .unwrap_or_else(|| panic!("{said}"));
    println!("{}", &said[said.find("Last in flight").unwrap()..]);
    assert!(verdict.contains("input [8, 32, 7, 385], weight [16, 32, 9, 4]"));
}

#[test]
#[ignore = "needs a GPU"]
fn jax_is_captured() {
    let (ran, cases) = capture("tests/gpu/jax_step.py");
    ran.exits(0);
    let found: Vec<Value> = cases
        .iter()
        .map(|case| {
            json!([
                case["input"],
                case["weight"],
                case["stride"],
                case["padding"],
                case["dtype"],
                case["layout"]
            ])
        })
        .collect();
    println!("{}", json!(found));
    assert!(found.contains(&json!([[4, 8, 21, 24], [16, 8, 3, 5], [2, 1], [1, 2], "bf16", "nhwc"])));
    assert!(found.contains(&json!([[4, 16, 11, 24], [32, 16, 3, 3], [1, 1], [0, 0], "bf16", "nhwc"])));
}

#[test]
#[ignore = "needs a GPU"]
fn every_rank_of_torchrun_is_captured() {
    let (ran, cases) =
        capture("-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 tests/gpu/ranks.py");
    ran.exits(0);
    let found: BTreeSet<String> =
        cases.iter().map(|case| json!([case["input"][0], case["report"]["calls"]]).to_string()).collect();
    assert_eq!(found, ["[1,200]".into(), "[2,200]".into()].into());
}
