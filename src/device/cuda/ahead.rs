//! Threads that build run-time-compiled plans, about a second each, while the GPU runs others.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use super::cudnn::{Cudnn, Handle};
use super::driver::Context;
use super::graph::{Graph, Plan};
use crate::case::Conv;
use crate::device::{Failure, Heuristic, Tag};

const MAX_THREADS: usize = 16;

type Built = Result<Plan, Failure>;
type Order = (Conv, Tag, Sender<Built>);

pub struct Builders {
    context: Context,
    cudnn: &'static Cudnn,
    orders: Sender<Order>,
    queue: Arc<Mutex<Receiver<Order>>>,
    threads: usize,
    pending: HashMap<(Conv, Tag), Receiver<Built>>,
}

impl Builders {
    pub fn new(context: Context, cudnn: &'static Cudnn) -> Builders {
        let (orders, queue) = channel();
        Builders {
            context,
            cudnn,
            orders,
            queue: Arc::new(Mutex::new(queue)),
            threads: 0,
            pending: HashMap::new(),
        }
    }

    pub fn start(&mut self, conv: &Conv, tag: &Tag) {
        let key = (conv.clone(), tag.clone());
        if self.pending.contains_key(&key) {
            return;
        }
        let (answer, result) = channel();
        self.pending.insert(key, result);
        let _ = self.orders.send((conv.clone(), tag.clone(), answer));
        let cores = thread::available_parallelism().map_or(1, usize::from);
        if self.threads < self.pending.len().min(cores).min(MAX_THREADS) {
            self.threads += 1;
            let (context, cudnn, queue) = (self.context, self.cudnn, self.queue.clone());
            thread::spawn(move || serve(context, cudnn, &queue));
        }
    }

    /// Waits for a plan that was started. `None` means that the caller has to build it.
    pub fn finish(&mut self, conv: &Conv, tag: &Tag) -> Option<Built> {
        self.pending.remove(&(conv.clone(), tag.clone()))?.recv().ok()
    }

    pub fn abandon(&mut self, conv: &Conv) {
        self.pending.retain(|(of, _), _| of != conv);
    }
}

fn serve(context: Context, cudnn: &'static Cudnn, queue: &Mutex<Receiver<Order>>) {
    let handle = context.bind_to_thread().and_then(|()| cudnn.create_handle());
    let next = || queue.lock().ok()?.recv().ok();
    while let Some((conv, tag, answer)) = next() {
        // A thread without a handle gives no answer: its trouble is not the engine's.
        if let Ok(handle) = handle {
            let _ = answer.send(build(cudnn, handle, &conv, &tag));
        }
    }
}

fn build(cudnn: &'static Cudnn, handle: Handle, conv: &Conv, tag: &Tag) -> Built {
    let mut graph = Graph::new(cudnn, Some(handle), conv)?;
    graph.offers(Heuristic::Instant)?;
    graph.offers(Heuristic::Fallback)?;
    graph.build(handle, tag)
}
