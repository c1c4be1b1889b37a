//! Runs the binary and reads its output, for tests and benchmarks.
#![allow(dead_code)] // Each of them uses only a part.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::time::Instant;

use serde_json::Value;

/// How much of the end of standard output a failed assertion shows.
const SHOWN_CHARS: usize = 1500;

/// `CONVPROBE` names the binary when the tests run on another machine than built them.
pub fn binary() -> PathBuf {
    env::var_os("CONVPROBE").map_or(env!("CARGO_BIN_EXE_convprobe").into(), PathBuf::from)
}

/// A command line of convprobe. `words` are split at spaces, and `more` are passed whole.
pub fn convprobe(words: &str, more: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.args(words.split_whitespace()).args(more);
    command.env_remove("CUDNN_ERRATA_JSON_FILE").env_remove("COLUMNS");
    command
}

/// Runs [`convprobe`] to its end.
pub fn run(words: &str, more: &[&str]) -> RunOutput {
    RunOutput::of(&mut convprobe(words, more))
}

/// What a program printed, and how it ended.
pub struct RunOutput {
    /// -1 if a signal killed it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub seconds: f64,
}

impl RunOutput {
    pub fn of(command: &mut Command) -> RunOutput {
        let start = Instant::now();
        let output = command.output().unwrap();
        RunOutput::new(output, start)
    }

    /// Waits for a program that is running already. Only the wait is timed.
    pub fn of_child(child: Child) -> RunOutput {
        let start = Instant::now();
        let output = child.wait_with_output().unwrap();
        RunOutput::new(output, start)
    }

    fn new(output: Output, start: Instant) -> RunOutput {
        RunOutput {
            seconds: start.elapsed().as_secs_f64(),
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> RunOutput {
        let tail = self.stdout.char_indices().rev().nth(SHOWN_CHARS).map_or(0, |(offset, _)| offset);
        assert_eq!(self.code, code, "{}\n{}", &self.stdout[tail..], self.stderr);
        self
    }

    /// The records of one type that `--json` printed.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        records(&self.stdout, kind)
    }

    /// The first of [`RunOutput::records`].
    #[track_caller]
    pub fn record(&self, kind: &str) -> Value {
        let Some(record) = self.records(kind).into_iter().next() else {
            panic!("no `{kind}` record in\n{}{}", self.stdout, self.stderr);
        };
        record
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The records of one type in a journal's text.
pub fn records(journal: &str, kind: &str) -> Vec<Value> {
    json_lines(journal).into_iter().filter(|record| record["type"] == kind).collect()
}

/// One field of each record, as a JSON array.
pub fn column(records: &[Value], key: &str) -> Value {
    records.iter().map(|record| record[key].clone()).collect()
}

/// Some fields of one record, as a JSON array.
pub fn fields(record: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| record[key].clone()).collect()
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    let Some(number) = value.as_u64() else { panic!("{value} is not a number") };
    number
}

#[track_caller]
pub fn string(value: &Value) -> &str {
    let Some(string) = value.as_str() else { panic!("{value} is not a string") };
    string
}

/// The region of a sweep that holds a point, given as a value for each axis.
pub fn region_at<'a>(regions: &'a [Value], point: &[(&str, u64)]) -> &'a Value {
    let holds_point = |region: &&Value| {
        point.iter().all(|(axis, value)| {
            let range = number(&region["from"][axis])..=number(&region["to"][axis]);
            range.contains(value)
        })
    };
    regions.iter().find(holds_point).unwrap_or_else(|| panic!("no region holds {point:?}"))
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in\n{text}");
    }
}

/// For comparing text whose columns and wrapping are not the point.
pub fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A variable that GPU tests and benchmarks cannot do without; docs/testing.md lists them.
pub fn required_variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("set {name}; see docs/testing.md"))
}

/// The `LD_LIBRARY_PATH` with which a program loads the `cudnn` of an environment record.
pub fn library_path_with(cudnn: &Value) -> String {
    let folder = Path::new(string(&cudnn["path"])).parent().unwrap();
    let inherited = env::var("LD_LIBRARY_PATH").unwrap_or_default();
    format!("{}:{inherited}", folder.display())
}
