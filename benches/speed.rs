//! Whole commands on a GPU, side by side with what they replace:
//! `cargo bench -- [run] [bisect] [capture] [hunt] [long-hunt] [stress] [handles] [upgrade]`.
//! docs/testing.md says what they need.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use support::{Ran, convprobe, setting};

/// The median time of each command, taking them in turns after one warm-up each.
fn medians<const N: usize>(rounds: usize, mut commands: [Command; N]) -> [f64; N] {
    commands.iter_mut().for_each(|command| drop(Ran::of(command).exits(0)));
    support::medians_in_turn(rounds, |place| Ran::of(&mut commands[place]).exits(0).seconds)
}

/// Python that keeps its bytecode. Compiling PyTorch at every start would inflate a baseline's time.
fn python(arguments: &[&str]) -> Command {
    let (mut python, cache) = (Command::new("python3"), std::env::temp_dir().join("convprobe-bytecode"));
    python.args(arguments).env_remove("PYTHONDONTWRITEBYTECODE").env("PYTHONPYCACHEPREFIX", cache);
    python
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

/// A C++ program on that cuDNN. The first word that it prints is the version that it loaded.
fn compiled(source: &str, folder: &Path, cudnn: &str) -> Command {
    let path = folder.join("program");
    Ran::of(Command::new("nvcc").args(["-O2", "-cudart=none", source, "-lcuda", "-lcudnn", "-o"]).arg(&path))
        .exits(0);
    let used = support::run("run smoke --id conv2d --json --cudnn", &[cudnn])
        .exits(0)
        .records("environment")
        .remove(0);
    let library = Path::new(used["cudnn"]["path"].as_str().unwrap());
    let mut program = Command::new(path);
    let inherited = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    program.env("LD_LIBRARY_PATH", format!("{}:{inherited}", library.parent().unwrap().display()));
    let printed = Ran::of(&mut program).exits(0).stdout;
    assert_eq!(printed.split_whitespace().next().unwrap(), used["cudnn"]["number"].to_string());
    println!("{}, driver {}, cuDNN {}", used["device"]["name"], used["driver"], used["cudnn"]["version"]);
    program
}

fn run(cudnn: &str) {
    let folder = tempfile::tempdir().unwrap();
    let regnet = |more: &str| convprobe(&format!("run layers --id regnet-1x1 {more} --cudnn"), &[cudnn]);
    let [floor, ours] = medians(7, [compiled("benches/floor.cpp", folder.path(), cudnn), regnet("")]);
    println!(
        "run regnet-1x1: {ours:.2} s; the floor: {floor:.2} s; {:.2} times, at most 1.5 {}",
        ours / floor,
        verdict(ours <= 1.5 * floor)
    );

    let snippet = python(&["benches/snippet.py", "28", "benchmark"]);
    let [python, searching] = medians(3, [snippet, regnet("--set benchmark=true")]);
    println!(
        "the Python snippet: {python:.2} s; {:.1} times slower, at least 5 {}",
        python / ours,
        verdict(python >= 5.0 * ours)
    );
    println!(
        "run regnet-1x1 with benchmark on, as the snippet has it: {searching:.2} s; {:.1} times faster",
        python / searching
    );

    // A cache of compiled plans would flatter every run after the first.
    let mut layers = convprobe("run layers --engines all --cudnn", &[cudnn]);
    layers.env("CUDA_CACHE_DISABLE", "1");
    let [layers] = medians(1, [layers]);
    println!("run layers --engines all, nothing cached: {layers:.2} s, at most 8 {}", verdict(layers <= 8.0));
}

fn bisect(cudnn: &str) {
    let ours = support::run(
        "bisect layers --id regnet-1x1 --over batch=1..8192 --memory 12GiB --json --cudnn",
        &[cudnn],
    )
    .exits(0);
    println!("bisect regnet-1x1: batch {} in {:.1} s", ours.records("boundary")[0]["last_ok"], ours.seconds);
    let printed = |arguments: &[&str]| Ran::of(&mut python(arguments)).exits(0).stdout;
    // The first run fills the cache.
    printed(&["benches/snippet.py", "1"]);
    let python = printed(&["tests/gpu/witness.py", "bisect", &(12u64 << 30).to_string()]);
    let python: Value = serde_json::from_str(&python).unwrap();
    let (seconds, ratio) =
        python["seconds"].as_f64().map(|seconds| (seconds, seconds / ours.seconds)).unwrap();
    println!(
        "a Python process for each trial: batch {} in {seconds:.1} s; {ratio:.1} times slower, at least 8 {}",
        python["largest"],
        verdict(ratio >= 8.0)
    );
}

/// The three programs take their first steps, with the benchmark search, at once, and then take turns.
fn capture(_cudnn: &str) {
    let program = ["python3", "tests/gpu/densenet_steps.py", "-"];
    let [plain, mut discarded] = [(); 2].map(|()| {
        let mut command = Command::new(program[0]);
        command.args(&program[1..]);
        command
    });
    discarded.envs([("CUDNN_LOGLEVEL_DBG", "3"), ("CUDNN_LOGDEST_DBG", "/dev/null")]);
    let mut children = [plain, discarded, convprobe("capture --", &program)]
        .map(|mut command| command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut printed = children.each_mut().map(|child| BufReader::new(child.stdout.take().unwrap()).lines());
    let start = |place: usize| writeln!(children[place].stdin.as_ref().unwrap()).unwrap();
    let mut finish = |place: usize| printed[place].next().unwrap().unwrap()["step ".len()..].parse().unwrap();
    (0..3).for_each(start);
    let mut steps: [Vec<f64>; 3] = [0, 1, 2].map(|place| vec![finish(place)]);
    for place in (0..3).cycle().take(3 * 15) {
        start(place);
        steps[place].push(finish(place));
    }
    children.iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
    let [plain, discarded, captured] = steps.map(|mut steps| {
        steps[1..].sort_by(f64::total_cmp);
        [steps[0], steps[8]]
    });
    for (index, name) in ["the first step", "the median later step"].into_iter().enumerate() {
        let (plain, captured, ratio) = (plain[index], captured[index], captured[index] / plain[index]);
        println!(
            "densenet161, {name}: {plain:.3} s; {:.3} s with cuDNN's log thrown away; {captured:.3} s captured: \
             {ratio:.2} times, at most 3 {}",
            discarded[index],
            verdict(ratio <= 3.0)
        );
    }
}

/// The most memory that any child of a process has resident, in MiB.
fn largest_child(parent: u32) -> u64 {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let resident = |pid: &str| read(format!("/proc/{pid}/statm")).split(' ').nth(1)?.parse::<u64>().ok();
    let is_child = |pid: &String| read(format!("/proc/{pid}/status")).contains(&format!("PPid:\t{parent}\n"));
    let pids =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    pids.filter(is_child).filter_map(|pid| resident(&pid)).max().unwrap_or(0) / 256
}

/// The journal of a hunt on small cases, and its worker's resident MiB every second.
fn small_hunt(time: &str, cudnn: &str) -> (String, Vec<u64>) {
    let journal = tempfile::NamedTempFile::new().unwrap();
    let words = format!("hunt --time {time} --largest 256KiB --no-compiled --no-shrink --cudnn");
    let mut hunt = convprobe(&words, &[cudnn, "--out", journal.path().to_str().unwrap()])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut resident = Vec::new();
    while hunt.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_secs(1));
        resident.push(largest_child(hunt.id()));
    }
    (std::fs::read_to_string(journal).unwrap(), resident)
}

fn long_hunt(cudnn: &str) {
    let (journal, resident) = small_hunt("6m", cudnn);
    let peaks = resident.chunks(resident.len().div_ceil(6)).filter_map(|minute| minute.iter().max());
    let cases = &support::records(&journal, "coverage").pop().unwrap()["cases"];
    println!(
        "a hunt of {cases} cases; the worker's peak resident MiB in each minute: {:?}",
        Vec::from_iter(peaks)
    );
}

fn hunt(cudnn: &str) {
    let (journal, _) = small_hunt("40s", cudnn);
    let (coverage, end) =
        (support::records(&journal, "coverage").pop().unwrap(), support::records(&journal, "end").remove(0));
    let [checked, wall, plan, execute] =
        [&coverage["checked"], &end["seconds"], &coverage["steps"]["plan"], &coverage["steps"]["execute"]]
            .map(|value| value.as_f64().unwrap());
    let (rate, overhead) = (checked / wall, wall / (plan + execute));
    println!(
        "hunt: {rate:.0} checked configurations a second, and {overhead:.2} times the main thread's time inside cuDNN; \
         at least 900, or at most 1.25, {}",
        verdict(rate >= 900.0 || overhead <= 1.25)
    );
    println!("{} cases; seconds by step: {}", coverage["cases"], coverage["steps"]);
}

fn stress(cudnn: &str) {
    let median = |more: &str| {
        let ran = support::run(&format!("stress --time 12s --json {more} --cudnn"), &[cudnn]);
        let values: Vec<f64> =
            ran.records("telemetry").iter().filter_map(|reading| reading["power_w"].as_f64()).collect();
        let mut late = values[values.len() / 2..].to_vec();
        late.sort_by(f64::total_cmp);
        (late[late.len() / 2], ran.records("health")[0]["tflops"].as_f64().unwrap())
    };
    let python: f64 = Ran::of(Command::new("python3").args(["benches/matmul.py", "8"]))
        .exits(0)
        .stdout
        .trim()
        .parse()
        .unwrap();
    let ((watts, verified), (_, unverified)) = (median(""), median("--no-check"));
    println!(
        "stress: {watts:.0} W; a matrix-product loop: {python:.0} W; at least 90% {}",
        verdict(watts >= 0.9 * python)
    );
    let cost = 100.0 * (1.0 - verified / unverified);
    println!(
        "{verified:.0} TFLOP/s verified and {unverified:.0} unverified: {cost:.1}%, at most 5 {}",
        verdict(cost <= 5.0)
    );
}

fn handles(cudnn: &str) {
    let folder = tempfile::tempdir().unwrap();
    for cudnn in [cudnn, &setting("CONVPROBE_CUDNN_9_14")] {
        let printed = Ran::of(&mut compiled("benches/handles.cpp", folder.path(), cudnn)).exits(0).stdout;
        println!("the version, and the bytes kept of each handle: {}", printed.trim());
    }
}

fn upgrade(cudnn: &str) {
    let ran = support::run("run upgrade --engines all --json --cudnn", &[cudnn]);
    assert!(ran.records("end")[0]["stopped"].is_null());
    let (cases, trials) = (ran.records("point").len(), ran.records("trial").len());
    println!("run upgrade --engines all: {cases} cases and {trials} trials in {:.1} s", ran.seconds);
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` starts this too, without the flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let named: Vec<&String> = arguments.iter().filter(|argument| !argument.starts_with('-')).collect();
    let benchmarks = [
        ("run", run as fn(&str)),
        ("bisect", bisect),
        ("capture", capture),
        ("hunt", hunt),
        ("long-hunt", long_hunt),
        ("stress", stress),
        ("handles", handles),
        ("upgrade", upgrade),
    ];
    for (_, benchmark) in
        benchmarks.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|wanted| wanted == name))
    {
        benchmark(&setting("CONVPROBE_CUDNN_9_19"));
    }
}
