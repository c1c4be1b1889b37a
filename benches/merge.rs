//! How the time of `report` grows with the number and size of the journals that it merges:
//! `cargo bench --bench merge`. The journals are invented, so it needs no GPU.

#[path = "../tests/support/journals.rs"]
mod journals;
#[path = "../tests/support/mod.rs"]
mod support;

use std::fs;

use serde_json::json;
use tempfile::TempDir;

/// Nodes, and the cases of each.
const SIZES: [(u64, u64); 5] = [(250, 70), (500, 70), (1000, 70), (2000, 70), (250, 560)];

/// One node in fifty has a wrong result, one is slow, and one has no end.
fn journal(node: u64, cases: u64) -> String {
    let ms = if node % 50 == 1 { 1.5 } else { 1.0 + (node % 7) as f64 / 500.0 };
    let mut records = journals::node(&format!("gpu{node}"), "", cases, ms);
    match node % 50 {
        2 => records[(1 + node % cases) as usize]["outcome"] = json!("wrong"),
        3 => drop(records.pop()),
        _ => {}
    }
    journals::lines(&records)
}

/// A folder of journals, and their size in MB.
fn folder(nodes: u64, cases: u64) -> (TempDir, f64) {
    let (folder, mut megabytes) = (TempDir::new().unwrap(), 0.0);
    for node in 0..nodes {
        let text = journal(node, cases);
        megabytes += text.len() as f64 / 1e6;
        fs::write(folder.path().join(format!("{node}.jsonl")), text).unwrap();
    }
    (folder, megabytes)
}

fn seconds(folder: &TempDir, nodes: u64) -> f64 {
    let odd = nodes / 50;
    let ran = support::run("report", &[folder.path().to_str().unwrap()]).exits(125);
    assert!(
        ran.stdout.contains(&format!("{nodes} nodes: {odd} failed, {odd} slow, {odd} missing")),
        "{}",
        ran.stdout
    );
    ran.seconds
}

fn main() {
    // `cargo bench -- hunt` is meant for another benchmark.
    if std::env::args().skip(1).any(|word| !word.starts_with('-') && word != "merge") {
        return;
    }
    let folders = SIZES.map(|(nodes, cases)| folder(nodes, cases));
    let medians = support::medians_in_turn::<5>(5, |place| seconds(&folders[place].0, SIZES[place].0));
    let [small, .., more_nodes, more_cases]: [f64; 5] = std::array::from_fn(|place| {
        let ((nodes, cases), megabytes, seconds) = (SIZES[place], folders[place].1, medians[place]);
        let rate = 1e3 * seconds / megabytes;
        println!(
            "{nodes:5} nodes, {cases:3} cases, {megabytes:5.1} MB: {seconds:.2} s, {rate:.1} ms for each MB"
        );
        rate
    });
    let growth = more_nodes.max(more_cases) / small;
    let verdict = if growth <= 1.5 { "met" } else { "MISSED" };
    println!("at 8 times the size, each MB takes {growth:.2} times as long; at most 1.5 {verdict}");
}
