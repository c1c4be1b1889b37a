//! Acceptance tests on a Hopper GPU, with PyTorch as the witness. See docs/testing.md.

mod boundaries;
mod capture;
mod engines;
mod hunts;
mod legacy;
mod replay;
mod stress;
#[path = "../support/mod.rs"]
mod support;
mod upgrades;

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;
use support::{Ran, setting};

const OLD: &str = "CONVPROBE_CUDNN_9_14";
const NEW: &str = "CONVPROBE_CUDNN_9_19";

/// Runs a command with `--json` on one cuDNN, keeping the journal if `CONVPROBE_JOURNALS` says where.
fn probe(name: &str, cudnn: &str, words: &str, more: &[&str]) -> Ran {
    let library = setting(cudnn);
    let mut command = support::convprobe(words, &["--json", "--cudnn", &library]);
    if !words.contains("--time ") {
        command.args(["--time", "8m"]);
    }
    if let Ok(folder) = env::var("CONVPROBE_JOURNALS") {
        command.args(["--out", &format!("{folder}/{name}.jsonl")]);
    }
    let ran = Ran::of(command.args(more));
    let environment = ran.records("environment").pop().unwrap_or_else(|| panic!("{}", ran.stderr));
    assert_eq!(environment["device"]["kind"], "gpu");
    let version = cudnn.trim_start_matches("CONVPROBE_CUDNN_").replace('_', ".");
    assert!(environment["cudnn"]["version"].as_str().unwrap().starts_with(&version), "{environment}");
    println!(
        "{name}: exit {} in {:.1} s on {}, cuDNN {version}",
        ran.code, ran.seconds, environment["device"]["name"]
    );
    ran
}

/// `witness.py`, which answers each case with a line.
struct Witness {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Witness {
    fn start(arguments: &[&str]) -> Witness {
        let mut command = Command::new("python3");
        let mut process = command
            .arg("tests/gpu/witness.py")
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Witness { answers: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn ask(&mut self, question: &Value) -> Value {
        writeln!(self.process.stdin.as_ref().unwrap(), "{question}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
