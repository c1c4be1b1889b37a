//! Small random changes to a case.

use convprobe_model::case::param::Param;
use convprobe_model::case::{Case, Layout};
use fastrand::Rng;

use super::load::CaseLoad;
use super::random::{self, extreme_value, ordinary_value, pick};
use super::repair::repaired;

/// A realistic change may make a case this many times as costly, as doubling two sizes does.
const REALISTIC_GROWTH: u64 = 4;

/// Which changes may be made.
#[derive(Clone, Copy, PartialEq)]
pub enum MutationRange {
    /// Those that a model's owner might make.
    Realistic,
    /// Any, within this load or that of the parent.
    Any(CaseLoad),
}

#[derive(Clone, Copy)]
enum Mutation {
    Dtype,
    Layout,
    Alignment,
    Number(NumberChange),
}

#[derive(Clone, Copy)]
enum NumberChange {
    Increment,
    Decrement,
    Double,
    Halve,
    RoundUp,
    Extreme,
    Ordinary,
}

/// One that is listed twice is twice as likely. The realistic ones come first.
const MUTATIONS: [Mutation; 20] = [
    Mutation::Dtype,
    Mutation::Layout,
    Mutation::Number(NumberChange::Increment),
    Mutation::Number(NumberChange::Increment),
    Mutation::Number(NumberChange::Decrement),
    Mutation::Number(NumberChange::Double),
    Mutation::Number(NumberChange::Double),
    Mutation::Number(NumberChange::Halve),
    Mutation::Number(NumberChange::RoundUp),
    Mutation::Alignment,
    Mutation::Dtype,
    Mutation::Number(NumberChange::Extreme),
    Mutation::Number(NumberChange::Extreme),
    Mutation::Number(NumberChange::Extreme),
    Mutation::Number(NumberChange::Extreme),
    Mutation::Number(NumberChange::Extreme),
    Mutation::Number(NumberChange::Extreme),
    Mutation::Number(NumberChange::Ordinary),
    Mutation::Number(NumberChange::Ordinary),
    Mutation::Number(NumberChange::Ordinary),
];
const REALISTIC_MUTATIONS: usize = 9;

impl MutationRange {
    fn mutations(self) -> &'static [Mutation] {
        match self {
            MutationRange::Realistic => &MUTATIONS[..REALISTIC_MUTATIONS],
            MutationRange::Any(_) => &MUTATIONS,
        }
    }

    fn may_change(self, param: Param) -> bool {
        self != MutationRange::Realistic || !matches!(param, Param::UnevenPadding(_))
    }

    fn load_limit(self, parent: &Case) -> CaseLoad {
        let load = CaseLoad::of(parent);
        match self {
            MutationRange::Any(limit) => limit.or(load),
            MutationRange::Realistic => CaseLoad::ORDINARY.or(CaseLoad {
                values: load.values * REALISTIC_GROWTH,
                products: load.products * u128::from(REALISTIC_GROWTH),
                ..load
            }),
        }
    }
}

/// A valid case that differs from `parent` by one to three changes, and is about as large.
pub fn mutated(rng: &mut Rng, parent: &Case, range: MutationRange) -> Case {
    let parent = parent.content();
    loop {
        if let Some(case) = try_mutations(rng, &parent, range)
            && case != parent
        {
            return case;
        }
    }
}

fn try_mutations(rng: &mut Rng, parent: &Case, range: MutationRange) -> Option<Case> {
    let mut case = parent.clone();
    let mut changed = Vec::new();

    let count = pick(rng, &[1, 1, 2, 3]);
    for _ in 0..count {
        let param = pick(rng, &Param::all(&case));
        match pick(rng, range.mutations()) {
            Mutation::Dtype => case.dtype = random::dtype(rng),
            Mutation::Layout => case.layout = pick(rng, Layout::ALL),
            Mutation::Alignment => case.alignment = random::alignment(rng),
            Mutation::Number(change) if range.may_change(param) => {
                case = param.with(&case, changed_value(rng, change, param, param.get(&case)));
                changed.push(param);
            }
            Mutation::Number(_) => {}
        }
    }

    repaired(rng, case, &changed, range.load_limit(parent))
}

fn changed_value(rng: &mut Rng, change: NumberChange, param: Param, value: u64) -> u64 {
    match change {
        NumberChange::Increment => value + 1,
        NumberChange::Decrement => value.saturating_sub(1),
        NumberChange::Double => value * 2,
        NumberChange::Halve => value / 2,
        // The next multiple of 8, unless that is far above a small value.
        NumberChange::RoundUp => (value + 1).next_multiple_of(8).min(2 * value + 1),
        NumberChange::Extreme => extreme_value(rng, param),
        NumberChange::Ordinary => ordinary_value(rng, param),
    }
}
