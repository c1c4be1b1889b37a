//! How many runs it takes to find a model's largest batch.

use std::fs;

use crate::baselines::with_bytecode;
use crate::common::met;
use crate::support::{RunOutput, convprobe, number, string};

const MAX_RUNS: usize = 6;

pub fn largest_batch(cudnn: &str) {
    let (batch, runs) = bisect("resnet50", cudnn);
    println!("resnet50: at most {MAX_RUNS} runs {}", met(runs <= MAX_RUNS));

    let halved = halve("resnet50", cudnn);
    println!("resnet50 by halving: batch {halved}; the same {}", met(batch == halved));

    for model in ["densenet121", "convnext_tiny"] {
        bisect(model, cudnn);
    }
}

/// The largest batch, and the number of runs.
fn bisect(model: &str, cudnn: &str) -> (u64, usize) {
    let program = [cudnn, "--", "python3", "benches/training.py", model, "{}"];
    let mut command = convprobe("bisect --over batch=1..1024 --memory 16GiB --json --cudnn", &program);
    let output = RunOutput::of(with_bytecode(&mut command)).exits(0);

    let batch = number(&output.record("boundary")["last_ok"]);
    let points = output.records("point");
    let runs: Vec<String> = points
        .iter()
        .map(|point| format!("{} {}", point["at"]["batch"], string(&point["outcome"])))
        .collect();

    println!(
        "{model}: batch {batch} in {} runs and {:.1} s: {}",
        runs.len(),
        output.seconds,
        runs.join(", ")
    );
    (batch, runs.len())
}

/// Here convprobe only holds the rest of the card. It runs its program twice, and once is enough.
/// It would take any message about a lack of memory for a failure, so the program prints none.
fn halve(model: &str, cudnn: &str) -> u64 {
    let answer = tempfile::NamedTempFile::new().unwrap();
    let script = format!("[ -s $0 ] || python3 benches/training.py {model} halve >$0");

    let mut command = convprobe("bisect --over memory=16GiB --cudnn", &[cudnn, "--", "sh", "-c", &script]);
    RunOutput::of(with_bytecode(command.arg(answer.path()))).exits(0);
    fs::read_to_string(answer).unwrap().trim().parse().unwrap()
}
