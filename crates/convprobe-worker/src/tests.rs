//! Both ways of running, on a CPU device with scripted defects.

use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use convprobe_device::cpu::Cpu;
use convprobe_device::scripted::{Execution, ScriptedDevice};
use convprobe_device::{Buffers, Content, Device, Failure, Memory, Span};
use convprobe_model::attempt::{Attempt, Check, Outcome, Step};
use convprobe_model::case::axis::Limits;
use convprobe_model::case::testing::{case, seeded, small_case};
use convprobe_model::case::{Case, Conv, Dtype, Operand, Pass};
use convprobe_model::engine::{Api, Engines};
use convprobe_model::text::units::MIB;
use convprobe_model::torch::{Policy, TorchSettings, errata};
use proptest::prelude::*;

use crate::context::JobContext;
use crate::dry_run::DryRun;
use crate::protocol::{Job, JobDone, Reply};
use crate::worker::perform;

const LAYER: &str = r#"{"input":[2,4,9,9],"weight":[4,4,3,3]}"#;

/// Runs after eng1 has computed the right result.
type EngineDefect = fn(&mut Cpu, &Conv, &Buffers) -> Result<(), Failure>;

const ERROR: EngineDefect = |_, _, _| Err(Failure::new(Outcome::Error, ""));
const FAULT: EngineDefect = |_, _, _| Err(Failure::new(Outcome::Fault, ""));
const NAN_OUTPUT: EngineDefect = |cpu, _, at| cpu.fill(at.tensor(Operand::Y), Content::Poison);

pub fn scripted(
    mut on_engine_1: impl FnMut(&mut Execution) -> Result<(), Failure> + 'static,
) -> ScriptedDevice {
    let script = move |run: &mut Execution| if run.tag.index == 1 { on_engine_1(run) } else { Ok(()) };
    ScriptedDevice::new(Rc::new((100 * MIB).into()), Box::new(script))
}

fn defective(defect: EngineDefect) -> ScriptedDevice {
    scripted(move |run| defect(run.cpu, run.conv, run.buffers))
}

pub fn healthy() -> ScriptedDevice {
    scripted(|_| Ok(()))
}

pub fn job(case: Case, engines: Engines) -> Job {
    Job::new(case).with_engines(engines)
}

pub fn forward(case: Case, engines: Engines) -> Job {
    job(Case { passes: vec![Pass::Fwd], ..case }, engines)
}

fn measured_forward(case: Case, engines: Engines) -> Job {
    Job { measure: true, ..forward(case, engines) }
}

fn replies(device: &mut dyn Device, job: &Job, settings: TorchSettings) -> (Vec<Reply>, JobDone) {
    let policy = Policy { settings, cudnn_version: 0, capability: None };
    let mut replies = Vec::new();
    let mut collect = |reply| replies.push(reply);

    let mut context = JobContext::new(device, job, &policy, 0, &mut collect);
    perform(&mut context, None);

    let done = context.done;
    (replies, done)
}

pub fn attempts(device: &mut dyn Device, job: &Job) -> Vec<Attempt> {
    let (replies, _) = replies(device, job, TorchSettings::default());

    let mut attempts = Vec::new();
    for reply in replies {
        if let Reply::Attempt(attempt) = reply {
            attempts.push(attempt);
        }
    }
    attempts
}

fn brief(attempts: &[Attempt]) -> Vec<String> {
    let line = |attempt: &Attempt| {
        let mark = if attempt.swallowed { " swallowed" } else { "" };
        format!("{} {} {}{mark}", attempt.pass, attempt.engine.as_deref().unwrap_or("-"), attempt.outcome)
    };
    attempts.iter().map(line).collect()
}

pub fn overwrite(cpu: &mut Cpu, address: u64, bytes: u64) -> Result<(), Failure> {
    cpu.bytes(Span { address, bytes }).fill(0x42);
    Ok(())
}

/// Changes the bits of each f32 result that is not a whole number.
fn change_fractions(cpu: &mut Cpu, at: &Buffers, change: impl Fn(u32) -> u32) -> Result<(), Failure> {
    for value in cpu.bytes(at.tensor(Operand::Y)).as_chunks_mut().0 {
        if f32::from_le_bytes(*value).fract() != 0.0 {
            *value = change(u32::from_le_bytes(*value)).to_le_bytes();
        }
    }
    Ok(())
}

#[test]
fn a_job_that_stops_at_its_budget_runs_no_engine_past_it() {
    let job = Job { budget: Duration::ZERO, ..forward(case(LAYER), Engines::All) };
    assert_eq!(attempts(&mut healthy(), &job).len(), 3);

    let job = Job { stops_at_budget: true, ..job };
    assert_eq!(brief(&attempts(&mut healthy(), &job)), ["fwd eng1 ok"]);
}

#[test]
fn each_kind_of_damage_is_named_and_blamed_on_its_engine_alone() {
    let table: [(EngineDefect, &str); 6] = [
        (
            |cpu, _, at| overwrite(cpu, at.tensor(Operand::Y).address + 4 * 8, 4),
            "1 of 392 values are wrong; the first, at [0, 0, 1, 1]",
        ),
        (NAN_OUTPUT, "392 are NaN"),
        (
            |cpu, _, at| overwrite(cpu, at.tensor(Operand::Y).end(), 3),
            "it overwrote 3 bytes after the output",
        ),
        (
            |cpu, _, at| overwrite(cpu, at.workspace.address - 2, 2),
            "it overwrote 2 bytes before the workspace",
        ),
        (|cpu, _, at| overwrite(cpu, at.tensor(Operand::X).address, 8), "it overwrote 2 values of the input"),
        (
            |cpu, _, at| overwrite(cpu, at.tensor(Operand::W).address - 1, 1),
            "it overwrote 1 bytes before the weight",
        ),
    ];

    for (defect, expected) in table {
        let attempts = attempts(&mut defective(defect), &job(case(LAYER), Engines::All));
        assert_eq!(brief(&attempts), ["fwd eng1 wrong", "fwd eng2 ok", "fwd eng0 ok"], "{expected}");
        assert!(attempts[0].message.as_ref().unwrap().contains(expected), "{:?}", attempts[0].message);
    }
}

#[test]
fn the_workspace_of_a_plan_that_fails_counts_as_memory_in_use() {
    let job = forward(case(LAYER), Engines::Torch);
    let workspace_on = |mut device: ScriptedDevice| {
        let (_, done) = replies(&mut device, &job, TorchSettings::default());
        done.memory.workspace
    };

    let when_healthy = workspace_on(healthy());
    assert!(when_healthy > 0);
    assert_eq!(workspace_on(defective(NAN_OUTPUT)), when_healthy);
    assert_eq!(workspace_on(defective(FAULT)), when_healthy);
}

#[test]
fn tensors_have_exactly_the_alignment_asked_for() {
    let check_alignment: EngineDefect = |_, conv, at| {
        assert!(at.tensors.iter().all(|span| span.address % (2 * conv.alignment) == conv.alignment));
        Ok(())
    };

    for (engines, alignment) in [(Engines::All, 4), (Engines::All, 256), (Engines::Torch, 16)] {
        let job = job(Case { alignment, ..case(LAYER) }, engines);
        let attempts = attempts(&mut defective(check_alignment), &job);
        assert_eq!(brief(&attempts)[0], "fwd eng1 ok");
    }
}

#[test]
fn pytorch_swallows_an_error_but_not_a_fault() {
    let erring = attempts(&mut defective(ERROR), &forward(case(LAYER), Engines::Torch));
    assert_eq!(brief(&erring), ["fwd eng1 error swallowed", "fwd eng2 ok"]);
    assert!(erring[1].chosen);

    let faulting = attempts(&mut defective(FAULT), &job(case(LAYER), Engines::Torch));
    assert_eq!(brief(&faulting), ["fwd eng1 fault"]);
}

#[test]
fn a_benchmark_search_keeps_the_fastest() {
    let searched = job(Case { benchmark: true, passes: vec![Pass::Wgrad], ..case(LAYER) }, Engines::Torch);
    let attempts = attempts(&mut healthy(), &searched);

    assert_eq!(
        brief(&attempts),
        ["wgrad eng1 ok swallowed", "wgrad eng2 ok swallowed", "wgrad eng0 ok swallowed", "wgrad eng2 ok"]
    );
    assert_eq!((attempts[3].chosen, attempts[3].check), (true, Check::Exact));
}

#[test]
fn each_handle_needs_room_of_its_own_and_a_dry_run_knows_it() {
    let device = || {
        let mut device = healthy();
        device.handle_bytes = 10 * MIB;
        device
    };
    let table =
        [(9, Pass::Fwd, Some(Step::Handle)), (17, Pass::Dgrad, Some(Step::Handle)), (33, Pass::Wgrad, None)];

    for (free_mib, last_pass, failed_step) in table {
        let limits = Limits { free: Some(free_mib * MIB), ..Limits::default() };
        let job = Job { limits, check: false, ..job(case(LAYER), Engines::Torch) };

        let real = attempts(&mut device(), &job);
        assert_eq!(real.last().map(|last| (last.pass, last.step)), Some((last_pass, failed_step)));

        let predicted = attempts(&mut DryRun::new(&mut device(), 0, limits), &job);
        assert_eq!(brief(&predicted), brief(&real));
    }
}

#[test]
fn a_dry_run_predicts_pytorchs_choice_however_far_down_the_list_it_is() {
    let chosen = |attempts: Vec<Attempt>| attempts.into_iter().find(|attempt| attempt.chosen).unwrap().engine;

    for (workspace, engine) in [(None, "eng1"), (Some(0), "eng0")] {
        let limits = Limits { workspace, ..Limits::default() };
        let job = Job { limits, check: false, ..forward(case(LAYER), Engines::Torch) };

        let predicted = chosen(attempts(&mut DryRun::new(&mut healthy(), 0, limits), &job));
        assert_eq!(predicted, chosen(attempts(&mut healthy(), &job)));
        assert_eq!(predicted.unwrap(), engine);
    }
}

#[test]
fn with_no_plan_left_the_error_is_pytorchs() {
    let rules = [0, 1, 2].map(|engine| format!(r#"{{"operation":"ConvFwd","engine":{engine}}}"#)).join(",");
    let errata = errata::parse(&format!(r#"{{"version":1,"rules":[{rules}]}}"#)).ok();
    let settings = TorchSettings { errata, ..TorchSettings::default() };

    let (mut replies, _) = replies(&mut healthy(), &job(case(LAYER), Engines::Torch), settings);

    let Some(Reply::Attempt(last)) = replies.pop() else { panic!("no attempt") };
    assert_eq!(last.outcome, Outcome::Error);
    assert_eq!(last.message.unwrap(), "GET was unable to find an engine to execute this computation");
}

#[test]
fn a_result_that_depends_on_old_contents_names_the_buffer() {
    type GoesWrong = fn(&Execution) -> bool;
    let table: [(GoesWrong, Option<&str>); 3] = [
        (|run| run.workspace_was_poisoned, Some("workspace")),
        (|run| run.result_was_poisoned, Some("output")),
        (|_| true, None),
    ];

    for (goes_wrong, stale) in table {
        let mut device = scripted(move |run| {
            let bytes = if goes_wrong(run) { 4 } else { 0 };
            overwrite(run.cpu, run.buffers.tensor(Operand::Y).address, bytes)
        });

        let first = attempts(&mut device, &job(case(LAYER), Engines::All)).remove(0);
        assert_eq!((first.outcome, first.stale.as_deref()), (Outcome::Wrong, stale));
    }
}

#[test]
fn lost_precision_is_recorded_and_is_wrong_only_with_tf32_off() {
    let ten_bits: EngineDefect = |cpu, _, at| change_fractions(cpu, at, |bits| bits & !0x1fff);

    for (allow_tf32, outcome) in [(true, Outcome::Ok), (false, Outcome::Wrong)] {
        let job = measured_forward(Case { allow_tf32, ..case(LAYER) }, Engines::All);
        let attempts = attempts(&mut defective(ten_bits), &job);
        assert_eq!((attempts[0].outcome, attempts[1].outcome), (outcome, Outcome::Ok));

        let errors: Vec<f64> =
            attempts.iter().map(|attempt| attempt.measured.unwrap().error.unwrap()).collect();
        assert!(errors[0] > 1e-4 && errors[1] < 1e-7, "{errors:?}");
    }
}

#[test]
fn garbage_on_real_values_is_wrong_whatever_the_flags() {
    let negated: EngineDefect = |cpu, _, at| change_fractions(cpu, at, |bits| bits ^ (1 << 31));

    let attempts = attempts(&mut defective(negated), &measured_forward(case(LAYER), Engines::All));
    assert_eq!(brief(&attempts)[..2], ["fwd eng1 wrong", "fwd eng2 ok"]);
}

#[test]
fn a_last_bit_that_changes_breaks_only_a_deterministic_case() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let racy: EngineDefect = |cpu, _, at| {
        let run = RUNS.fetch_add(1, Ordering::Relaxed);
        change_fractions(cpu, at, |bits| bits ^ (run & 1))
    };

    for (deterministic, expected) in [(false, [None; 2]), (true, [Some(false), Some(true)])] {
        let job = measured_forward(Case { deterministic, ..case(LAYER) }, Engines::All);
        let attempts = attempts(&mut defective(racy), &job);

        assert_eq!([0, 1].map(|index| attempts[index].measured.unwrap().repeatable), expected);
        assert_eq!(attempts[0].outcome == Outcome::Wrong, deterministic);
    }
}

#[test]
fn the_legacy_procedure_follows_the_flags() {
    let run = |case: Case, mut device: ScriptedDevice| {
        let job = Job { api: Api::Legacy, ..measured_forward(case, Engines::Torch) };
        brief(&attempts(&mut device, &job))
    };

    assert_eq!(run(Case { allow_tf32: false, ..case(LAYER) }, healthy()), ["fwd algo1_math=3 ok"]);
    assert_eq!(
        run(case(LAYER), defective(ERROR)),
        ["fwd algo1_math=0 error swallowed", "fwd algo2_math=0 ok"]
    );
    assert_eq!(
        run(Case { deterministic: true, dtype: Dtype::F16, ..case(LAYER) }, defective(ERROR)),
        ["fwd algo1_math=1 error swallowed", "fwd - error"]
    );
}

proptest! {
    #![proptest_config(seeded(150))]

    /// The engines compute from `Gemm`, so this proves its tables against the direct reference.
    #[test]
    fn every_cpu_engine_is_exact_and_frees_all_that_it_took(case in small_case()) {
        let mut jobs = Vec::new();
        for &pass in Pass::ALL {
            jobs.push(job(Case { passes: vec![pass], ..case.clone() }, Engines::All));
        }
        jobs.push(job(case, Engines::Torch));

        let mut cpu = Cpu::new(100 * MIB);
        for job in jobs {
            let attempts = attempts(&mut cpu, &job);
            let exact = attempts.iter().filter(|attempt| attempt.is_success() && attempt.check == Check::Exact);

            prop_assert_eq!(exact.count(), 3);
            prop_assert_eq!(cpu.free_bytes(), 100 * MIB);
        }
    }
}
