//! The files of `cases/`, built into the binary.

const SUITES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/suites.rs"));

pub fn names() -> Vec<&'static str> {
    SUITES.iter().map(|(name, _)| *name).collect()
}

pub fn text(name: &str) -> Option<&'static str> {
    SUITES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_suite_holds_valid_cases_with_their_own_ids() {
        assert!(names().contains(&"smoke"));
        for (name, text) in SUITES {
            let cases = crate::case::read::parse(text).unwrap_or_else(|error| panic!("{name}: {error:#}"));
            let ids: HashSet<_> = cases.iter().map(|case| &case.id).filter(|id| !id.is_empty()).collect();
            assert_eq!(ids.len(), cases.len(), "{name}");
        }
    }
}
