//! A healthy card raises no alarm.

use crate::support::number;
use crate::{NEW, probe};

#[test]
#[ignore = "needs a GPU"]
fn no_pattern_raises_an_alarm() {
    for pattern in ["steady", "pulse", "churn"] {
        let ran = probe(pattern, NEW, &format!("stress --device all --time 20s --pattern {pattern}"), &[]);
        let health = ran.records("health").remove(0);
        println!("{health}");
        assert!(ran.code == 0 && number(&health["iterations"]) > 100);
    }
}
