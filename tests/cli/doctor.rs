//! `doctor`, on mock libraries.

use serde_json::Value;

use crate::TINY;
use crate::support::Ran;
use crate::versions::mock::{Habit, Mock};

const PACKAGES: &str = "env/lib/python3.12/site-packages";

/// An environment with a cuDNN wheel, its companions and PyTorch, on a driver for CUDA 12.2.
fn environment(habit: Habit, torch_cuda: &str) -> Mock {
    let mock = Mock::new();
    mock.cudnn(&format!("{PACKAGES}/nvidia/cudnn/lib"), 14, habit);
    std::os::unix::fs::symlink(mock.path("companions"), mock.path(&format!("{PACKAGES}/nvidia/cublas")))
        .unwrap();
    mock.write(
        &format!("{PACKAGES}/torch/version.py"),
        &format!("__version__ = '2.9'\ncuda = '{torch_cuda}'\n"),
    );
    mock
}

fn problems(ran: &Ran) -> Vec<Value> {
    let checkup = &ran.records("checkup")[0];
    let problems =
        checkup["problems"].as_array().unwrap().iter().filter(|found| found["severity"] == "problem");
    problems.map(|found| found["topic"].clone()).collect()
}

#[test]
fn a_healthy_machine_passes_and_its_journal_opens() {
    let mock = environment(Habit::Works, "12.8");
    let mut doctor = mock.command("doctor --out journal.jsonl", &[]);
    doctor.env("VIRTUAL_ENV", mock.path("env")).env("CUDA_MODULE_LOADING", "\x1b[2J");
    let shown = Ran::of(&mut doctor).exits(0).stdout;
    for text in
        ["9.14.0 for CUDA 12.9, the one", "2.9 for CUDA 12.8", "GPU 0: ok", "unknown", "LOADING=\\u{1b}"]
    {
        assert!(shown.contains(text), "{text}: {shown}");
    }
    mock.run("report journal.jsonl", &[]).exits(0);
}

#[test]
fn a_driver_too_old_for_pytorch_and_a_failing_convolution_are_problems() {
    let ran = environment(Habit::FailsOnEverything, "13.0").run("doctor --cudnn env --json", &[]).exits(1);
    assert_eq!(problems(&ran), ["driver-too-old", "convolution"]);
}

#[test]
fn a_cudnn_that_aborts_is_a_problem_and_no_crash() {
    let ran = environment(Habit::Aborts, "12.1").run("doctor --cudnn env --json", &[]).exits(1);
    assert_eq!(problems(&ran), ["cudnn", "convolution"]);
    assert!(ran.stdout.starts_with(r#"{"type":"environment""#) && ran.stdout.contains("SIGABRT"));
}

#[test]
fn with_no_gpu_it_still_reads_cudnn_and_claims_no_pass() {
    let mock = environment(Habit::Works, "12.1");
    mock.compile("driver/libcuda.so.1", &[""], &[]);
    let shown = mock.run("doctor --cudnn env", &[]).exits(125).stdout;
    assert!(shown.contains("9.14.0 for CUDA 12.9") && shown.contains("not run on a GPU"), "{shown}");
    mock.run("bisect smoke --over cudnn=9.1..9.19", &[]).exits(125);
    assert_eq!(mock.pip_calls(""), 0);
}

#[test]
fn a_part_from_another_release_is_reported_by_doctor_and_by_run_and_spoils_a_bisection() {
    let mock = environment(Habit::Works, "12.1");
    assert_eq!(mock.run("run --cudnn env", &[TINY]).exits(0).stderr, "");
    let part = mock.path(&format!("{PACKAGES}/nvidia/cudnn/lib/libcudnn_heuristic.so.9"));
    let stray = mock.path("libcudnn_heuristic.so.9.1.0");
    std::fs::rename(&part, &stray).and_then(|()| std::os::unix::fs::symlink(&stray, &part)).unwrap();
    let warned = mock.run("run --cudnn env", &[TINY]).exits(0).stderr;
    assert_eq!(warned.matches("libcudnn_heuristic from 9.1.0").count(), 1, "{warned}");
    assert_eq!(problems(&mock.run("doctor --cudnn env --json", &[]).exits(1)), ["mixed"]);
    mock.cudnn("other", 19, Habit::Works);
    assert!(
        mock.run("bisect --over cudnn=env,other", &[TINY])
            .exits(125)
            .stdout
            .contains("skipped: cuDNN's parts")
    );
}

#[test]
fn a_problem_fails_in_junit() {
    let mock = environment(Habit::Aborts, "12.1");
    mock.run("doctor --cudnn env --out doctor.jsonl", &[]);
    mock.run("report doctor.jsonl --junit doctor.xml", &[]).exits(0);
    let xml = std::fs::read_to_string(mock.path("doctor.xml")).unwrap();
    assert!(
        xml.split("<testcase")
            .any(|test| test.contains(r#"classname="doctor""#) && test.contains("<failure")),
        "{xml}"
    );
}

#[test]
fn the_users_packages_come_first_and_those_of_their_own_python() {
    let mock = Mock::new();
    for (folder, minor) in
        [("system/lib/python3.12", 1), (".local/lib/python3.10", 2), (".local/lib/python3.12", 3)]
    {
        mock.cudnn(&format!("{folder}/site-packages/nvidia/cudnn/lib"), minor, Habit::Works);
    }
    std::os::unix::fs::symlink(mock.write("system/bin/python3.12", ""), mock.path("system/bin/python3"))
        .unwrap();
    let mut command = mock.command("run --json", &[crate::TINY]);
    command.env("HOME", mock.path("")).env("PATH", mock.path("system/bin"));
    let ran = Ran::of(command.env_remove("VIRTUAL_ENV").env_remove("CONDA_PREFIX"));
    assert_eq!(ran.records("environment")[0]["cudnn"]["version"], "9.3.0");
}
