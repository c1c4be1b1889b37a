//! Tells from a failed program's output whether its work was too big, or something else went wrong.

use crate::journal::{Class, Outcome, Step};

const OUT_OF_MEMORY: [&str; 10] = [
    "out of memory",
    "OutOfMemoryError",
    "OUT_OF_MEMORY",
    "RESOURCE_EXHAUSTED",
    "ResourceExhaustedError",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "cudaErrorMemoryAllocation",
    "can't allocate memory",
    "MemoryError",
    "std::bad_alloc",
];
/// PyTorch's and TensorFlow's words, which a run as PyTorch repeats.
pub const NO_ENGINE: [&str; 3] =
    ["unable to find an engine", "Unable to find a valid cuDNN algorithm", "No algorithm worked"];
const LOST_CONTEXT: [&str; 2] = ["illegal memory access", "CUDA_ERROR_ILLEGAL_ADDRESS"];
/// What a launcher, or a rank whose peer died, raises. The cause is in an earlier traceback.
const AFTERMATH: [&str; 6] = [
    "ChildFailedError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "CalledProcessError",
    "DistBackendError",
    "by peer",
];
/// Without a traceback, only this many closing lines count.
const CLOSING_LINES: usize = 5;
/// A traceback with more ordinary output than this after it was caught and survived.
const LINES_AFTER_A_FATAL_TRACEBACK: usize = 12;

/// The class of the failure and the line that shows it. `None` is an unrelated crash.
///
/// Only the fatal error counts: a program may log a lack of memory, recover, and die of a typo.
pub fn classify(output: &str) -> Option<(Class, String)> {
    let lines: Vec<&str> = output.lines().map(without_rank).filter(|line| !line.trim().is_empty()).collect();
    // A progress bar leaves its line open, and DataParallel says "Original Traceback".
    let starts =
        (0..lines.len()).filter(|&at| lines[at].trim_end().ends_with("Traceback (most recent call last):"));
    let raised: Vec<usize> =
        starts.filter_map(|start| (start + 1..lines.len()).find(|&at| !lines[at].starts_with(' '))).collect();
    let is_aftermath = |&at: &usize| AFTERMATH.iter().any(|sign| lines[at].contains(sign));
    let cause = raised.iter().rfind(|at| !is_aftermath(at));
    match cause.filter(|&&at| raised.last().is_some_and(is_aftermath) || ends_the_output(&lines[at + 1..])) {
        Some(&at) => classify_line(lines[at]),
        None => lines
            .iter()
            .rev()
            .take(CLOSING_LINES)
            .filter(|line| !is_warning(line))
            .find_map(|line| classify_line(line)),
    }
}

fn is_warning(line: &str) -> bool {
    line.starts_with("[W") || line.to_lowercase().contains("warning")
}

/// PyTorch follows some errors with a repro snippet, and others with a C++ stack.
fn ends_the_output(after: &[&str]) -> bool {
    let ordinary = after.iter().filter(|line| !line.starts_with("frame #") && !is_warning(line));
    after.first().is_some_and(|line| line.starts_with("You can try to repro"))
        || ordinary.count() <= LINES_AFTER_A_FATAL_TRACEBACK
}

fn without_rank(line: &str) -> &str {
    line.strip_prefix("[rank").and_then(|rest| rest.split_once("]: ")).map_or(line, |(_, rest)| rest)
}

fn classify_line(line: &str) -> Option<(Class, String)> {
    let has = |signs: &[&str]| signs.iter().any(|sign| line.contains(sign));
    let status = line
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .find(|word| word.starts_with("CUDNN_STATUS_"));
    let outcome = match status {
        Some(_) => Outcome::Error,
        None if has(&NO_ENGINE) => Outcome::Error,
        None if has(&OUT_OF_MEMORY) => Outcome::Oom,
        None if has(&LOST_CONTEXT) => Outcome::Fault,
        None => return None,
    };
    let class = Class { outcome, status: status.map(String::from), pass: None, step: Some(Step::Program) };
    Some((class, line.trim().chars().take(200).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traceback(prefix: &str, exception: &str) -> String {
        format!(
            "{prefix}Traceback (most recent call last):\n{prefix}  File \"a.py\", line 1\n{prefix}    f()\n{prefix}{exception}\n"
        )
    }

    fn outcome(output: &str) -> Option<Outcome> {
        classify(output).map(|(class, _)| class.outcome)
    }

    #[test]
    fn memory_cudnn_and_faults_are_told_apart() {
        let raised = |exception| outcome(&traceback("", exception));
        assert_eq!(
            raised("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"),
            Some(Outcome::Oom)
        );
        assert_eq!(
            raised("RuntimeError: FIND was unable to find an engine to execute this"),
            Some(Outcome::Error)
        );
        assert_eq!(
            raised("RuntimeError: CUDA error: an illegal memory access was encountered"),
            Some(Outcome::Fault)
        );
        assert_eq!(raised("KeyError: 'lr'"), None);
        let (class, _) = classify("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR.").unwrap();
        assert_eq!(class.status.as_deref(), Some("CUDNN_STATUS_INTERNAL_ERROR"));
    }

    #[test]
    fn a_recovered_lack_of_memory_does_not_excuse_a_later_crash() {
        assert_eq!(
            outcome(&format!("warning: out of memory, retrying\n{}", traceback("", "KeyError: 'lr'"))),
            None
        );
        assert_eq!(outcome("warning: out of memory, retrying"), None);
        let caught = traceback("", "torch.OutOfMemoryError: CUDA out of memory.") + &"step\n".repeat(20);
        assert_eq!(outcome(&(caught + "dataset not found")), None);
    }

    #[test]
    fn a_traceback_need_not_start_its_line() {
        let error =
            "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR\nYou can try to repro this exception";
        let fatal = traceback("", error) + &"snippet\n".repeat(20);
        assert_eq!(outcome(&format!("  0%|  | 0/9 [00:00<?, ?it/s]{fatal}")), Some(Outcome::Error));
        let wrapper = traceback("", "RuntimeError: Caught RuntimeError in replica 0 on device 0.");
        assert_eq!(outcome(&format!("{wrapper}Original {fatal}")), Some(Outcome::Error));
    }

    #[test]
    fn a_launchers_own_exception_is_looked_through() {
        let output = traceback("[rank1]: ", "torch.OutOfMemoryError: CUDA out of memory.")
            + &traceback("[rank0]: ", "RuntimeError: Connection closed by peer")
            + &traceback("", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:");
        assert_eq!(outcome(&output), Some(Outcome::Oom));
    }
}
