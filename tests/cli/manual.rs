//! Runs the manual's shell examples and the commands in its tables, page by page and in order, on the CPU device and for a moment each.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::TINY;
use super::support::{Ran, convprobe, run};

/// These need a cluster or a cuDNN, and have tests of their own.
const ELSEWHERE: [&str; 3] = [" fleet ", "cudnn", " report burn "];
const ON_A_DEVICE: [&str; 7] = ["run", "sweep", "bisect", "replay", "hunt", "shrink", "stress"];

fn examples(page: &str) -> Vec<Vec<String>> {
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let in_tables = page.lines().filter(|line| line.starts_with('|')).flat_map(|row| row.split('`'));
    let lines = blocks.flat_map(str::lines).chain(in_tables).filter(|line| line.starts_with("convprobe "));
    let before_any_syntax = |line: &str| shlex::split(line.split(['|', '>', ';']).next().unwrap()).unwrap();
    lines.filter(|line| !ELSEWHERE.iter().any(|word| line.contains(word))).map(before_any_syntax).collect()
}

fn briefly_on_the_cpu(mut words: Vec<String>) -> Vec<String> {
    if ON_A_DEVICE.contains(&words[1].as_str()) {
        // Only a GPU's memory can be limited for a program.
        let is_a_program = words.contains(&"--".into());
        for flag in ["--device", "--time"].into_iter().chain(is_a_program.then_some("--memory")) {
            if let Some(place) = words.iter().position(|word| word == flag) {
                words.drain(place..place + 2);
            }
        }
        words.splice(2..2, ["--device", "cpu", "--time", "0.5"].map(String::from));
    }
    words
}

/// The files that the examples take for granted.
fn a_users_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let journal = run("run --device cpu --json", &[TINY]).exits(0).stdout;
    let traceback = "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR";
    for (name, text) in [
        ("model.jsonl", TINY.replace("tiny", "conv-7").as_str()),
        ("trusted.jsonl", &journal),
        ("traceback.txt", traceback),
        ("python", "#!/bin/sh\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    fs::set_permissions(folder.path().join("python"), fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

#[test]
fn no_example_is_refused_and_each_writes_its_files() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut count = 0;
    for page in pages.chain([root.join("README.md")]).filter(|page| page.extension().unwrap() == "md") {
        let folder = a_users_folder();
        for words in examples(&fs::read_to_string(&page).unwrap()).into_iter().map(briefly_on_the_cpu) {
            let mut command = convprobe("", &[]);
            let ran = Ran::of(command.args(&words[1..]).current_dir(&folder).env("PATH", folder.path()));
            assert!([0, 1, 125].contains(&ran.code), "{words:?} exits {}: {}", ran.code, ran.stderr);
            // The CPU device has no defect to export.
            let is_written = |pair: &[String]| {
                !["--out", "--html", "--junit"].contains(&pair[0].as_str())
                    || folder.path().join(&pair[1]).exists()
            };
            assert!(words[1] == "export" || words.windows(2).all(is_written), "{words:?}: {}", ran.stderr);
            count += 1;
        }
    }
    assert!(count > 30, "only {count} examples were found");
}
