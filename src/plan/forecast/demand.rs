//! What a pod takes from its node: resources and host ports.

use crate::model::{Container, Map, PodSpec, Quantity, Text};

/// The resources that every node has.
pub const MAIN: [&str; 3] = ["cpu", "memory", "pods"];

const ONE_POD: Quantity = Quantity(1000);

/// Far beyond any node, and far from overflow.
const UNLIMITED: i64 = i64::MAX / 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amounts<'a> {
    pub main: [i64; 3],
    pub other: Vec<(&'a str, i64)>,
}

impl<'a> Amounts<'a> {
    /// A kubelet always reports the main resources, so a file that lacks one says nothing of it.
    pub fn allocatable(map: &'a Map<Quantity>) -> Self {
        Self { main: MAIN.map(|name| map.get(name).map_or(UNLIMITED, |amount| amount.0)), ..Self::of(map) }
    }

    fn of(map: &'a Map<Quantity>) -> Self {
        let mut amounts = Self::default();
        map.iter().for_each(|(name, amount)| *amounts.slot(name) = amount.0.clamp(0, UNLIMITED));
        amounts
    }

    fn slot(&mut self, name: &'a str) -> &mut i64 {
        if let Some(at) = MAIN.iter().position(|main| *main == name) {
            return &mut self.main[at];
        }
        let at = self.other.iter().position(|(other, _)| *other == name).unwrap_or_else(|| {
            self.other.push((name, 0));
            self.other.len() - 1
        });
        &mut self.other[at].1
    }

    fn combine(&mut self, with: &Self, by: fn(i64, i64) -> i64) {
        self.main = [0, 1, 2].map(|at| by(self.main[at], with.main[at]));
        for (name, amount) in &with.other {
            let slot = self.slot(name);
            *slot = by(*slot, *amount);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }

    pub fn take(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }

    /// The first resource of which there is less here than `need`.
    pub fn lacks(&self, need: &Self) -> Option<&'a str> {
        let main = (0..3).find(|at| is_short(self.main[*at], need.main[*at])).map(|at| MAIN[at]);
        main.or_else(|| need.other.iter().find(|(name, need)| is_short(self.of_other(name), *need)).map(|it| it.0))
    }

    pub fn of_other(&self, name: &str) -> i64 {
        self.other.iter().find(|(other, _)| *other == name).map_or(0, |(_, amount)| *amount)
    }
}

/// A request of nothing fits even on a node that is overcommitted.
pub fn is_short(free: i64, need: i64) -> bool {
    need > 0 && need > free
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostPort<'a> {
    pub port: u16,
    protocol: &'a str,
    /// `None` for every address.
    address: Option<&'a Text>,
}

impl HostPort<'_> {
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.port, self.protocol) == (other.port, other.protocol)
            && self.address.zip(other.address).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Demand<'a> {
    pub amounts: Amounts<'a>,
    pub ports: Vec<HostPort<'a>>,
}

impl<'a> Demand<'a> {
    pub fn of(spec: &'a PodSpec) -> Self {
        let is_sidecar = |container: &Container| container.restart_policy == "Always";
        // An init container runs beside the sidecars before it, and beside nothing else.
        let (mut amounts, mut at_start) = (Amounts::default(), Amounts::default());
        for container in &spec.init_containers {
            let mut running = Amounts::of(&container.resources.requests);
            running.add(&amounts);
            at_start.combine(&running, i64::max);
            if is_sidecar(container) {
                amounts = running;
            }
        }
        spec.containers.iter().for_each(|container| amounts.add(&Amounts::of(&container.resources.requests)));
        amounts.combine(&at_start, i64::max);
        spec.resources.requests.iter().for_each(|(name, for_the_pod)| *amounts.slot(name) = for_the_pod.0.max(0));
        amounts.add(&Amounts::of(&spec.overhead));
        *amounts.slot("pods") = ONE_POD.0;

        let lasting = spec.init_containers.iter().filter(|container| is_sidecar(container)).chain(&spec.containers);
        let ports = lasting.flat_map(|container| &container.ports).map(|port| HostPort {
            port: if spec.host_network { port.container_port } else { port.host_port },
            protocol: if port.protocol.is_empty() { "TCP" } else { &port.protocol },
            address: Some(&port.host_ip).filter(|ip| !ip.is_empty() && **ip != "0.0.0.0"),
        });
        Self { amounts, ports: ports.filter(|port| port.port > 0).collect() }
    }
}
