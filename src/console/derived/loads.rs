//! What runs on each node that has been drawn. Adding it up again would be half of every frame.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use crate::model::{Quantity, Snapshot, Text};
use crate::plan;

#[derive(Clone, Copy)]
pub struct Load {
    /// Those that have not finished.
    pub pods: usize,
    /// Of CPU, and of memory.
    pub requested: (Quantity, Quantity),
}

/// It holds for one revision of the pods.
#[derive(Default)]
pub struct NodeLoads(Mutex<HashMap<Text, Load>>);

impl NodeLoads {
    pub fn of(&self, snapshot: &Snapshot, node: &Text) -> Load {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(node.clone()).or_insert_with(|| Load {
            pods: snapshot.pods_on(node).filter(|pod| !pod.is_finished()).count(),
            requested: plan::requested_on(snapshot, node),
        })
    }
}
