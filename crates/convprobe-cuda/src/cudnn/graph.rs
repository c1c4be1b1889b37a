//! One convolution in the graph API: the engines that cuDNN has for it, and their plans.

use std::collections::HashMap;
use std::sync::Arc;

use convprobe_device::{Buffers, Engine, Failure, Knob};
use convprobe_model::attempt::Outcome;
use convprobe_model::case::Conv;
use convprobe_model::engine::{Heuristic, Offer, Tag};
use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;

use super::descriptor::BackendDescriptor;
use super::functions::Handle;
use super::library::Cudnn;
use super::operation;
use super::values::{BehaviorNote, DeviceAddress, HeuristicMode, KnobType, NumericalNote};

/// More than any engine has.
const MAX_KNOBS: usize = 48;

const TENSOR_CORE: NumericalNote = NumericalNote(0);
const DOWN_CONVERT_INPUTS: NumericalNote = NumericalNote(1);
const NONDETERMINISTIC: NumericalNote = NumericalNote(4);
const RUNTIME_COMPILATION: BehaviorNote = BehaviorNote(0);

/// A descriptor, followed by all that it was built from and that must outlive it.
/// The order of the fields is the order in which they are destroyed.
struct DescriptorTree {
    descriptor: BackendDescriptor,
    _own_parts: Vec<BackendDescriptor>,
    _shared_base: Option<Arc<DescriptorTree>>,
}

impl DescriptorTree {
    fn on_base(descriptor: BackendDescriptor, base: Arc<DescriptorTree>) -> DescriptorTree {
        DescriptorTree { descriptor, _own_parts: Vec::new(), _shared_base: Some(base) }
    }
}

/// An operation graph of one convolution, with all that cuDNN has answered about it so far.
pub struct ConvGraph {
    cudnn: &'static Cudnn,
    /// The engine configurations that the heuristics have offered.
    configs: HashMap<Tag, Arc<DescriptorTree>>,
    offers: HashMap<Heuristic, Vec<Offer>>,
    engines: Option<Vec<Engine>>,
    graph: Arc<DescriptorTree>,
}

impl ConvGraph {
    /// cuDNN 9 needs no handle for this, and so no GPU.
    pub fn new(cudnn: &'static Cudnn, handle: Option<Handle>, conv: &Conv) -> Result<ConvGraph, Failure> {
        let operations = operation::describe(cudnn, conv)?;

        let descriptor = BackendDescriptor::new(cudnn, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?;
        descriptor.set_children(CUDNN_ATTR_OPERATIONGRAPH_OPS, &operations.in_order)?;
        if let Some(handle) = handle {
            descriptor.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &[handle])?;
        }
        descriptor.finalize("the graph")?;

        let parts = operations.in_order.into_iter().chain(operations.parts).collect();
        let graph = Arc::new(DescriptorTree { descriptor, _own_parts: parts, _shared_base: None });
        Ok(ConvGraph { cudnn, configs: HashMap::new(), offers: HashMap::new(), engines: None, graph })
    }

    /// What one heuristic offers, best first. cuDNN is asked only once.
    pub fn offers(&mut self, heuristic: Heuristic) -> Result<Vec<Offer>, Failure> {
        if let Some(offers) = self.offers.get(&heuristic) {
            return Ok(offers.clone());
        }

        let offers = self.first_offers(heuristic, usize::MAX)?;
        self.offers.insert(heuristic, offers.clone());
        Ok(offers)
    }

    /// cuDNN works out each configuration only when it is asked for it.
    pub fn first_offers(&mut self, heuristic: Heuristic, most: usize) -> Result<Vec<Offer>, Failure> {
        match self.ask_heuristic(heuristic, most) {
            Err(failure) if failure.outcome == Outcome::Unsupported => Ok(Vec::new()),
            other => other,
        }
    }

    fn ask_heuristic(&mut self, heuristic: Heuristic, most: usize) -> Result<Vec<Offer>, Failure> {
        let mode = match heuristic {
            Heuristic::Instant => HeuristicMode(0),
            Heuristic::B => HeuristicMode(1),
            Heuristic::Fallback => HeuristicMode(2),
            Heuristic::Legacy { .. } => return Ok(Vec::new()),
        };

        let query = BackendDescriptor::new(self.cudnn, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?;
        query.set_child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &self.graph.descriptor)?;
        query.set(CUDNN_ATTR_ENGINEHEUR_MODE, &[mode])?;
        query.finalize("the heuristics")?;

        let count = query.count_children(CUDNN_ATTR_ENGINEHEUR_RESULTS)?.min(most);
        let configs =
            query.get_children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)?;
        let query = Arc::new(DescriptorTree::on_base(query, Arc::clone(&self.graph)));

        let mut offers = Vec::new();
        for config in configs {
            let offer = offer_of_config(&config)?;
            let config = Arc::new(DescriptorTree::on_base(config, Arc::clone(&query)));
            self.configs.entry(offer.tag.clone()).or_insert(config);
            offers.push(offer);
        }
        Ok(offers)
    }

    /// Every engine that accepts the operation. cuDNN is asked only once.
    pub fn engines(&mut self) -> Result<Vec<Engine>, Failure> {
        if let Some(engines) = &self.engines {
            return Ok(engines.clone());
        }

        let count: i64 = self.graph.descriptor.get(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT)?;
        let mut engines = Vec::new();
        for index in 0..count {
            // The others refuse with all sorts of statuses, INTERNAL_ERROR among them, and none is a defect.
            if let Ok(engine) = self.read_engine(index) {
                engines.push(engine);
            }
        }

        self.engines = Some(engines.clone());
        Ok(engines)
    }

    fn read_engine(&self, index: i64) -> Result<Engine, Failure> {
        let engine = self.engine_descriptor(index)?;
        let knob_infos = engine.get_children(
            CUDNN_ATTR_ENGINE_KNOB_INFO,
            CUDNN_BACKEND_KNOB_INFO_DESCRIPTOR,
            MAX_KNOBS,
        )?;

        let knobs = knob_infos.iter().map(knob_range).collect::<Result<_, _>>()?;
        let offer = offer_of_engine(&engine, Vec::new())?;
        Ok(Engine { offer, knobs })
    }

    fn engine_descriptor(&self, index: i64) -> Result<BackendDescriptor, Failure> {
        let engine = BackendDescriptor::new(self.cudnn, CUDNN_BACKEND_ENGINE_DESCRIPTOR)?;
        engine.set_child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, &self.graph.descriptor)?;
        engine.set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, &[index])?;
        engine.finalize("the engine")?;
        Ok(engine)
    }

    pub fn build(&self, handle: Handle, tag: &Tag) -> Result<ExecutionPlan, Failure> {
        if let Some(config) = self.configs.get(tag) {
            return ExecutionPlan::new(self.cudnn, handle, Arc::clone(config));
        }

        // What nobody offered is refused with all sorts of statuses.
        let as_unsupported = |failure| Failure { outcome: Outcome::Unsupported, ..failure };
        let config = self.configure(tag).map_err(as_unsupported)?;
        ExecutionPlan::new(self.cudnn, handle, Arc::new(config)).map_err(as_unsupported)
    }

    /// A configuration that the heuristics did not offer.
    fn configure(&self, tag: &Tag) -> Result<DescriptorTree, Failure> {
        let mut parts = vec![self.engine_descriptor(tag.index)?];
        for &(knob, value) in &tag.knobs {
            let choice = BackendDescriptor::new(self.cudnn, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)?;
            choice.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, &[KnobType(knob)])?;
            choice.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, &[value])?;
            choice.finalize("the knob")?;
            parts.push(choice);
        }
        let engine = &parts[0];
        let choices = &parts[1..];

        let descriptor = BackendDescriptor::new(self.cudnn, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)?;
        descriptor.set_child(CUDNN_ATTR_ENGINECFG_ENGINE, engine)?;
        if !choices.is_empty() {
            descriptor.set_children(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, choices)?;
        }
        descriptor.finalize("the configuration")?;

        Ok(DescriptorTree { descriptor, _own_parts: parts, _shared_base: Some(Arc::clone(&self.graph)) })
    }
}

fn offer_of_config(config: &BackendDescriptor) -> Result<Offer, Failure> {
    let engine = config.get_children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)?.pop();
    let engine = engine.ok_or_else(|| Failure::new(Outcome::Error, "a configuration names no engine"))?;

    let choices = config.get_children(
        CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
        CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
        MAX_KNOBS,
    )?;
    let mut knobs = Vec::new();
    for choice in &choices {
        let KnobType(knob) = choice.get(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)?;
        let value = choice.get(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)?;
        knobs.push((knob, value));
    }

    offer_of_engine(&engine, knobs)
}

fn offer_of_engine(engine: &BackendDescriptor, knobs: Vec<(u32, i64)>) -> Result<Offer, Failure> {
    let numerical_notes = engine.get_list(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)?;
    let index = engine.get(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)?;
    let behavior_notes = engine.get_list(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE)?;

    Ok(Offer {
        tag: Tag::new(index, knobs),
        tensor_core: numerical_notes.contains(&TENSOR_CORE),
        down_converts: numerical_notes.contains(&DOWN_CONVERT_INPUTS),
        nondeterministic: numerical_notes.contains(&NONDETERMINISTIC),
        compiles: behavior_notes.contains(&RUNTIME_COMPILATION),
    })
}

fn knob_range(info: &BackendDescriptor) -> Result<Knob, Failure> {
    Ok(Knob {
        kind: info.get::<KnobType>(CUDNN_ATTR_KNOB_INFO_TYPE)?.0,
        least: info.get(CUDNN_ATTR_KNOB_INFO_MINIMUM_VALUE)?,
        most: info.get(CUDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE)?,
        step: info.get::<i64>(CUDNN_ATTR_KNOB_INFO_STRIDE)?.max(1),
    })
}

/// An engine configuration that is ready to run. It keeps its graph's descriptors alive.
pub struct ExecutionPlan {
    cudnn: &'static Cudnn,
    plan: DescriptorTree,
    pub workspace_bytes: u64,
}

impl ExecutionPlan {
    fn new(
        cudnn: &'static Cudnn,
        handle: Handle,
        config: Arc<DescriptorTree>,
    ) -> Result<ExecutionPlan, Failure> {
        let plan = BackendDescriptor::new(cudnn, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?;
        plan.set_child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &config.descriptor)?;
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &[handle])?;
        plan.finalize("the plan")?;

        let workspace_bytes = plan.get::<i64>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)? as u64;
        Ok(ExecutionPlan { cudnn, plan: DescriptorTree::on_base(plan, config), workspace_bytes })
    }

    /// The addresses of the buffers, as `execute` takes them.
    pub fn variant_pack(&self, conv: &Conv, buffers: &Buffers) -> Result<BackendDescriptor, Failure> {
        let addresses = operation::addresses(conv, buffers).into_iter();
        let (ids, tensors): (Vec<_>, Vec<_>) =
            addresses.map(|(id, address)| (id, DeviceAddress(address))).unzip();

        let pack = BackendDescriptor::new(self.cudnn, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?;
        pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, &tensors)?;
        pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &ids)?;
        pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &[DeviceAddress(buffers.workspace.address)])?;
        pack.finalize("the variant pack")?;
        Ok(pack)
    }

    /// Starts the plan's kernels.
    pub fn execute(&self, handle: Handle, variant_pack: &BackendDescriptor) -> Result<(), Failure> {
        self.plan.descriptor.execute(handle, variant_pack)
    }
}
