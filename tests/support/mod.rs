//! Runs the binary and reads its journal, for tests and benchmarks.
#![allow(dead_code)] // each of them uses only a part

use std::env;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Instant;

use serde_json::Value;

/// `CONVPROBE` names the binary when the tests run on another machine than built them.
pub fn binary() -> PathBuf {
    env::var_os("CONVPROBE").map_or(env!("CARGO_BIN_EXE_convprobe").into(), PathBuf::from)
}

/// `words` are split at spaces, and `more` are passed whole.
pub fn convprobe(words: &str, more: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command
        .args(words.split_whitespace())
        .args(more)
        .env_remove("CUDNN_ERRATA_JSON_FILE")
        .env_remove("COLUMNS");
    command
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub seconds: f64,
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let start = Instant::now();
        Ran::from_output(command.output().unwrap(), start.elapsed().as_secs_f64())
    }

    pub fn from_output(output: Output, seconds: f64) -> Ran {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
            seconds,
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        let end = self.stdout.char_indices().rev().nth(1500).map_or(0, |(offset, _)| offset);
        assert_eq!(self.code, code, "{}\n{}", &self.stdout[end..], self.stderr);
        self
    }

    /// The records of one type that `--json` printed.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        records(&self.stdout, kind)
    }
}

pub fn run(words: &str, more: &[&str]) -> Ran {
    Ran::of(&mut convprobe(words, more))
}

pub fn records(journal: &str, kind: &str) -> Vec<Value> {
    journal
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|record| record["type"] == kind)
        .collect()
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// The region of a sweep that holds a place.
pub fn region_at<'a>(regions: &'a [Value], place: &[(&str, u64)]) -> &'a Value {
    let holds = |region: &&Value| {
        place.iter().all(|(axis, value)| {
            (number(&region["from"][axis])..=number(&region["to"][axis])).contains(value)
        })
    };
    regions.iter().find(holds).unwrap_or_else(|| panic!("no region holds {place:?}"))
}

/// A setting that GPU tests and benchmarks cannot do without; docs/testing.md lists them.
pub fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("set {name}; see docs/testing.md"))
}

/// The median of each of `N` measurements. They take turns, so that a drift in the machine's speed touches all alike.
pub fn medians_in_turn<const N: usize>(rounds: usize, mut measure: impl FnMut(usize) -> f64) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| std::array::from_fn(&mut measure)).collect();
    std::array::from_fn(|place| {
        let mut values: Vec<f64> = rounds.iter().map(|round| round[place]).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    })
}
