//! A stand-in for an operator, which keeps the pods of a custom resource running.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};

use super::scene::{delete_pod, meanwhile, pods_of};
use crate::support::{Cluster, objects, path_of};

pub struct Pool<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    resource: Value,
    pod: Value,
    made: AtomicUsize,
}

impl<'a> Pool<'a> {
    pub fn define(cluster: &Cluster) {
        cluster.api.create(&objects::definition("example.com/v1", "Pool", true));
    }

    /// It starts with no replicas. `pod` is a merge patch for its pods.
    pub fn new(cluster: &'a Cluster, name: &'a str, pod: Value) -> Self {
        let resource = cluster.api.create(&json!({"apiVersion": "example.com/v1", "kind": "Pool",
            "metadata": {"namespace": "shop", "name": name}, "spec": {"replicas": 0}}));
        let owner = json!([{"apiVersion": "example.com/v1", "kind": "Pool", "name": name,
                            "uid": resource["metadata"]["uid"], "controller": true}]);
        let owned = objects::merged(objects::pod("shop", name, ""), json!({"metadata": {"ownerReferences": owner}}));
        Self { cluster, name, resource, pod: objects::merged(owned, pod), made: 0.into() }
    }

    pub fn scale(&self, replicas: usize) {
        self.cluster.api.patch(&path_of(&self.resource), &json!({"spec": {"replicas": replicas}}));
    }

    /// Keeps the pools' pods at their numbers for as long as `test` runs.
    pub fn tend<T>(pools: &[&Self], test: impl FnOnce() -> T) -> T {
        meanwhile(Duration::from_millis(400), || pools.iter().for_each(|pool| pool.reconcile()), test)
    }

    fn reconcile(&self) {
        let wanted = self.cluster.api.get(&path_of(&self.resource))["spec"]["replicas"].as_u64().unwrap() as usize;
        let pods = pods_of(self.cluster, self.name);
        pods.iter().skip(wanted).for_each(|pod| delete_pod(self.cluster, pod));
        for _ in pods.len()..wanted {
            let name = format!("{}-{}", self.name, self.made.fetch_add(1, SeqCst));
            self.cluster.api.create(&objects::merged(self.pod.clone(), json!({"metadata": {"name": name}})));
        }
    }
}
