//! Sorts failures into kinds, so that one defect is reported once.

use crate::case::Pass;
use crate::journal::{Attempt, Outcome, Step, engine_number};

/// `wgrad eng70 wrong values`, or `None` for anything that is not cuDNN's own fault.
pub fn kind(operation: Pass, attempt: &Attempt) -> Option<String> {
    let status = attempt
        .status
        .as_deref()
        .map(|status| status.trim_start_matches("CUDNN_STATUS_").trim_start_matches("CUDA_ERROR_"));
    let is_ours = matches!(attempt.step, Some(Step::Plan | Step::Execute | Step::Check));
    let symptom = match (attempt.outcome, &attempt.stale) {
        _ if !is_ours => return None,
        (Outcome::Wrong, _) if attempt.message.as_ref().is_some_and(|text| text.contains("it overwrote")) => {
            "writes out of bounds".into()
        }
        (Outcome::Wrong, Some(buffer)) => format!("depends on the old {buffer}"),
        (Outcome::Wrong, None) if attempt.mismatch.as_ref().is_some_and(|found| found.non_finite > 0) => {
            "NaN".into()
        }
        (Outcome::Wrong, None) => "wrong values".into(),
        (Outcome::Fault, _) => status.unwrap_or("crash").to_string(),
        // With no engine to blame, an error is cuDNN declining the layer.
        (Outcome::Error, _) if attempt.engine.is_some() => status.unwrap_or("error").to_string(),
        _ => return None,
    };
    Some(format!("{operation} {} {symptom}", attempt.engine.as_deref().map_or("heuristics", engine_number)))
}
