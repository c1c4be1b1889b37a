//! A GPU as a `Device`: keeps its handles, graphs and plans, and routes each call to cuDNN or to our kernels.

mod mappings;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use convprobe_check::reals::{Reals, Sampled};
use convprobe_check::{Data, Differences, POISON};
use convprobe_device::{Buffers, Content, Device, Engine, Failure, HandleKind, Memory, Span, Timing};
use convprobe_model::attempt::Outcome;
use convprobe_model::case::Conv;
use convprobe_model::engine::{Api, Heuristic, Offer, Tag};
use convprobe_model::text::units;

use crate::background::{self, CompilePool, PrefetchPool};
use crate::checker::Checker;
use crate::cudnn::{ConvGraph, Cudnn, ExecutionPlan, Handle, LegacyConv};
use crate::driver::CudaContext;
use crate::kernels::PTX;
use crate::sampler::Sampler;
use crate::timer::{GpuTimer, LaunchFn};
use mappings::Mappings;

/// An open card. It lives as long as its process, so nothing here is destroyed in a context that may be lost.
pub struct Gpu {
    context: CudaContext,
    cudnn: &'static Cudnn,
    /// Indexed by `HandleKind`.
    handles: [Option<Handle>; 2],
    current_handle: HandleKind,
    /// The device memory that the newest handle took.
    handle_bytes: u64,
    checker: Checker,
    sampler: Sampler,
    timer: GpuTimer,
    compiling: CompilePool,
    prefetching: PrefetchPool,
    mappings: Mappings,
    graphs: HashMap<Conv, ConvGraph>,
    plans: HashMap<(Conv, Tag), ExecutionPlan>,
    legacy_convs: HashMap<Conv, LegacyConv>,
}

impl Gpu {
    pub(crate) fn new(context: CudaContext, cudnn: &'static Cudnn) -> Result<Gpu, Failure> {
        let module = context.load_module(PTX)?;
        Ok(Gpu {
            context,
            cudnn,
            handles: [None, None],
            current_handle: HandleKind::Forward,
            handle_bytes: 0,
            checker: Checker::load(context, module)?,
            sampler: Sampler::load(context, module)?,
            timer: GpuTimer::load(context, module)?,
            compiling: background::compile_pool(context, cudnn),
            prefetching: background::prefetch_pool(context, cudnn),
            mappings: Mappings::new(context),
            graphs: HashMap::new(),
            plans: HashMap::new(),
            legacy_convs: HashMap::new(),
        })
    }

    /// Sets whether small guarded buffers stay mapped, once released, for the next ones.
    ///
    /// Mapping a buffer takes longer than a small trial. Kept ones would move a memory edge.
    pub fn keep_mappings(&mut self, keep: bool) {
        self.mappings.keep_idle(keep);
    }

    fn handle(&self) -> Result<Handle, Failure> {
        self.handles[self.current_handle as usize]
            .ok_or_else(|| Failure::new(Outcome::Error, "there is no cuDNN handle"))
    }

    fn create_handle(&mut self, kind: HandleKind) -> Result<(), Failure> {
        let free_before = self.free_bytes();
        let handle = self.cudnn.create_handle().map_err(|failure| Failure {
            message: format!("cudnnCreate failed with {} free", units::bytes(free_before)),
            ..failure
        })?;

        self.handles[kind as usize] = Some(handle);
        self.handle_bytes = free_before.saturating_sub(self.free_bytes());
        Ok(())
    }

    /// The graph that is kept, or else the one that was prefetched, or else a new one.
    fn graph(&mut self, conv: &Conv) -> Result<&mut ConvGraph, Failure> {
        let handle = self.handle()?;
        let vacant = match self.graphs.entry(conv.clone()) {
            Entry::Occupied(kept) => return Ok(kept.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };

        if let Some(Ok(prefetched)) = self.prefetching.finish(conv) {
            for (tag, plan) in prefetched.plans {
                self.plans.insert((conv.clone(), tag), plan);
            }
            return Ok(vacant.insert(prefetched.graph));
        }

        let graph = ConvGraph::new(self.cudnn, Some(handle), conv)?;
        Ok(vacant.insert(graph))
    }

    fn legacy_conv(&mut self, conv: &Conv) -> Result<&mut LegacyConv, Failure> {
        match self.legacy_convs.entry(conv.clone()) {
            Entry::Occupied(kept) => Ok(kept.into_mut()),
            Entry::Vacant(vacant) => Ok(vacant.insert(LegacyConv::new(self.cudnn, conv)?)),
        }
    }

    /// Hands `run` the call that starts a plan or an algorithm on these buffers.
    fn with_launch<T>(
        &mut self,
        conv: &Conv,
        tag: &Tag,
        buffers: &Buffers,
        run: impl FnOnce(&mut GpuTimer, LaunchFn) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let handle = self.handle()?;
        let not_built = || Failure::new(Outcome::Error, "the plan was not built");

        if tag.api == Api::Legacy {
            let legacy_conv = self.legacy_convs.get(conv).ok_or_else(not_built)?;
            return run(&mut self.timer, &|| legacy_conv.execute(handle, tag, buffers));
        }

        let plan = self.plans.get(&(conv.clone(), tag.clone())).ok_or_else(not_built)?;
        let pack = plan.variant_pack(conv, buffers)?;
        run(&mut self.timer, &|| plan.execute(handle, &pack))
    }
}

impl Memory for Gpu {
    fn free_bytes(&mut self) -> u64 {
        self.context.free_bytes()
    }

    fn allocate(&mut self, bytes: u64) -> Result<Span, Failure> {
        self.context.allocate(bytes)
    }

    fn release(&mut self, span: Span) {
        if self.mappings.contains(span) {
            self.mappings.release(span);
        } else {
            self.context.free(span);
        }
    }
}

impl Device for Gpu {
    fn has_guard_pages(&self) -> bool {
        self.context.has_guard_pages
    }

    fn allocate_guarded(&mut self, bytes: u64) -> Result<Span, Failure> {
        self.mappings.allocate(bytes)
    }

    fn use_handle(&mut self, kind: HandleKind) -> Result<(), Failure> {
        if self.handles[kind as usize].is_none() {
            self.create_handle(kind)?;
        }
        self.current_handle = kind;
        Ok(())
    }

    fn renew_handle(&mut self) -> Result<(), Failure> {
        if let Some(handle) = self.handles[self.current_handle as usize].take() {
            self.graphs = HashMap::new();
            self.plans = HashMap::new();
            // SAFETY: it has just left `handles`, and nothing that was made with it is left.
            unsafe { self.cudnn.destroy_handle(handle)? };
        }
        self.use_handle(self.current_handle)
    }

    fn handle_cost(&self, kind: HandleKind, in_a_fresh_process: bool) -> u64 {
        let is_still_to_create = in_a_fresh_process || self.handles[kind as usize].is_none();
        if is_still_to_create { self.handle_bytes } else { 0 }
    }

    fn offers(&mut self, conv: &Conv, heuristic: Heuristic) -> Result<Vec<Offer>, Failure> {
        if let Heuristic::Legacy { math } = heuristic {
            let handle = self.handle()?;
            return self.legacy_conv(conv)?.rank_by_heuristics(handle, math);
        }
        self.graph(conv)?.offers(heuristic)
    }

    fn first_offers(
        &mut self,
        conv: &Conv,
        heuristic: Heuristic,
        count: usize,
    ) -> Result<Vec<Offer>, Failure> {
        self.graph(conv)?.first_offers(heuristic, count)
    }

    fn engines(&mut self, conv: &Conv) -> Result<Vec<Engine>, Failure> {
        self.graph(conv)?.engines()
    }

    fn find(&mut self, conv: &Conv, math: i64, buffers: &Buffers) -> Result<Vec<Offer>, Failure> {
        let handle = self.handle()?;
        let found = self.legacy_conv(conv)?.rank_by_timing(handle, math, buffers);
        self.timer.wait_for(found)
    }

    fn build_ahead(&mut self, conv: &Conv, tag: &Tag) {
        self.compiling.start((conv.clone(), tag.clone()));
    }

    fn prefetch(&mut self, conv: &Conv) {
        if !self.graphs.contains_key(conv) {
            self.prefetching.start(conv.clone());
        }
    }

    fn build(&mut self, conv: &Conv, tag: &Tag) -> Result<u64, Failure> {
        if tag.api == Api::Legacy {
            let handle = self.handle()?;
            return self.legacy_conv(conv)?.workspace_bytes(handle, tag);
        }

        let key = (conv.clone(), tag.clone());
        if let Some(plan) = self.plans.get(&key) {
            return Ok(plan.workspace_bytes);
        }

        let plan = match self.compiling.finish(&key) {
            Some(compiled) => compiled?,
            None => {
                let handle = self.handle()?;
                self.graph(conv)?.build(handle, tag)?
            }
        };
        let workspace_bytes = plan.workspace_bytes;
        self.plans.insert(key, plan);
        Ok(workspace_bytes)
    }

    fn forget(&mut self, conv: &Conv, tag: Option<&Tag>) {
        if let Some(tag) = tag {
            self.plans.retain(|(other_conv, other_tag), _| other_conv != conv || other_tag != tag);
            return;
        }

        self.plans.retain(|(other, _), _| other != conv);
        self.graphs.remove(conv);
        self.legacy_convs.remove(conv);
        self.compiling.retain(|(other, _)| other != conv);
    }

    fn forget_all_but(&mut self, convs: &[Conv]) {
        self.graphs.retain(|conv, _| convs.contains(conv));
        self.plans.retain(|(conv, _), _| convs.contains(conv));
        self.compiling.retain(|(conv, _)| convs.contains(conv));
        self.prefetching.retain(|conv| convs.contains(conv));
    }

    fn execute(&mut self, conv: &Conv, tag: &Tag, buffers: &Buffers) -> Result<Timing, Failure> {
        self.with_launch(conv, tag, buffers, |timer, launch| timer.time_once(launch))
    }

    fn launch(&mut self, conv: &Conv, tag: &Tag, buffers: &Buffers) -> Result<(), Failure> {
        self.with_launch(conv, tag, buffers, |_, launch| launch())
    }

    fn time(
        &mut self,
        conv: &Conv,
        tag: &Tag,
        buffers: &Buffers,
        warm_up: Timing,
        count: usize,
    ) -> Result<Vec<f64>, Failure> {
        self.with_launch(conv, tag, buffers, |timer, launch| {
            timer.time_repeatedly(launch, warm_up.launch_ms, count)
        })
    }

    fn fill(&mut self, span: Span, content: Content) -> Result<(), Failure> {
        if span.bytes == 0 {
            return Ok(());
        }
        match content {
            Content::Poison => self.context.set_bytes(span, POISON),
            Content::Byte(byte) => self.context.set_bytes(span, byte),
            Content::Values(dtype, pattern) => self.checker.fill(span, dtype, pattern),
            Content::Reals(dtype, reals) => self.sampler.fill(span, dtype, reals),
        }
    }

    fn count_changed(&mut self, spans: &[(Span, Content)]) -> Result<Vec<u64>, Failure> {
        self.checker.count_changed(spans)
    }

    fn compare(&mut self, conv: &Conv, data: &Data, result: Span) -> Result<Differences, Failure> {
        self.checker.compare(conv, data, result)
    }

    fn sample(&mut self, conv: &Conv, reals: &[Reals; 2], result: Span) -> Result<Vec<Sampled>, Failure> {
        self.sampler.sample(conv, reals, result)
    }

    fn queue_digest(&mut self, span: Span) -> Result<(), Failure> {
        self.sampler.queue_digest(span)
    }

    fn take_digests(&mut self) -> Result<Vec<u64>, Failure> {
        self.sampler.take_digests()
    }

    fn read(&mut self, span: Span) -> Result<Vec<u8>, Failure> {
        self.context.read(span)
    }

    fn drop_reference(&mut self) {
        self.sampler.release();
        self.checker.release();
    }
}
