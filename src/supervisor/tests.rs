//! The supervisor against a scripted worker: a shell script that speaks the protocol.

use convprobe_model::case::Pass;
use convprobe_model::case::testing::case;
use convprobe_worker::protocol::{Setup, Target};
use serde_json::json;

use super::*;
use crate::os::stop::Deadline;

/// A worker that takes the engines which its job does not list as done. `eng1` runs `defect`.
fn supervisor(defect: &str, device: &str) -> Supervisor {
    Supervisor::new(pool(defect, device, false), Duration::from_secs(2))
}

fn pool(defect: &str, device: &str, force: bool) -> WorkerPool {
    let ready = json!({"Ready": {"device": {"kind": device, "name": "scripted"}}});
    let script = format!(
        r#"read setup; echo '{ready}'
        report() {{ echo '{{"Attempt":{{"pass":"fwd","engine":"'$engine'","outcome":"'$1'","check":"none","chosen":true}}}}'; }}
        while read job; do
            case $job in *FindOccupant*) echo '{{"Occupant":"process 7 is using this GPU"}}'; continue;; esac
            case $job in *HoldAllBut*) echo '{{"FreeBytes":1024}}'; kill -KILL $$;; esac
            case $job in *Preload*libcublas*) preloaded=',"preloaded"'; continue;; esac
            for engine in eng0 eng1 eng2; do
                case $job in *\"$engine\"*) continue;; esac
                echo '{{"At":{{"pass":"fwd","step":"execute","engine":"'$engine'"}}}}'
                if [ $engine = eng1 ]; then {defect}; else report $healthy; fi
            done
            echo '{{"Done":{{"memory":{{"tensors":0,"workspace":0,"context":0,"free":0}},"libraries":["libcublas"'$preloaded'],"needs_restart":false}}}}'
        done"#
    );
    let healthy = if defect.contains("unsupported") { "unsupported" } else { "ok" };
    let arguments = vec!["-c".into(), format!("healthy={healthy}; exec >&0; {script}").into()];
    let command = std::rc::Rc::new(ProcessLauncher { program: Some("sh".into()), arguments });
    let setup = Setup { target: Target::Cpu, torch: Default::default() };
    WorkerPool::start(command, setup, Deadline::default(), force).unwrap()
}

fn job(engines: Engines, passes: &str) -> Job {
    let case = case(&format!(r#"{{"input":[1,1,1],"weight":[1,1,1],"passes":"{passes}"}}"#));
    Job::new(case).with_engines(engines)
}

fn attempts(defect: &str, job: &Job) -> Vec<Attempt> {
    let mut attempts = Vec::new();
    let mut collect = |progress: Progress| {
        if let Progress::Finished(attempt) = progress {
            attempts.push(attempt.clone());
        }
        Ok(())
    };
    supervisor(defect, "cpu").run(job, &mut collect).unwrap();
    attempts
}

fn outcomes(attempts: &[Attempt]) -> Vec<Outcome> {
    attempts.iter().map(|attempt| attempt.outcome).collect()
}

#[test]
fn an_abort_is_its_engines_fault_and_the_next_engine_runs() {
    let attempts = attempts("echo 'Cannot load symbol' >&2; kill -ABRT $$", &job(Engines::All, "fwd"));
    assert_eq!(outcomes(&attempts), [Outcome::Ok, Outcome::Fault, Outcome::Ok]);
    assert_eq!((attempts[1].engine.as_deref(), attempts[1].step), (Some("eng1"), Some(Step::Execute)));
    assert_eq!(
        attempts[1].message.as_deref(),
        Some("the worker was killed by SIGABRT; it said: Cannot load symbol")
    );
    assert_eq!(attempts.iter().map(|attempt| attempt.chosen).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_hang_is_a_timeout_and_the_next_engine_runs() {
    assert_eq!(
        outcomes(&attempts("exec sleep 600", &job(Engines::All, "fwd"))),
        [Outcome::Ok, Outcome::Timeout, Outcome::Ok]
    );
}

#[test]
fn a_worker_that_lost_its_context_is_not_heard_again() {
    let attempts = attempts("report fault; healthy=error", &job(Engines::All, "fwd"));
    assert_eq!(outcomes(&attempts), [Outcome::Ok, Outcome::Fault, Outcome::Ok]);
}

#[test]
fn a_pass_that_every_engine_declines_is_an_error() {
    let attempts = attempts("report unsupported", &job(Engines::All, "fwd"));
    assert_eq!(attempts.last().map(|last| (last.outcome, last.engine.clone())), Some((Outcome::Error, None)));
}

#[test]
fn a_fused_graph_that_every_engine_declines_is_only_unsupported() {
    let mut job = job(Engines::All, "fwd");
    job.case.bias = true;

    let attempts = attempts("report unsupported", &job);
    assert!(attempts.iter().all(|attempt| attempt.outcome == Outcome::Unsupported), "{attempts:?}");
}

#[test]
fn a_job_that_stops_at_its_budget_gets_no_new_worker_past_it() {
    let job = Job { stops_at_budget: true, budget: Duration::ZERO, ..job(Engines::All, "fwd") };
    assert_eq!(outcomes(&attempts("exit 3", &job)), [Outcome::Ok, Outcome::Fault]);
}

#[test]
fn as_pytorch_the_passes_after_a_crash_are_skipped() {
    let attempts = attempts("exit 3", &job(Engines::Torch, "fwd,wgrad"));
    assert_eq!(outcomes(&attempts), [Outcome::Ok, Outcome::Fault, Outcome::Skipped]);
    assert_eq!(attempts[2].pass, Pass::Wgrad);
}

#[test]
fn spares_load_the_libraries_that_a_worker_has_needed() {
    for starts_early in [false, true] {
        let mut supervisor = supervisor("report ok", "cpu");
        if starts_early {
            supervisor.pool.start_spares().unwrap();
        }

        let job = job(Engines::All, "fwd");
        supervisor.run(&job, &mut |_| Ok(())).unwrap();
        assert!(!supervisor.pool.libraries().contains("preloaded"));

        supervisor.pool.refresh().unwrap();
        supervisor.run(&job, &mut |_| Ok(())).unwrap();
        assert!(supervisor.pool.libraries().contains("preloaded"));
    }
}

#[test]
fn a_card_in_use_is_not_filled() {
    let mut job = job(Engines::All, "fwd");
    job.limits.free = Some(0);
    let error = supervisor("report ok", "gpu").run(&job, &mut |_| Ok(())).unwrap_err().to_string();
    assert!(error.contains("process 7") && error.contains("--force"), "{error}");
}

/// The error that ends a job.
fn stop_of(mut supervisor: Supervisor, job: &Job) -> Stop {
    supervisor.run(job, &mut |_| Ok(())).unwrap_err().downcast().unwrap()
}

#[test]
fn after_a_kill_from_outside_each_attempt_is_reported_once() {
    let folder = tempfile::tempdir().unwrap();
    let once = format!("mkdir {}/killed && kill -KILL $$; report ok", folder.path().display());

    assert_eq!(outcomes(&attempts(&once, &job(Engines::All, "fwd"))), [Outcome::Ok; 3]);
}

#[test]
fn a_second_kill_is_no_answer_except_in_bulk() {
    let job = job(Engines::All, "fwd");
    assert!(matches!(stop_of(supervisor("kill -USR2 $$", "cpu"), &job), Stop::Killed(_)));

    let attempts = attempts("kill -KILL $$", &job.in_bulk());
    assert_eq!(outcomes(&attempts), [Outcome::Ok, Outcome::Skipped, Outcome::Ok]);
    assert!(attempts[1].killed);
}

#[test]
fn a_failure_of_the_workers_own_code_is_no_result() {
    let no_memory = "echo 'memory allocation of 8 bytes failed' >&2; seq 9 >&2; kill -ABRT $$";
    for defect in ["exit 70", no_memory, "echo 'no reply'"] {
        let stop = stop_of(supervisor(defect, "cpu"), &job(Engines::All, "fwd"));
        assert!(matches!(stop, Stop::Internal(_)), "{defect}: {stop}");
    }
}

#[test]
fn a_run_whose_memory_limit_was_lost_is_no_answer() {
    let mut job = job(Engines::All, "fwd");
    job.limits.memory = Some(1024);
    let supervisor = Supervisor::new(pool("sleep 0.5; report ok", "gpu", true), Duration::from_secs(2));

    let stop = stop_of(supervisor, &job);
    assert!(stop.to_string().contains("--memory was lost"), "{stop}");
}
