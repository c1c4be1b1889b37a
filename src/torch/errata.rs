//! cudnn-frontend's errata rules, as PyTorch applies them: by tag and version, never by shape.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::case::{Conv, Pass};
use crate::device::Tag;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    operation: String,
    engine: i64,
    #[serde(default)]
    cudnn_version_start: i64,
    /// Exclusive. Absent or −1 means no end.
    cudnn_version_end: Option<i64>,
    #[serde(default)]
    knob: Vec<String>,
}

pub fn operation_name(operation: Pass) -> &'static str {
    match operation {
        Pass::Fwd => "ConvFwd",
        Pass::Dgrad => "ConvBwdData",
        Pass::Wgrad => "ConvBwdFilter",
    }
}

impl Rule {
    pub fn blocks(&self, operation: Pass, tag: &Tag, cudnn_version: u64) -> bool {
        let end = self.cudnn_version_end.filter(|&end| end != -1).unwrap_or(i64::MAX);
        self.operation == operation_name(operation)
            && self.engine == tag.index
            && (self.cudnn_version_start..end).contains(&(cudnn_version as i64))
            && self.knob.iter().all(|knob| tag.to_string().contains(knob))
    }
}

/// PyTorch's own rules, which it applies to 3D convolutions only.
pub fn built_in(conv: &Conv) -> Vec<Rule> {
    let engine_23 = |operation, cudnn_version_start, cudnn_version_end| Rule {
        operation: operation_name(operation).into(),
        engine: 23,
        cudnn_version_start,
        cudnn_version_end,
        knob: Vec::new(),
    };
    if conv.x.len() < 5 {
        return Vec::new();
    }
    vec![engine_23(Pass::Fwd, 90800, Some(91500)), engine_23(Pass::Dgrad, 8000, None)]
}

pub fn parse(json: &str) -> Result<Vec<Rule>> {
    #[derive(Deserialize)]
    struct File {
        version: i64,
        rules: Vec<Rule>,
    }
    let file: File = serde_json::from_str(json)?;
    ensure!(file.version == 1, "`version` must be 1");
    Ok(file.rules)
}
