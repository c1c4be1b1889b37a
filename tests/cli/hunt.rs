use serde_json::Value;

use crate::TINY;
use crate::support::{number, records, run};

const HUNT: &str = "hunt --device cpu --largest 16KiB --seed 3 --json";

fn drawn(draws: Vec<Value>) -> Vec<Value> {
    draws.into_iter().filter(|draw| draw["origin"] == "drawn" && number(&draw["index"]) % 3 != 2).collect()
}

#[test]
fn shards_share_out_the_same_draws_and_healthy_engines_give_no_finding() {
    let whole = run(HUNT, &["--count", "120"]).exits(0);
    assert!(whole.records("finding").is_empty());
    let coverage = whole.records("coverage").pop().unwrap();
    assert!(
        number(&coverage["checked"]) >= 6 * number(&coverage["cases"]) && number(&coverage["cases"]) > 10
    );
    let mut shards: Vec<Value> = ["1/2", "2/2"]
        .iter()
        .flat_map(|shard| run(HUNT, &["--count", "120", "--shard", shard]).exits(0).records("draw"))
        .collect();
    shards.sort_by_key(|draw| number(&draw["index"]));
    assert_eq!(drawn(shards), drawn(whole.records("draw")));
}

#[test]
fn a_killed_hunt_goes_on_from_its_last_draw() {
    let journal = tempfile::NamedTempFile::new().unwrap();
    let more = ["--count", "120", "--out", journal.path().to_str().unwrap(), "--resume"];
    let whole = run(HUNT, &more).exits(0);
    std::fs::write(&journal, whole.stdout.lines().take(6).collect::<Vec<_>>().join("\n")).unwrap();
    run(HUNT, &more).exits(0);
    let mut draws = records(&std::fs::read_to_string(&journal).unwrap(), "draw");
    draws.dedup_by_key(|draw| draw["index"].clone());
    assert_eq!(drawn(draws), drawn(whole.records("draw")));
}

#[test]
fn a_hunt_near_a_layer_starts_with_it() {
    let draws = run("hunt --device cpu --count 9 --json", &[TINY]).exits(0).records("draw");
    assert_eq!(
        (draws.len(), draws[0]["case"]["id"].as_str(), draws[8]["case"]["id"].as_str()),
        (9, Some("tiny"), Some("near tiny 8"))
    );
}

#[test]
fn a_given_layer_that_never_ran_is_no_pass() {
    let ran = run("hunt --device cpu --count 4 --largest 64KiB", &[TINY, crate::THIN]).exits(125);
    assert!(ran.stderr.contains("only 1 of the 2 given cases were checked"), "{}", ran.stderr);
}

#[test]
fn with_nothing_failing_there_is_nothing_to_shrink() {
    assert!(run("shrink --device cpu", &[TINY]).exits(125).stderr.contains("no engine fails"));
}

#[test]
fn exhaustive_reaches_an_engine_that_is_not_offered() {
    let long = r#"{"input":[1,1,300000],"weight":[1,1,16],"passes":"fwd"}"#;
    let reach = |engines: &str| {
        let trials = run("run --device cpu --no-measure --json --guard start --engines", &[engines, long])
            .exits(0)
            .records("trial");
        trials.iter().find(|trial| trial["engine"] == "eng1").map(|trial| trial["reach"].clone())
    };
    assert_eq!([reach("all"), reach("exhaustive")], [None, Some("never".into())]);
}

#[test]
fn a_given_layer_that_was_never_checked_is_no_pass() {
    let huge = r#"{"input":[64000,640,640,64],"weight":[64,640,3,3]}"#;
    let ran = run("hunt --device cpu --count 2 --largest 100000GiB", &[TINY, huge]).exits(125);
    assert!(ran.stderr.contains("only 1 of the 2"), "{}", ran.stderr);
    assert!(run("shrink --device cpu", &[huge]).exits(125).stderr.contains("no engine ran it"));
}
