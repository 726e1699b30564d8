//! What goes on in a healthy cluster, and is no reason to hold.

use super::cluster::Cluster;
use super::machines::Machine;
use super::pods::Phase;
use crate::model::*;
use crate::scenario_tests::operator::{NEW, OLD};

/// Each may cost the run another step.
const MOST_SPOT_NODES: usize = 3;

#[derive(Default)]
pub struct Churn {
    joined: usize,
    spot: Option<Spot>,
    /// Two upgraded nodes lost in a row are a reason to hold.
    has_lost_a_stepped_node: bool,
}

struct Spot {
    name: Text,
    ready_at: u64,
    reclaimed_at: u64,
}

impl Cluster {
    pub fn stir(&mut self) {
        if !self.night.churn {
            return;
        }
        let api = self.apps.iter().position(|app| app.name == "api").unwrap();
        match self.rng.u8(..120) {
            0 | 1 => self.deploy(api),
            2 | 3 => self.scale(api),
            4..7 => self.start_a_job(api, None),
            7..10 => self.miss_a_probe(),
            10 | 11 if self.churn.spot.is_none() && self.churn.joined < MOST_SPOT_NODES => self.add_a_spot_node(),
            _ => {}
        }
        self.follow_the_spot_node();
    }

    fn deploy(&mut self, app: usize) {
        let meta = &mut self.apps[app].template.metadata;
        let old = meta.controller().unwrap().clone();
        let mut set = self.state.replica_sets.find("shop", &old.name).unwrap().clone();
        set.metadata.name = format!("api-r{}", self.second).into();
        set.metadata.uid = Text::default();
        set.metadata.creation_timestamp = Some(self.state.now);
        meta.owner_references = vec![Owner { name: set.metadata.name.clone(), ..old }].into();
        self.put(Object::ReplicaSet(set));
    }

    fn scale(&mut self, app: usize) {
        let replicas = self.rng.u32(1..5);
        self.apps[app].replicas = Some(replicas as usize);
        let mut deployment = self.state.deployments.find("shop", "api").unwrap().clone();
        deployment.spec.replicas = Some(replicas);
        self.put(Object::Deployment(deployment));
    }

    pub fn start_a_job(&mut self, like: usize, cron_job: Option<Owner>) {
        let name = Text::new(format!("report-{}", self.second));
        let metadata = Meta {
            namespace: "shop".into(),
            name: name.clone(),
            creation_timestamp: Some(self.state.now),
            owner_references: cron_job.into_iter().collect(),
            ..Meta::default()
        };
        self.put(Object::Job(Workload { metadata, ..Workload::default() }));
        let mut pod = self.apps[like].template.clone();
        let owner = Owner { kind: "Job".into(), name: name.clone(), controller: Some(true), ..Owner::default() };
        pod.metadata.labels = Labels::default();
        pod.metadata.owner_references = vec![owner].into();
        pod.spec.restart_policy = "Never".into();
        self.create_pod(&name, pod, None);
    }

    fn miss_a_probe(&mut self) {
        let at = self.rng.usize(..self.lives.len());
        let life = &self.lives[at];
        let is_reported = self.machines.get(&life.node).is_some_and(Machine::starts_pods);
        if (life.app == "api" || life.app == "ingress") && life.phase == Phase::Ready && is_reported {
            self.enter(at, Phase::Unready);
        }
    }

    fn add_a_spot_node(&mut self) {
        self.churn.joined += 1;
        let name = Text::new(format!("spot-{}", self.churn.joined));
        let version = if self.servers_are_upgraded() && self.rng.bool() { NEW } else { OLD };
        let mut node = self.untouched.node("worker-2").unwrap().clone();
        let labels = [("kubernetes.io/hostname", name.clone())].into_iter().collect();
        node.metadata =
            Meta { name: name.clone(), labels, creation_timestamp: Some(self.state.now), ..Meta::default() };
        node.spec = NodeSpec { taints: vec![Taint::new("spot", "NoSchedule")].into(), ..NodeSpec::default() };
        node.status.addresses = List::default();
        node.status.node_info.kubelet_version = version.into();
        self.put(Object::Node(node));
        self.set_condition(&name, "Ready", "False");
        self.machines.insert(name.clone(), Machine::new(version, self.second));
        let daemons = self.apps.iter().filter(|app| app.replicas.is_none() && app.name != "ingress");
        for (app, template) in daemons.map(|app| (app.name.clone(), app.template.clone())).collect::<Vec<_>>() {
            self.create_pod(&app, template, Some(name.clone()));
        }
        let (ready_at, reclaimed_at) = (self.second + self.rng.u64(5..20), self.second + self.rng.u64(20..200));
        self.churn.spot = Some(Spot { name, ready_at, reclaimed_at });
    }

    fn follow_the_spot_node(&mut self) {
        let Some(Spot { name, ready_at, reclaimed_at }) = &self.churn.spot else { return };
        let (name, machine) = (name.clone(), &self.machines[name]);
        // A node that goes in the middle of its step cannot be told from one that the step has destroyed.
        let stays = machine.is_mid_step || (machine.stepped.is_some() && self.churn.has_lost_a_stepped_node);
        if self.second == *ready_at && machine.ailment.is_none() {
            self.set_condition(&name, "Ready", "True");
        } else if self.second >= *reclaimed_at && !stays {
            self.churn.has_lost_a_stepped_node |= machine.stepped.is_some();
            self.churn.spot = None;
            self.delete_node(&name);
        }
    }
}
