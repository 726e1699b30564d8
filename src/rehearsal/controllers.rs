//! What the controllers do about a fix: an object that was deleted, created or changed through the API.

use serde_json::json;

use super::pods::{condition, running};
use super::sample::owned_by;
use super::simulator::Simulator;
use crate::model::{Key, Kind, LogTail, Object, ObjectRef, Pod, Workload};

const REVISION_HASH: &str = "controller-revision-hash";

impl Simulator {
    fn live_pods_of(&self, kind: Kind, workload: &Workload) -> Vec<Pod> {
        let pods = self.state.pods_of(&ObjectRef::new(kind.name(), &workload.metadata));
        pods.into_iter().filter(|pod| !pod.is_terminating()).cloned().collect()
    }

    pub fn delete_as_asked(&mut self, kind: Kind, key: &Key, is_forced: bool) {
        let dependents = match self.state.object(kind, key) {
            Some(Object::Pod(pod)) if pod.metadata.controller().is_some() && !is_forced => return self.terminate(pod),
            Some(Object::Pod(pod)) if pod.is_controlled_by("ReplicaSet") && !pod.is_terminating() => {
                self.replace(&pod);
                Vec::new()
            }
            Some(Object::DaemonSet(workload) | Object::Job(workload)) => self.live_pods_of(kind, &workload),
            _ => Vec::new(),
        };
        self.delete(kind, key);
        dependents.iter().for_each(|pod| self.delete(Kind::Pod, &pod.metadata.key()));
    }

    /// `old` is `None` for an object that was created.
    pub fn write_as_asked(&mut self, old: Option<Object>, mut new: Object) {
        match (&old, &mut new) {
            (Some(Object::Deployment(old)), Object::Deployment(new)) => self.roll_out(old, new),
            (None, Object::DaemonSet(new)) => self.spread(new),
            (_, Object::PodDisruptionBudget(pdb)) => pdb.status = crate::plan::pdb_status(&self.state, pdb),
            (_, Object::Pod(pod)) if pod.is_terminating() && pod.metadata.finalizers.is_empty() => {
                return self.delete(Kind::Pod, &pod.metadata.key());
            }
            _ => {}
        }
        let is_crd = new.kind() == Kind::CustomResourceDefinition;
        self.put(new);
        if is_crd && self.state.crds.iter().all(|crd| !crd.spec.preserve_unknown_fields) {
            self.retry_jobs_that_complained_of("preserveUnknownFields");
        }
    }

    fn roll_out(&mut self, old: &Workload, new: &mut Workload) {
        let mut pods = self.live_pods_of(Kind::Deployment, old);
        if old.spec.template != new.spec.template {
            for mut pod in pods.drain(..) {
                pod.spec.tolerations = new.spec.template.spec.tolerations.clone();
                self.terminate(pod);
            }
        } else if let Some((were, are)) = old.spec.replicas.zip(new.spec.replicas).filter(|(were, are)| were != are) {
            new.status.updated_replicas = are;
            pods.sort_by_key(|pod| (pod.is_ready(), std::cmp::Reverse(pod.metadata.creation_timestamp)));
            pods.iter()
                .take(were.saturating_sub(are) as usize)
                .for_each(|pod| self.delete(Kind::Pod, &pod.metadata.key()));
            pods.last().into_iter().cycle().take(are.saturating_sub(were) as usize).for_each(|pod| self.replace(pod));
        }
    }

    fn spread(&mut self, set: &mut Workload) {
        let (state, meta, template) = (self.state.clone(), &set.metadata, &set.spec.template);
        let mut pods = 0;
        for node in state.nodes.iter().filter(|node| template.spec.selects(node)) {
            let metadata = json!({"namespace": meta.namespace, "name": format!("{}-{}", meta.name, node.name()),
                "labels": template.metadata.labels, "ownerReferences": owned_by("DaemonSet", &meta.name)});
            if let Ok(Object::Pod(mut pod)) =
                Kind::Pod.decode_value(&json!({"metadata": metadata, "spec": template.spec}))
            {
                pod.spec.node_name = node.name().clone();
                pod.status = running(&pod, state.now);
                self.put(Object::Pod(pod));
                pods += 1;
            }
        }
        (set.status.desired_number_scheduled, set.status.updated_number_scheduled) = (pods, pods);
    }

    /// What a DaemonSet makes in place of a pod. A new revision is taken to cure whatever ailed the old.
    pub(super) fn of_the_newest_revision(&mut self, old: &Pod) -> Pod {
        let (state, mut pod) = (self.state.clone(), old.clone());
        let set = state.daemon_sets.get(&state.workload_of(old).key()).filter(|_| old.is_daemon());
        let revisions = state.revisions.in_namespace(&old.metadata.namespace);
        let own =
            revisions.filter(|it| it.metadata.controller().map(|it| &it.name) == set.map(|set| &set.metadata.name));
        let hash = own.max_by_key(|it| it.revision).and_then(|it| it.metadata.labels.get(REVISION_HASH));
        if let Some((set, hash)) = set.zip(hash).filter(|(_, hash)| !old.metadata.labels.is(REVISION_HASH, hash)) {
            pod.metadata.labels = pod.metadata.labels.with(REVISION_HASH, Some(hash.clone()));
            pod.spec.containers = set.spec.template.spec.containers.clone();
            pod.status = running(&pod, state.now);
            self.kubelets.fatal_versions.remove(set.metadata.name.as_str());
            self.state.logs.remove(&old.metadata.key());
            let mut set = set.clone();
            set.status.updated_number_scheduled += 1;
            self.put(Object::DaemonSet(set));
        }
        pod
    }

    fn retry_jobs_that_complained_of(&mut self, words: &str) {
        let state = self.state.clone();
        for job in state.jobs.iter().filter(|job| !job.status.conditions.is_true("Failed")) {
            let pods = self.live_pods_of(Kind::Job, job);
            let complains = |pod: &Pod| matches!(state.logs.get(&pod.metadata.key()), Some(LogTail::Lines(lines)) if lines.iter().any(|line| line.contains(words)));
            if pods.iter().any(complains) {
                pods.iter().for_each(|pod| self.delete(Kind::Pod, &pod.metadata.key()));
                let mut job = job.clone();
                (job.status.succeeded, job.status.completion_time) = (1, Some(state.now));
                job.status.conditions = vec![condition("Complete", true, state.now)].into();
                self.put(Object::Job(job));
            }
        }
    }
}
