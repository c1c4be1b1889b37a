//! The GPU. All of the crate's unsafe code is in this module.

mod ahead;
mod checker;
mod cudnn;
mod driver;
mod graph;
pub mod inspect;
pub mod nvml;
mod symbols;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;

pub use driver::Card;

use super::{Buffers, Content, Device, Failure, Heuristic, Memory, Offer, Side, Span, Tag, Timing};
use crate::case::Conv;
use crate::check::{Data, Differences};
use crate::journal::Outcome;
use ahead::Builders;
use checker::Checker;
use cudnn::{Cudnn, Handle};
use driver::{Context, Driver};
use graph::{Graph, Plan};

/// The driver and cuDNN, loaded. This takes no device memory yet.
#[derive(Clone)]
pub struct Libraries {
    driver: &'static Driver,
    cudnn: &'static Cudnn,
    pub card: Card,
}

impl Libraries {
    /// `device` is an index or the start of a UUID.
    pub fn load(device: &str, cudnn: &Path) -> Result<Libraries> {
        let (driver, cudnn) = std::thread::scope(|scope| {
            let cudnn = scope.spawn(|| Cudnn::load(cudnn));
            (Driver::load(), cudnn.join().expect("loading cuDNN does not panic"))
        });
        let driver = driver?;
        Ok(Libraries { card: driver.find_card(device)?, driver, cudnn: cudnn? })
    }

    pub fn cudnn_version(&self) -> u64 {
        self.cudnn.version()
    }

    /// Creates the context, which takes some hundreds of MiB.
    pub fn open(&self) -> Result<Gpu, Failure> {
        let context = Context::create(self.driver, &self.card)?;
        Ok(Gpu {
            checker: Checker::load(context)?,
            stopwatch: [context.create_event()?, context.create_event()?],
            builders: Builders::new(context, self.cudnn),
            context,
            cudnn: self.cudnn,
            handles: [None, None],
            current: Side::Forward,
            handle_cost: 0,
            guarded: HashMap::new(),
            graphs: HashMap::new(),
            plans: HashMap::new(),
        })
    }
}

/// Lives as long as its process, so nothing here is destroyed in a context that may be lost.
pub struct Gpu {
    context: Context,
    cudnn: &'static Cudnn,
    handles: [Option<Handle>; 2],
    current: Side,
    handle_cost: u64,
    checker: Checker,
    stopwatch: [driver::Event; 2],
    builders: Builders,
    guarded: HashMap<u64, driver::Mapping>,
    graphs: HashMap<Conv, Graph>,
    plans: HashMap<(Conv, Tag), Plan>,
}

impl Gpu {
    fn handle(&self) -> Result<Handle, Failure> {
        self.handles[self.current as usize]
            .ok_or_else(|| Failure::new(Outcome::Error, "there is no cuDNN handle"))
    }

    fn graph(&mut self, conv: &Conv) -> Result<&mut Graph, Failure> {
        let handle = self.handle()?;
        Ok(match self.graphs.entry(conv.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Graph::new(self.cudnn, handle, conv)?),
        })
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
        match self.guarded.remove(&span.address) {
            Some(mapping) => self.context.unmap(mapping),
            None => self.context.free(span),
        }
    }
}

impl Device for Gpu {
    fn allocate_guarded(&mut self, bytes: u64) -> Result<Span, Failure> {
        let mapping = self.context.map_guarded(bytes)?;
        let span = mapping.span;
        self.guarded.insert(span.address, mapping);
        Ok(span)
    }

    fn use_handle(&mut self, side: Side) -> Result<(), Failure> {
        if self.handles[side as usize].is_none() {
            let free = self.free_bytes();
            let handle = self.cudnn.create_handle().map_err(|failure| Failure {
                message: format!("cudnnCreate failed with {} free", crate::text::bytes(free)),
                ..failure
            })?;
            self.handles[side as usize] = Some(handle);
            self.handle_cost = free.saturating_sub(self.free_bytes());
        }
        self.current = side;
        Ok(())
    }

    fn handle_cost(&self, side: Side, in_a_fresh_process: bool) -> u64 {
        if in_a_fresh_process || self.handles[side as usize].is_none() { self.handle_cost } else { 0 }
    }

    fn offers(&mut self, conv: &Conv, heuristic: Heuristic) -> Result<Vec<Offer>, Failure> {
        self.graph(conv)?.offers(heuristic)
    }

    fn build_ahead(&mut self, conv: &Conv, tag: &Tag) {
        self.builders.start(conv, tag);
    }

    fn build(&mut self, conv: &Conv, tag: &Tag) -> Result<u64, Failure> {
        if let Some(plan) = self.plans.get(&(conv.clone(), tag.clone())) {
            return Ok(plan.workspace);
        }
        let plan = match self.builders.finish(conv, tag) {
            Some(plan) => plan?,
            None => {
                let handle = self.handle()?;
                self.graph(conv)?.build(handle, tag)?
            }
        };
        let workspace = plan.workspace;
        self.plans.insert((conv.clone(), tag.clone()), plan);
        Ok(workspace)
    }

    fn forget(&mut self, conv: &Conv, tag: Option<&Tag>) {
        self.plans.retain(|(of, named), _| of != conv || tag.is_some_and(|tag| tag != named));
        if tag.is_none() {
            self.graphs.remove(conv);
            self.builders.abandon(conv);
        }
    }

    fn execute(&mut self, conv: &Conv, tag: &Tag, buffers: &Buffers) -> Result<Timing, Failure> {
        let plan = self.plans.get(&(conv.clone(), tag.clone()));
        let plan = plan.ok_or_else(|| Failure::new(Outcome::Error, "the plan was not built"))?;
        let (handle, pack) = (self.handle()?, plan.bind(buffers)?);
        let [start, stop] = self.stopwatch;
        self.context.record(start)?;
        let launching = Instant::now();
        let launched = plan.execute(handle, &pack);
        let launch_ms = launching.elapsed().as_secs_f64() * 1e3;
        // Even a refused execution can leave kernels running, and their fault outranks its status.
        self.context.record(stop).and_then(|()| self.context.synchronize()).map_err(
            |fault| match &launched {
                Err(Failure { status: Some(status), .. }) => {
                    Failure { message: format!("{}; cuDNN answered {status}", fault.message), ..fault }
                }
                _ => fault,
            },
        )?;
        launched?;
        let ms = self.context.elapsed_ms(start, stop)?;
        Ok(Timing { ms, cold: launch_ms > 0.1 * ms })
    }

    fn fill(&mut self, span: Span, content: Content) -> Result<(), Failure> {
        self.checker.fill(span, content)
    }

    fn count_changed(&mut self, spans: &[(Span, Content)]) -> Result<Vec<u64>, Failure> {
        self.checker.count_changed(spans)
    }

    fn compare(&mut self, conv: &Conv, data: &Data, result: Span) -> Result<Differences, Failure> {
        self.checker.compare(conv, data, result)
    }

    fn drop_reference(&mut self) {
        self.checker.release();
    }
}

#[cfg(test)]
mod tests;
