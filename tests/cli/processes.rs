//! Signals, sent to the real supervisor and its real worker.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{convprobe, records, run};
use crate::{SLOW, TINY};

fn stat(pid: i32) -> Vec<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit(')').next().unwrap().split_whitespace().map(String::from).collect()
}

pub fn is_running(pid: i32) -> bool {
    stat(pid).first().is_some_and(|state| state != "Z")
}

fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

struct Busy {
    supervisor: Child,
    worker: i32,
    output: BufReader<ChildStdout>,
    journal: String,
}

impl Busy {
    /// Returns once the slow case is on its engine. A quick case follows it.
    fn start(flags: &str) -> Busy {
        let words = format!("run --device cpu --json --engines eng0 {flags}");
        Busy::once_it_prints(convprobe(&words, &[SLOW, TINY]), r#""engine":"eng0""#)
    }

    fn once_it_prints(mut command: Command, sign: &str) -> Busy {
        let mut supervisor = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (mut output, mut journal) = (BufReader::new(supervisor.stdout.take().unwrap()), String::new());
        while !journal.contains(sign) {
            assert!(output.read_line(&mut journal).unwrap() > 0);
        }
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let worker =
            pids.into_iter().find(|&pid| stat(pid).get(1) == Some(&supervisor.id().to_string())).unwrap();
        Busy { supervisor, worker, output, journal }
    }

    fn finish(mut self) -> (Option<i32>, String) {
        self.output.read_to_string(&mut self.journal).unwrap();
        (self.supervisor.wait().unwrap().code(), self.journal)
    }
}

#[test]
fn an_interruption_leaves_a_whole_journal_and_no_worker() {
    for sent in [Signal::INT, Signal::TERM] {
        let busy = Busy::start("");
        let worker = busy.worker;
        signal(busy.supervisor.id() as i32, sent);
        let (code, journal) = busy.finish();
        assert_eq!((code, &records(&journal, "end")[0]["stopped"]), (Some(130), &json!("interrupted")));
        assert!(records(&journal, "trial").is_empty() && !is_running(worker));
    }
}

#[test]
fn a_worker_dies_with_its_supervisor() {
    let busy = Busy::start("");
    let worker = busy.worker;
    signal(busy.supervisor.id() as i32, Signal::KILL);
    busy.finish();
    assert!((0..1000).any(|_| {
        sleep(Duration::from_millis(10));
        !is_running(worker)
    }));
}

#[test]
fn a_dead_or_stuck_worker_is_a_result_and_the_run_goes_on() {
    for (sent, outcome) in [(Signal::ABORT, "fault"), (Signal::STOP, "timeout")] {
        let busy = Busy::start("--timeout 3s");
        signal(busy.worker, sent);
        let (code, journal) = busy.finish();
        let outcomes: Vec<_> =
            records(&journal, "trial").iter().map(|trial| trial["outcome"].clone()).collect();
        assert_eq!((code, json!(outcomes)), (Some(1), json!([outcome, "ok", "ok", "ok"])));
    }
}

#[test]
fn running_out_of_time_is_no_answer() {
    assert!(run("run --device cpu --time 1s", &[TINY, SLOW]).exits(125).stderr.contains("--time ran out"));
}

#[test]
fn a_schedulers_sigterm_is_no_fault_even_if_the_worker_gets_it_first() {
    let busy = Busy::start("");
    signal(busy.worker, Signal::TERM);
    sleep(Duration::from_millis(100));
    signal(busy.supervisor.id() as i32, Signal::TERM);
    let (code, journal) = busy.finish();
    assert_eq!((code, records(&journal, "trial")), (Some(130), Vec::new()));
}

#[test]
fn a_stress_test_waits_past_its_time_for_a_hang_and_blames_no_card_for_a_kill() {
    let table = [(Signal::STOP, "hang", "hardware", 1), (Signal::KILL, "death", "unknown", 125)];
    for (sent, kind, condition, exit) in table {
        let stress = convprobe("stress --device cpu --json --time 4s --timeout 5s", &[TINY]);
        let busy = Busy::once_it_prints(stress, "steady load");
        signal(busy.worker, sent);
        let (code, journal) = busy.finish();
        assert_eq!(records(&journal, "loss")[0]["kind"], kind);
        assert_eq!((code, &records(&journal, "health")[0]["condition"]), (Some(exit), &json!(condition)));
    }
}

#[test]
fn one_ctrl_c_leaves_a_captured_program_to_end_by_itself() {
    for (script, presses, exit) in [("echo up; sleep 4; exit 7", 1, 7), ("echo up; exec sleep 600", 2, 143)] {
        let busy = Busy::once_it_prints(convprobe("capture -- sh -c", &[script]), "up");
        for _ in 0..presses {
            signal(busy.supervisor.id() as i32, Signal::INT);
            sleep(Duration::from_secs(1));
        }
        assert_eq!(busy.finish().0, Some(exit));
    }
}
