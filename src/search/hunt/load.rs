//! How costly a case is to try, and how costly a draw may be.

use convprobe_model::case::{Case, Conv, Operand, Pass};
use fastrand::Rng;

use super::random::pick;

/// This many draws at the start of a hunt are all small and plain.
pub const SMALL_DRAWS: u64 = 300;

/// How costly a case is to try, or may be.
#[derive(Clone, Copy, PartialEq)]
pub struct CaseLoad {
    /// The values in the largest tensor.
    pub values: u64,
    /// The products that the most naive engine or the reference visits.
    pub products: u128,
    /// Many engines launch their kernels once for each group.
    pub groups: u64,
}

impl CaseLoad {
    /// Room for one number near 2^16. Most defects show on cases this small, where every engine is quick.
    pub const SMALL: CaseLoad = CaseLoad { values: 1 << 18, products: 1 << 23, groups: 72 };
    const MEDIUM: CaseLoad = CaseLoad { values: 1 << 20, products: 1 << 26, groups: 1100 };
    /// Only a giant is drawn larger.
    pub const ORDINARY: CaseLoad = CaseLoad { values: 1 << 23, products: 1 << 28, groups: u64::MAX };

    pub fn of(case: &Case) -> CaseLoad {
        let conv = Conv::new(case, Pass::Fwd);
        let [x, w, y] = Operand::ALL.map(|operand| conv.elements(operand));

        let forward_products = u128::from(y) * u128::from(w / conv.w[0]);
        let backward_products = u128::from(x) * u128::from(w / conv.x[1]);
        let products = forward_products.max(backward_products);
        CaseLoad { values: x.max(w).max(y), products, groups: case.groups }
    }

    /// A hunt starts small, and stays small in most of its draws.
    pub fn limit_of_draw(rng: &mut Rng, index: u64) -> CaseLoad {
        if index < SMALL_DRAWS {
            return CaseLoad::SMALL;
        }
        let limits = [[CaseLoad::SMALL; 7].as_slice(), &[CaseLoad::MEDIUM; 2], &[CaseLoad::ORDINARY]];
        pick(rng, &limits.concat())
    }

    pub fn exceeds(self, limit: CaseLoad) -> bool {
        self.values > limit.values || self.products > limit.products || self.groups > limit.groups
    }

    /// The least limit that allows both.
    pub fn or(self, other: CaseLoad) -> CaseLoad {
        CaseLoad {
            values: self.values.max(other.values),
            products: self.products.max(other.products),
            groups: self.groups.max(other.groups),
        }
    }
}

pub fn is_small(case: &Case) -> bool {
    !CaseLoad::of(case).exceeds(CaseLoad::SMALL)
}
