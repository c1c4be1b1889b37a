//! The `Device` trait, and the types that only its methods use.

use convprobe_check::reals::{Reals, Sampled};
use convprobe_check::{Data, Differences};
use convprobe_model::case::Conv;
use convprobe_model::engine::{Heuristic, Offer, Tag};

use crate::buffers::{Buffers, Content};
use crate::failure::Failure;
use crate::memory::{Memory, Span};

/// Launching normally takes less than this share of an execution's time.
const COLD_LAUNCH_SHARE: f64 = 0.1;

/// One of the two cuDNN handles. PyTorch runs backward on a thread of its own, with a handle of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleKind {
    /// The main thread's.
    Forward,
    /// The autograd thread's.
    Backward,
}

/// An engine that accepts an operation, whether or not the heuristics offer it.
#[derive(Clone, Debug)]
pub struct Engine {
    /// Its default configuration.
    pub offer: Offer,
    /// What can be varied from that default.
    pub knobs: Vec<Knob>,
}

/// The values that a knob takes, both ends included.
#[derive(Clone, Copy, Debug)]
pub struct Knob {
    /// cuDNN's number for the knob: the 2 of `k2=8` in a tag.
    pub kind: u32,
    /// Its first value.
    pub least: i64,
    /// The bound that its values do not pass.
    pub most: i64,
    /// The distance between its values.
    pub step: i64,
}

/// How long one execution took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// How long the device worked, in milliseconds.
    pub ms: f64,
    /// How long the call took to return.
    pub launch_ms: f64,
}

impl Timing {
    /// Launching took a real share of the time, as when kernels load on first use.
    pub fn is_cold(self) -> bool {
        self.launch_ms > COLD_LAUNCH_SHARE * self.ms
    }
}

/// Builds and runs convolution plans, and checks their results in its own memory.
pub trait Device: Memory {
    /// Memory whose next byte is unmapped. The span returned may be larger than asked for.
    fn allocate_guarded(&mut self, bytes: u64) -> Result<Span, Failure>;

    /// Whether `allocate_guarded` can keep that promise.
    fn has_guard_pages(&self) -> bool {
        true
    }

    /// Whether it only counts memory, and never executes.
    fn is_dry_run(&self) -> bool {
        false
    }

    /// Makes this handle the current one, creating it on first use.
    fn use_handle(&mut self, kind: HandleKind) -> Result<(), Failure>;

    /// Destroys the current handle, once its plans are forgotten, and makes another.
    fn renew_handle(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// The device memory that creating this handle would still take.
    fn handle_cost(&self, kind: HandleKind, in_a_fresh_process: bool) -> u64;

    /// What one heuristic suggests for an operation, the best first.
    fn offers(&mut self, conv: &Conv, heuristic: Heuristic) -> Result<Vec<Offer>, Failure>;

    /// The first few of those, which take less time to get.
    fn first_offers(
        &mut self,
        conv: &Conv,
        heuristic: Heuristic,
        count: usize,
    ) -> Result<Vec<Offer>, Failure> {
        let mut offers = self.offers(conv, heuristic)?;
        offers.truncate(count);
        Ok(offers)
    }

    /// Every engine that accepts the operation, whether or not a heuristic suggests it.
    fn engines(&mut self, conv: &Conv) -> Result<Vec<Engine>, Failure>;

    /// The legacy API's own search: it runs every algorithm, and returns those that work, fastest first.
    fn find(&mut self, conv: &Conv, math: i64, buffers: &Buffers) -> Result<Vec<Offer>, Failure>;

    /// Starts building a plan on another thread, for a later `build`.
    fn build_ahead(&mut self, _conv: &Conv, _tag: &Tag) {}

    /// Starts asking the heuristics, and building the plans that need no compiling, on another thread.
    fn prefetch(&mut self, _conv: &Conv) {}

    /// Builds and keeps a plan, and returns the size of its workspace.
    fn build(&mut self, conv: &Conv, tag: &Tag) -> Result<u64, Failure>;

    /// Drops one plan, or with no tag all that is kept for the operation.
    fn forget(&mut self, _conv: &Conv, _tag: Option<&Tag>) {}

    /// Drops what was prepared for operations that are no longer expected.
    fn forget_all_but(&mut self, _convs: &[Conv]) {}

    /// Runs a plan that was built, and waits for it.
    fn execute(&mut self, conv: &Conv, tag: &Tag, buffers: &Buffers) -> Result<Timing, Failure>;

    /// Starts a plan that was built. `take_digests` waits for it.
    fn launch(&mut self, conv: &Conv, tag: &Tag, buffers: &Buffers) -> Result<(), Failure> {
        self.execute(conv, tag, buffers).map(drop)
    }

    /// The milliseconds of each of some more runs of a plan that has just run.
    fn time(
        &mut self,
        conv: &Conv,
        tag: &Tag,
        buffers: &Buffers,
        _warm_up: Timing,
        count: usize,
    ) -> Result<Vec<f64>, Failure> {
        (0..count).map(|_| Ok(self.execute(conv, tag, buffers)?.ms)).collect()
    }

    /// Writes the content over the whole span.
    fn fill(&mut self, span: Span, content: Content) -> Result<(), Failure>;

    /// For each span, how many values or poisoned bytes are no longer what they were.
    fn count_changed(&mut self, spans: &[(Span, Content)]) -> Result<Vec<u64>, Failure>;

    /// Compares every element of the result with the reference. Memory that this needs is kept
    /// for the next engine until `drop_reference`.
    fn compare(&mut self, conv: &Conv, data: &Data, result: Span) -> Result<Differences, Failure>;

    /// Some values of a result on real-valued data, each beside its float64 reference.
    fn sample(&mut self, conv: &Conv, reals: &[Reals; 2], result: Span) -> Result<Vec<Sampled>, Failure>;

    /// Starts hashing a span's bits, after whatever was launched before.
    fn queue_digest(&mut self, span: Span) -> Result<(), Failure>;

    /// Waits for all that was started, and gives the queued digests in order.
    fn take_digests(&mut self) -> Result<Vec<u64>, Failure>;

    /// Hashes a span's bits, and waits for the hash. No other digest may be queued.
    fn digest(&mut self, span: Span) -> Result<u64, Failure> {
        self.queue_digest(span)?;
        Ok(self.take_digests()?[0])
    }

    /// Copies a span to the host.
    fn read(&mut self, span: Span) -> Result<Vec<u8>, Failure>;

    /// Frees the memory that `compare` keeps.
    fn drop_reference(&mut self);
}
