//! What NVML knows about a card. It is only ever read.

use nvml_wrapper::Nvml;

use crate::text::{self, GIB};

/// The kernel module's version, read without the cost of starting NVML.
pub fn driver_version() -> Option<String> {
    let banner = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let is_version = |word: &&str| word.contains('.') && word.chars().all(|c| c.is_ascii_digit() || c == '.');
    match banner.lines().next().and_then(|line| line.split_whitespace().find(is_version)) {
        Some(version) => Some(version.to_string()),
        None => Nvml::init().ok()?.sys_driver_version().ok(),
    }
}

/// Who is using the card, if anyone. Ask before any process of ours has a context on it.
pub fn occupant(uuid: &str) -> Option<String> {
    let look = || {
        let nvml = Nvml::init()?;
        let card = nvml.device_by_uuid(uuid)?;
        let pids: Vec<String> =
            card.running_compute_processes()?.iter().map(|process| process.pid.to_string()).collect();
        // A container cannot see its neighbours' processes, only the memory that they hold.
        let used = card.memory_info()?.used;
        Ok::<_, nvml_wrapper::error::NvmlError>(match pids.is_empty() {
            false => Some(format!("process {} is using this GPU", pids.join(", "))),
            true => (used > GIB).then(|| format!("other programs hold {} of this GPU", text::bytes(used))),
        })
    };
    look()
        .unwrap_or_else(|error| Some(format!("NVML cannot tell whether anyone is using this GPU ({error})")))
}
