use std::cell::Cell;
use std::rc::Rc;

use convprobe_model::case::Pass;
use serde_json::json;

use super::{Behaviour, Finished, LAYER, Lab, Situation, only_if};

const HUNT: &str = "hunt --largest 16KiB --count 40";

fn two_defects(at: &Situation) -> Behaviour {
    match (at.conv.operation, at.engine) {
        (Pass::Wgrad, 2) => only_if(at.conv.x[0] > 1, Behaviour::WrongValue),
        (Pass::Fwd, 1) => only_if(at.conv.stride.contains(&2), Behaviour::IllegalAddress),
        _ => Behaviour::Right,
    }
}

#[test]
fn a_hunt_finds_confirms_and_shrinks_each_defect() {
    let hunt = Lab::new(two_defects).run(HUNT, &[]).exits(1);

    assert_eq!(hunt.kinds(), ["fwd eng1 ILLEGAL_ADDRESS", "wgrad eng2 wrong values"]);
    let [fault, wrong] = hunt.findings()[..] else { unreachable!() };
    assert_eq!((&fault["minimal"], &wrong["minimal"]), (&true.into(), &true.into()));
    assert_eq!((&fault["reach"], &wrong["reach"]), (&"default".into(), &"benchmark".into()));
    assert_eq!(wrong["case"]["input"][0], 2);
    assert!(fault["case"]["stride"].as_array().unwrap().contains(&2.into()), "{fault}");
    assert!(wrong["count"].as_u64() > Some(1), "{wrong}");
}

#[test]
fn the_journal_names_each_given_layer_that_fails() {
    let sound = LAYER.replace("layer", "sound").replace("[6,", "[1,");
    let other = LAYER.replace("layer", "other").replace("[6,", "[2,");
    let hunt = Lab::new(two_defects).run("hunt --count 3 --no-shrink", &[LAYER, &sound, &other]).exits(1);

    let mut ids: Vec<_> = hunt.all("trial").into_iter().map(|trial| trial["case"]["id"].clone()).collect();
    ids.dedup();
    assert_eq!(ids, ["layer", "other"]);
}

#[test]
fn a_hunt_on_sound_engines_uses_its_time_and_finds_nothing() {
    let lab = Lab::new(|_| Behaviour::Right);
    let start = lab.machine.clock.now();
    let hunt = lab.run("hunt --largest 16KiB --time 1s", &[]).exits(0);

    assert_eq!(lab.machine.clock.since(start).as_millis(), 1000);
    assert_eq!(hunt.kinds(), [""; 0]);
    assert!(hunt.last("coverage")["checked"].as_u64() > Some(100));
}

#[test]
fn a_failure_that_a_fresh_worker_does_not_repeat_is_no_finding_and_no_pass() {
    let has_failed = Cell::new(false);
    let lab = Lab::new(move |_| only_if(!has_failed.replace(true), Behaviour::Aborts));
    let hunt = lab.run("hunt --count 1", &[LAYER]).exits(125);

    assert_eq!(hunt.kinds(), [""; 0]);
    assert_eq!(hunt.last("coverage")["unconfirmed"], 1);
}

#[test]
fn hangs_and_kills_are_counted_against_no_engine() {
    let lab = Lab::new(|at| match at.engine {
        1 => Behaviour::Hangs,
        2 => Behaviour::IsKilled,
        _ => Behaviour::Right,
    });
    let hunt = lab.run("hunt --largest 16KiB --count 10 --time 1h", &[]).exits(0);

    assert_eq!(hunt.kinds(), [""; 0]);
    assert!(hunt.last("coverage")["timeouts"].as_u64() > Some(0));
}

#[test]
fn a_resumed_hunt_keeps_its_findings() {
    let lab = Lab::new(two_defects);
    let first = lab.run("hunt --largest 16KiB --time 1s", &[]).exits(1);
    let second = lab.run("hunt --largest 16KiB --time 8s --resume", &[]).exits(1);

    assert!(first.kinds().iter().all(|kind| second.kinds().contains(kind)));
    assert!(second.findings().iter().all(|finding| finding["minimal"] == true));
    assert!(second.last("coverage")["cases"].as_u64() > first.last("coverage")["cases"].as_u64());
}

#[test]
fn a_seed_gives_the_same_hunt_however_long_the_engines_take() {
    let draws = |ms: f64| {
        let lab = Lab::new(move |at| if at.engine == 0 { Behaviour::Takes(ms) } else { two_defects(at) });
        let hunt = lab.run("hunt --largest 16KiB --count 80 --no-shrink", &[]).exits(1);
        hunt.all("draw").into_iter().cloned().collect::<Vec<_>>()
    };

    let quick = draws(1.0);
    assert!(quick.iter().any(|draw| draw["origin"] == "mutated"));
    assert_eq!(quick, draws(900.0));
}

/// Hunts near a layer on which `engine` faults in fwd, as it does on most neighbours. Also counts the faults.
fn hunt_near_a_fault(engine: i64, more: impl Fn(&Situation) -> Behaviour + 'static) -> (Finished, u64) {
    let faults = Rc::new(Cell::new(0));
    let counter = Rc::clone(&faults);
    let lab = Lab::new(move |at| {
        if at.engine == engine && at.conv.padding.iter().any(|padding| padding.before >= 16) {
            counter.set(counter.get() + 1);
            return Behaviour::IllegalAddress;
        }
        more(at)
    });

    let padded = r#"{"input":[2,2,3,3],"weight":[2,2,1,1],"padding":[0,20],"passes":"fwd"}"#;
    (lab.run("hunt --count 28 --no-shrink", &[padded]).exits(1), faults.get())
}

#[test]
fn a_known_fault_is_not_paid_for_again() {
    let (hunt, faults) = hunt_near_a_fault(2, |_| Behaviour::Right);

    assert_eq!(hunt.kinds(), ["fwd eng2 ILLEGAL_ADDRESS"]);
    assert_eq!(faults, 3, "the given layer, the confirmation, and one neighbour to show the pattern");
    assert_eq!(hunt.last("coverage")["too_faulty"], json!({"fwd": [2]}));
}

#[test]
fn the_engine_behind_one_that_was_left_out_is_not_taken_for_the_default() {
    let is_padded_neighbour = |at: &Situation| at.conv.x != [2, 2, 3, 3] && at.conv.padding[1].before == 20;
    let (hunt, _) = hunt_near_a_fault(1, move |at| only_if(is_padded_neighbour(at), Behaviour::WrongValue));

    let reaches: Vec<_> = hunt.findings().iter().map(|finding| finding["reach"].clone()).collect();
    assert_eq!(hunt.kinds(), ["fwd eng0 wrong values", "fwd eng1 ILLEGAL_ADDRESS", "fwd eng2 wrong values"]);
    assert_eq!(reaches, ["benchmark", "default", "benchmark"]);
}

#[test]
fn a_slow_engine_runs_on_the_given_layer_and_is_cut_off_from_its_larger_neighbours() {
    let runs = Rc::new(Cell::new(0));
    let counter = Rc::clone(&runs);
    let lab = Lab::new(move |at| {
        counter.set(counter.get() + u64::from(at.engine == 0));
        only_if(at.engine == 0, Behaviour::Takes(4000.0))
    });
    let large = r#"{"input":[2,1,600,600],"weight":[1,1,1,1],"passes":"fwd"}"#;
    let hunt = lab.run("hunt --count 5", &[large]).exits(0);

    assert_eq!(hunt.last("coverage")["too_slow"], json!({"fwd": [0]}));
    assert_eq!(runs.get(), 2);
}
