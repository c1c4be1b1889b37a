//! A device that asks the real heuristics and builds real plans, but only counts memory and never
//! executes. In a few milliseconds it predicts the engine and where memory will run out.
//!
//! It starts from what is really free, so kernels that this worker has loaded are counted. A
//! prediction is therefore best just after a real run nearby.

use convprobe_check::reals::{Reals, Sampled};
use convprobe_check::{Data, Differences};
use convprobe_device::{
    Buffers, Content, CountedMemory, Device, Engine, Failure, HandleKind, Memory, Span, Timing,
};
use convprobe_model::attempt::Outcome;
use convprobe_model::case::Conv;
use convprobe_model::case::axis::Limits;
use convprobe_model::engine::{Heuristic, Offer, Tag};

/// The unit in which guarded memory is counted.
const GUARDED_PAGE: u64 = 4096;

/// Stands in for a device during one job.
pub struct DryRun<'a> {
    real: &'a mut dyn Device,
    ledger: CountedMemory,
    /// Set when the job fills the card. That happens after this worker's own handles were made, so they
    /// count again, as they would in a fresh process.
    counts_existing_handles: bool,
    /// The handles whose memory is in the ledger.
    counted_handles: Vec<HandleKind>,
    /// Plans that would take a second to build. They are taken to need no workspace.
    needs_compiling: Vec<Tag>,
}

impl<'a> DryRun<'a> {
    /// Starts with `extra_bytes` more, or fewer, than are really free.
    pub fn new(real: &'a mut dyn Device, extra_bytes: i64, limits: Limits) -> DryRun<'a> {
        // Should this fail, so will the heuristics.
        let _ = real.use_handle(HandleKind::Forward);
        let free = real.free_bytes().saturating_add_signed(extra_bytes);

        DryRun {
            real,
            ledger: CountedMemory::new(free),
            counts_existing_handles: limits.free.is_some(),
            counted_handles: Vec::new(),
            needs_compiling: Vec::new(),
        }
    }

    fn note_which_compile(&mut self, offers: &[Offer]) {
        let compiled = offers.iter().filter(|offer| offer.compiles);
        self.needs_compiling = compiled.map(|offer| offer.tag.clone()).collect();
    }
}

impl Memory for DryRun<'_> {
    fn free_bytes(&mut self) -> u64 {
        self.ledger.free_bytes()
    }

    fn allocate(&mut self, bytes: u64) -> Result<Span, Failure> {
        self.ledger.allocate(bytes)
    }

    fn release(&mut self, span: Span) {
        self.ledger.release(span);
    }
}

impl Device for DryRun<'_> {
    fn allocate_guarded(&mut self, bytes: u64) -> Result<Span, Failure> {
        self.ledger.allocate(bytes.next_multiple_of(GUARDED_PAGE))
    }

    fn is_dry_run(&self) -> bool {
        true
    }

    fn use_handle(&mut self, kind: HandleKind) -> Result<(), Failure> {
        if self.counted_handles.contains(&kind) {
            return Ok(());
        }

        // cuDNN reports a lack of room for a handle as an error of its own.
        let cost = self.real.handle_cost(kind, self.counts_existing_handles);
        self.ledger.allocate(cost).map_err(|failure| Failure { outcome: Outcome::Error, ..failure })?;
        self.counted_handles.push(kind);
        Ok(())
    }

    fn handle_cost(&self, kind: HandleKind, in_a_fresh_process: bool) -> u64 {
        self.real.handle_cost(kind, in_a_fresh_process)
    }

    fn offers(&mut self, conv: &Conv, heuristic: Heuristic) -> Result<Vec<Offer>, Failure> {
        let offers = self.real.offers(conv, heuristic)?;
        self.note_which_compile(&offers);
        Ok(offers)
    }

    fn first_offers(
        &mut self,
        conv: &Conv,
        heuristic: Heuristic,
        count: usize,
    ) -> Result<Vec<Offer>, Failure> {
        let offers = self.real.first_offers(conv, heuristic, count)?;
        self.note_which_compile(&offers);
        Ok(offers)
    }

    fn engines(&mut self, conv: &Conv) -> Result<Vec<Engine>, Failure> {
        self.real.engines(conv)
    }

    fn find(&mut self, conv: &Conv, math: i64, _buffers: &Buffers) -> Result<Vec<Offer>, Failure> {
        self.offers(conv, Heuristic::Legacy { math })
    }

    fn build(&mut self, conv: &Conv, tag: &Tag) -> Result<u64, Failure> {
        if self.needs_compiling.contains(tag) { Ok(0) } else { self.real.build(conv, tag) }
    }

    fn forget(&mut self, conv: &Conv, tag: Option<&Tag>) {
        self.real.forget(conv, tag);
    }

    fn execute(&mut self, _conv: &Conv, _tag: &Tag, _buffers: &Buffers) -> Result<Timing, Failure> {
        Ok(Timing::default())
    }

    fn fill(&mut self, _span: Span, _content: Content) -> Result<(), Failure> {
        Ok(())
    }

    fn count_changed(&mut self, _spans: &[(Span, Content)]) -> Result<Vec<u64>, Failure> {
        Err(nothing_to_check())
    }

    fn compare(&mut self, _conv: &Conv, _data: &Data, _result: Span) -> Result<Differences, Failure> {
        Err(nothing_to_check())
    }

    fn sample(&mut self, _conv: &Conv, _reals: &[Reals; 2], _result: Span) -> Result<Vec<Sampled>, Failure> {
        Err(nothing_to_check())
    }

    fn queue_digest(&mut self, _span: Span) -> Result<(), Failure> {
        Err(nothing_to_check())
    }

    fn take_digests(&mut self) -> Result<Vec<u64>, Failure> {
        Err(nothing_to_check())
    }

    fn read(&mut self, _span: Span) -> Result<Vec<u8>, Failure> {
        Err(nothing_to_check())
    }

    fn drop_reference(&mut self) {}
}

fn nothing_to_check() -> Failure {
    Failure::new(Outcome::Skipped, "a dry run has no values to check")
}
