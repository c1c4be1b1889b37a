//! An engine configuration's name, as cudnn-frontend writes it: `eng23_k2=8_k13=1`.

use std::fmt;
use std::str::FromStr;

use anyhow::anyhow;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tag {
    pub index: i64,
    /// Knob types and their values, sorted by type.
    pub knobs: Vec<(u32, i64)>,
}

impl Tag {
    pub fn new(index: i64, mut knobs: Vec<(u32, i64)>) -> Tag {
        knobs.sort_unstable();
        Tag { index, knobs }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "eng{}", self.index)?;
        self.knobs.iter().try_for_each(|(knob, value)| write!(f, "_k{knob}={value}"))
    }
}

impl FromStr for Tag {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Tag> {
        let parse = || {
            let lower = text.trim().to_lowercase();
            // PyTorch's logs put the operation in front.
            let mut parts = lower.split('_').skip_while(|part| part.starts_with("conv"));
            let index: u32 = parts.next()?.strip_prefix("eng")?.parse().ok()?;
            let knobs = parts.map(|part| {
                let (knob, value) = part.strip_prefix('k')?.split_once('=')?;
                Some((knob.parse().ok()?, value.parse().ok()?))
            });
            Some(Tag::new(index.into(), knobs.collect::<Option<_>>()?))
        };
        parse()
            .ok_or_else(|| anyhow!("expected torch, all, or an engine tag such as eng23 or eng23_k2=8_k13=1"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_read_as_logs_print_them() {
        let tag: Tag = "ConvFwd_eng23_k13=1_k2=-1".parse().unwrap();
        assert_eq!(tag.to_string(), "eng23_k2=-1_k13=1");
        for bad in ["23", "eng", "eng-1", "eng2_k3", "eng2_3=1"] {
            assert!(bad.parse::<Tag>().is_err(), "{bad}");
        }
    }
}
