use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::support::{convprobe, number, run};
use crate::{SLOW, TINY};

#[test]
fn every_pattern_verifies_and_says_what_it_could_not_read() {
    for pattern in ["steady", "pulse", "churn"] {
        let ran = run("stress --device cpu --time 3s --json --pattern", &[pattern, TINY]).exits(0);
        let health = ran.records("health").remove(0);
        assert!(health["condition"] == "healthy" && number(&health["iterations"]) > 0, "{health}");
        assert!(
            health["unread"].to_string().contains("power")
                && ran.records("telemetry")[0]["power_w"].is_null()
        );
    }
}

#[test]
fn an_unverified_run_is_no_pass() {
    let ran = run("stress --device cpu --time 1s --no-check --json", &[TINY]).exits(125);
    assert_eq!(ran.records("health")[0]["condition"], "unknown");
}

#[test]
fn a_full_disk_is_named() {
    assert!(
        run("stress --device cpu --time 1s --out /dev/full", &[TINY])
            .exits(2)
            .stderr
            .contains("No space left")
    );
}

fn is_running(marker: &str) -> bool {
    let environments =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("environ")).ok());
    environments.into_iter().any(|environment| String::from_utf8_lossy(&environment).contains(marker))
}

fn kill_after(delay: Duration) {
    let folder = tempfile::tempdir().unwrap();
    let journal = folder.path().join("journal").display().to_string();
    let mut stress = convprobe("stress --device cpu --pattern pulse --json --out", &[&journal, TINY]);
    let mut stress = stress.env("KILLED_RUN", &journal).stdout(Stdio::piped()).spawn().unwrap();
    let (mut printed, mut reported) = (BufReader::new(stress.stdout.take().unwrap()), String::new());
    printed.read_line(&mut reported).unwrap();
    thread::sleep(delay);
    stress.kill().unwrap();
    stress.wait().unwrap();
    printed.read_to_string(&mut reported).unwrap();
    assert!(fs::read_to_string(&journal).unwrap().starts_with(&reported));
    assert!(run("report", &[&journal]).exits(125).stderr.contains("has no end"));
    let killed = Instant::now();
    while is_running(&journal) {
        assert!(killed.elapsed() < Duration::from_secs(30), "a worker outlived its supervisor");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_hundred_kills_lose_nothing_and_leave_nothing() {
    let mut rng = fastrand::Rng::with_seed(1);
    let delays: Vec<Duration> = (0..100).map(|_| Duration::from_micros(rng.u64(..1100).pow(2))).collect();
    thread::scope(|scope| {
        for share in delays.chunks(25) {
            scope.spawn(|| share.iter().copied().for_each(kill_after));
        }
    });
}

#[test]
fn a_short_timeout_condemns_no_card() {
    let condition = |timeout: &str, case: &str| {
        run(&format!("stress --device cpu --time 2s --json --timeout {timeout}"), &[case]).records("health")
            [0]["condition"]
            .clone()
    };
    assert!(matches!(condition("400ms", TINY).as_str(), Some("healthy" | "unknown")));
    assert_eq!(condition("1ms", r#"{"input":[1,64,64,64],"weight":[64,64,3,3]}"#), "unknown");
    assert_eq!(condition("1s --pattern churn", SLOW), "unknown");
}
