//! The known defects of `known.toml`, and whether a case resembles one.

mod conditions;
mod measure;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::case::{Case, Pass};
use crate::torch::dispatch::as_dispatched;
use conditions::Conditions;

static DEFECTS: LazyLock<Vec<Defect>> = LazyLock::new(|| {
    let file: DefectFile = toml::from_str(include_str!("../known.toml")).expect("the tests read known.toml");
    file.defect
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DefectFile {
    defect: Vec<Defect>,
}

/// A fault of cuDNN's that has been reported or measured. `known.toml` says how to add one.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defect {
    /// A name that findings and reports refer to.
    pub id: String,
    /// What goes wrong, for people.
    pub symptom: String,
    /// cuDNN's operations, which a transposed layer's passes are mapped to.
    #[serde(rename(serialize = "operations"))]
    passes: Vec<Pass>,
    /// Tags, where known. They hold only for the affected versions.
    #[serde(default)]
    pub engines: Vec<String>,
    /// The kinds of finding that are this defect.
    #[serde(default, skip_serializing)]
    kinds: Vec<String>,
    /// The versions and GPUs that have it, as text.
    pub affected: String,
    /// The release that fixed it, if one is known.
    pub fixed: Option<String>,
    /// URLs, or `SUITE:ID` for a built-in case on which it was measured.
    pub sources: Vec<String>,
    /// What helps on an affected version.
    pub workaround: Option<String>,
    /// What is only supposed about it.
    pub unconfirmed: Option<String>,
    /// `SUITE:ID` or a case as JSON. `None` when no shape is known to set it off.
    example: Option<String>,
    #[serde(default, skip_serializing)]
    when: Conditions,
}

/// A case meets all the conditions of a defect. That does not prove that it fails.
#[derive(Serialize)]
pub struct Resemblance {
    /// The defect that it resembles.
    #[serde(flatten)]
    pub defect: &'static Defect,
    /// The layer's passes that could meet it.
    pub passes: Vec<Pass>,
    /// The case's own value for each condition, such as `batch 65537`.
    pub alike_in: Vec<String>,
}

impl Defect {
    fn resemblance(&'static self, case: &Case) -> Option<Resemblance> {
        let is_affected = |pass: &Pass| {
            self.passes.contains(&case.operation(*pass)) && case.epilogue(*pass).is_fused() == self.when.fused
        };
        let passes: Vec<Pass> = case.passes.iter().copied().filter(is_affected).collect();
        if passes.is_empty() {
            return None;
        }

        // Other frameworks give cuDNN the layer as it is written.
        let alike_in = self.when.met_by(&as_dispatched(case)).or_else(|| self.when.met_by(case))?;
        Some(Resemblance { defect: self, passes, alike_in })
    }

    fn lists_kind(&self, kind: &str) -> bool {
        self.kinds.iter().any(|listed| listed == kind)
    }
}

/// The defects that a case resembles, of those that some shape is known to set off.
pub fn resemblances(case: &Case) -> Vec<Resemblance> {
    DEFECTS
        .iter()
        .filter(|defect| defect.example.is_some())
        .filter_map(|defect| defect.resemblance(case))
        .collect()
}

/// A defect that lists this kind of finding, preferably one that the case resembles; or else one of
/// the same engine that it resembles.
pub fn of_finding(kind: &str, engine: Option<&str>, case: &Case) -> Option<&'static Defect> {
    let resembled: Vec<&Defect> = resemblances(case).iter().map(|resemblance| resemblance.defect).collect();

    let mut resembled_first = resembled.iter().copied().chain(DEFECTS.iter());
    if let Some(defect) = resembled_first.find(|defect| defect.lists_kind(kind)) {
        return Some(defect);
    }

    // A fused graph's engines have the numbers of others.
    let engine = engine.filter(|_| !case.runs_fused())?;
    resembled
        .into_iter()
        .find(|defect| defect.kinds.is_empty() && defect.engines.iter().any(|listed| listed == engine))
}

/// The defects that no shape is known to set off, and that some of the cases could meet.
pub fn without_example(cases: &[Case]) -> Vec<&'static Defect> {
    DEFECTS
        .iter()
        .filter(|defect| defect.example.is_none())
        .filter(|defect| cases.iter().any(|case| defect.resemblance(case).is_some()))
        .collect()
}
