//! `--cudnn pip:VERSION`.

use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use super::mock::{Habit, Mock};
use crate::TINY;
use crate::support::Ran;

fn loaded(ran: Ran) -> String {
    ran.exits(0).records("environment")[0]["cudnn"]["version"].as_str().unwrap().into()
}

fn run_on(mock: &Mock, release: &str) -> Ran {
    mock.run(&format!("run --json --cudnn pip:{release}"), &[TINY])
}

fn start(mock: &Mock) -> Child {
    let mut command = mock.command("run --json --cudnn pip:9.14", &[TINY]);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(child: Child) -> Ran {
    Ran::from_output(child.wait_with_output().unwrap(), 0.0)
}

/// A convprobe whose pip has unpacked the library, and will not finish until `stall` is removed.
fn stalled(mock: &Mock) -> Child {
    mock.write("stall", "");
    let _ = fs::remove_file(mock.path("unpacked"));
    let mut child = start(mock);
    while !mock.path("unpacked").exists() {
        assert!(child.try_wait().unwrap().is_none(), "it ended before it fetched");
        thread::sleep(Duration::from_millis(10));
    }
    child
}

#[test]
fn a_release_is_fetched_once_and_cublas_once_for_all() {
    let mock = Mock::new();
    [2, 14].into_iter().for_each(|minor| mock.wheel(minor, Habit::Works));
    assert_eq!(loaded(run_on(&mock, "9.2")), "9.2.0");
    assert_eq!(loaded(run_on(&mock, "9")), "9.14.0", "the newest, not whichever is cached");
    assert_eq!((mock.pip_calls("cublas"), mock.pip_calls("install")), (1, 3));
    assert_eq!(mock.pip_calls("--only-binary :all:") + mock.pip_calls("--version"), mock.pip_calls(""));
    let calls = mock.pip_calls("");
    for release in ["9.14", "9.14.0", "9.14.0.1+cu12"] {
        assert_eq!(loaded(run_on(&mock, release)), "9.14.0");
    }
    assert_eq!(mock.pip_calls(""), calls);
}

#[test]
fn an_interrupted_or_killed_fetch_is_never_used_and_is_cleared_away() {
    let mock = Mock::new();
    mock.wheel(14, Habit::Works);
    for (signal, code) in [(Signal::INT, 130), (Signal::KILL, -1)] {
        let child = stalled(&mock);
        kill_process(Pid::from_child(&child), signal).unwrap();
        finish(child).exits(code);
    }
    fs::remove_file(mock.path("stall")).unwrap();
    assert_eq!(loaded(run_on(&mock, "9.14")), "9.14.0");
    assert_eq!(mock.pip_calls("cudnn-cu12=="), 3);
    assert_eq!(fs::read_dir(mock.path("cache/partial")).unwrap().count(), 0);
}

#[test]
fn a_second_convprobe_waits_for_the_first_and_fetches_nothing() {
    use std::io::{BufRead, BufReader};
    let mock = Mock::new();
    mock.wheel(14, Habit::Works);
    let (first, mut second) = (stalled(&mock), start(&mock));
    let mut said = String::new();
    BufReader::new(second.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
    fs::remove_file(mock.path("stall")).unwrap();
    assert!(said.contains("waiting for another convprobe"), "{said}");
    assert_eq!([first, second].map(finish).map(loaded), ["9.14.0"; 2]);
    assert_eq!(mock.pip_calls("cudnn-cu12=="), 1);
}

#[test]
fn each_way_of_failing_names_its_cause() {
    let mock = Mock::new();
    mock.write("wheels/9.14.0.1/complaint", "OSError: [Errno 28] No space left on device");
    mock.write("wheels/9.16.0.1/readme", "");
    for (release, code, cause) in [
        ("9.14", 125, "disk is full"),
        ("9.15", 2, "no such release of cuDNN; nearest: 9.14.0.1, 9.16.0.1"),
        ("9.16", 125, "holds no libcudnn.so"),
        ("9.14+cu13", 125, "No matching distribution"),
        ("newest", 2, "is not a release"),
    ] {
        let ran = run_on(&mock, release).exits(code);
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
    }
    let without_pip = Ran::of(mock.command("run --cudnn pip:9.14", &[TINY]).env("PATH", mock.path("driver")));
    assert!(without_pip.exits(125).stderr.contains("there is no pip"));
}

#[test]
fn a_purged_cublas_is_fetched_again() {
    let mock = Mock::new();
    mock.wheel(14, Habit::Works);
    loaded(run_on(&mock, "9.14"));
    fs::remove_dir_all(mock.path("cache/cu12/shared/nvidia")).unwrap();
    loaded(run_on(&mock, "9.14"));
    assert_eq!(mock.pip_calls("cublas"), 2);
}
