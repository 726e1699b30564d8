//! Evictions, and writes of single objects with their preconditions.

use http::Method;
use serde_json::{Value, json};

use super::{ApiCall, ApiReply, FailureStatus, not_found, refuse};
use crate::model::{Key, Kind, Object, merge_patch};
use crate::plan::{self, EvictionAnswer};
use crate::rehearsal::probes;
use crate::rehearsal::simulator::Simulator;

impl ApiCall {
    pub(super) fn evict(&self, simulator: &mut Simulator, key: &Key) -> Result<ApiReply, FailureStatus> {
        let pod = simulator.state.pods.get(key).ok_or_else(not_found)?;
        if self.body["deleteOptions"]["preconditions"]["uid"].as_str().is_some_and(|uid| pod.metadata.uid != uid) {
            return Err(refuse(409, "the UID in the precondition does not match"));
        }
        match plan::eviction(&simulator.state, pod) {
            EvictionAnswer::Allowed => simulator.terminate(pod.clone()),
            EvictionAnswer::Ambiguous { .. } => {
                return Err(refuse(500, "This pod has more than one PodDisruptionBudget"));
            }
            EvictionAnswer::Refused { pdb } => {
                let status = simulator.state.pdbs.find(&key.namespace, &pdb).map(|pdb| &pdb.status);
                let (needs, has) = status.map_or((0, 0), |status| (status.desired_healthy, status.current_healthy));
                let cause = format!("The PodDisruptionBudget {pdb} needs {needs} healthy pods and has {has} currently");
                let mut refusal = refuse(429, "the pod's disruption budget refuses");
                refusal.0["details"] = json!({"causes": [{"reason": "DisruptionBudget", "message": cause}]});
                return Err(refusal);
            }
        }
        Ok(ApiReply::Json(json!({"kind": "Status", "status": "Success"})))
    }

    pub(super) fn write(&self, simulator: &mut Simulator, kind: Kind, mut key: Key) -> Result<Value, FailureStatus> {
        let (mut new, is_dry_run) = (self.body.clone(), self.parameter("dryRun").is_some());
        if self.method == Method::POST {
            key.name = new["metadata"]["name"].as_str().unwrap_or_default().into();
            if stored(simulator, kind, &key).is_ok() {
                return Err(refuse(409, format!("{key} already exists")));
            }
        } else {
            let old = stored(simulator, kind, &key)?;
            let expected = &self.body[if self.method == Method::DELETE { "preconditions" } else { "metadata" }];
            let differs =
                |field| expected[field].as_str().is_some_and(|is| !is.is_empty() && old["metadata"][field] != is);
            if differs("resourceVersion") || differs("uid") {
                return Err(refuse(409, "the object has been modified"));
            } else if self.method == Method::DELETE {
                if !is_dry_run {
                    simulator.delete_as_asked(kind, &key, self.body["gracePeriodSeconds"] == 0);
                }
                return Ok(old);
            } else if self.method == Method::PATCH {
                new = old.clone();
                merge_patch::apply(&mut new, &self.body);
            }
            merge_patch::apply(&mut new, &json!({"metadata": {"uid": old["metadata"]["uid"]}}));
        }
        merge_patch::apply(&mut new, &json!({"metadata": key}));
        let object = kind.decode_value(&new).map_err(|error| refuse(422, error.to_string()))?;
        if is_dry_run {
            return Ok(json!(object));
        }
        simulator.write_as_asked(simulator.state.object(kind, &key), object);
        if kind == Kind::Pod && self.method == Method::POST {
            simulator.admit_probe(key.clone(), &new);
        }
        if kind == Kind::Lease {
            simulator.leases.insert(key.clone(), new);
        }
        stored(simulator, kind, &key).or(Ok(Value::Null))
    }
}

pub fn stored(simulator: &Simulator, kind: Kind, key: &Key) -> Result<Value, FailureStatus> {
    let object: Object = simulator.state.object(kind, key).ok_or_else(not_found)?;
    let mut value = simulator.leases.get(key).filter(|_| kind == Kind::Lease).cloned().unwrap_or_else(|| json!(object));
    merge_patch::apply(
        &mut value,
        &json!({"metadata": {"uid": object.meta().uid, "resourceVersion": object.meta().resource_version}}),
    );
    if matches!(&object, Object::Pod(pod) if pod.is_probe()) {
        probes::complete(&mut value);
    }
    Ok(value)
}
