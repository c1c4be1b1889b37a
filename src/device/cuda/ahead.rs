//! Threads that build run-time-compiled plans, about a second each, while the GPU runs others.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use super::cudnn::{Cudnn, Handle};
use super::driver::Context;
use super::graph::{Graph, Plan};
use crate::case::Conv;
use crate::device::{Failure, Heuristic, Tag};

const MAX_THREADS: usize = 16;

type Built = Result<Plan, Failure>;
/// Nobody waits for an order whose token is gone.
type Order = (Conv, Tag, Sender<Built>, Weak<()>);

pub struct Builders {
    context: Context,
    cudnn: &'static Cudnn,
    orders: Sender<Order>,
    queue: Arc<Mutex<Receiver<Order>>>,
    threads: usize,
    pending: HashMap<(Conv, Tag), (Receiver<Built>, Arc<()>)>,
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
        let ((answer, result), token) = (channel(), Arc::new(()));
        let _ = self.orders.send((conv.clone(), tag.clone(), answer, Arc::downgrade(&token)));
        self.pending.insert(key, (result, token));
        let cores = thread::available_parallelism().map_or(1, usize::from);
        if self.threads < self.pending.len().min(cores).min(MAX_THREADS) {
            self.threads += 1;
            let (context, cudnn, queue) = (self.context, self.cudnn, self.queue.clone());
            thread::spawn(move || serve(context, cudnn, &queue));
        }
    }

    /// Waits for a plan that was started. `None` means that the caller has to build it.
    pub fn finish(&mut self, conv: &Conv, tag: &Tag) -> Option<Built> {
        let (result, _token) = self.pending.remove(&(conv.clone(), tag.clone()))?;
        result.recv().ok()
    }

    pub fn keep(&mut self, is_wanted: impl Fn(&Conv) -> bool) {
        self.pending.retain(|(conv, _), _| is_wanted(conv));
    }
}

fn serve(context: Context, cudnn: &'static Cudnn, queue: &Mutex<Receiver<Order>>) {
    let handle = context.bind_to_thread().and_then(|()| cudnn.create_handle());
    let next = || queue.lock().ok()?.recv().ok();
    while let Some((conv, tag, answer, token)) = next() {
        // A thread without a handle gives no answer: its trouble is not the engine's.
        if let (Ok(handle), Some(_)) = (&handle, token.upgrade()) {
            let _ = answer.send(build(cudnn, *handle, &conv, &tag));
        }
    }
}

fn build(cudnn: &'static Cudnn, handle: Handle, conv: &Conv, tag: &Tag) -> Built {
    let mut graph = Graph::new(cudnn, Some(handle), conv)?;
    graph.offers(Heuristic::Instant)?;
    graph.offers(Heuristic::Fallback)?;
    graph.build(handle, tag)
}
