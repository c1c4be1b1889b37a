//! The `when` table of a known defect: what a case must be like to resemble it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::measure::Measure;
use crate::case::{Case, Dtype, Layout};

/// All that are given must hold.
#[derive(Default, Deserialize)]
pub(super) struct Conditions {
    dtype: Option<Vec<Dtype>>,
    layout: Option<Layout>,
    allow_tf32: Option<bool>,
    strided: Option<bool>,
    /// A fused graph has engines of its own, so a defect is of fused passes or of the others.
    #[serde(default)]
    pub(super) fused: bool,
    /// Further conditions, of which one table must hold.
    any_of: Option<Vec<Conditions>>,
    #[serde(flatten)]
    measures: BTreeMap<Measure, Bounds>,
}

impl Conditions {
    /// The case's own value for each condition, if it meets them all.
    pub(super) fn met_by(&self, case: &Case) -> Option<Vec<String>> {
        let flags_match = self.dtype.as_ref().is_none_or(|dtypes| dtypes.contains(&case.dtype))
            && self.layout.is_none_or(|layout| layout == case.layout)
            && self.allow_tf32.is_none_or(|allowed| allowed == case.allow_tf32)
            && self.strided.is_none_or(|strided| strided == case.is_strided());
        if !flags_match {
            return None;
        }

        let mut values = Vec::new();
        if self.dtype.is_some() {
            values.push(case.dtype.to_string());
        }
        if self.layout.is_some() {
            values.push(case.layout.to_string());
        }
        if self.allow_tf32.is_some() {
            values.push(format!("allow_tf32 {}", case.allow_tf32));
        }
        if self.strided.is_some() {
            values.push(format!("strided {}", case.is_strided()));
        }

        for (measure, bounds) in &self.measures {
            let value = measure.of(case);
            if !bounds.contain(value) {
                return None;
            }
            values.push(format!("{} {value}", measure.phrase()));
        }

        if let Some(alternatives) = &self.any_of {
            values.extend(alternatives.iter().find_map(|alternative| alternative.met_by(case))?);
        }
        Some(values)
    }
}

/// The values of a measure that count. `min` and `max` are included.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Bounds {
    Exactly(u64),
    Between { min: Option<u64>, max: Option<u64>, multiple_of: Option<u64>, not_multiple_of: Option<u64> },
}

impl Bounds {
    fn contain(&self, value: u64) -> bool {
        match *self {
            Bounds::Exactly(wanted) => value == wanted,
            Bounds::Between { min, max, multiple_of, not_multiple_of } => {
                (min.unwrap_or(0)..=max.unwrap_or(u64::MAX)).contains(&value)
                    && value.is_multiple_of(multiple_of.unwrap_or(1))
                    && not_multiple_of.is_none_or(|unit| !value.is_multiple_of(unit))
            }
        }
    }
}
