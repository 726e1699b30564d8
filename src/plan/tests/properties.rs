//! Plans for arbitrary clusters, followed step by step and judged by a statement of the policy that is not the
//! planner's.

use proptest::prelude::*;

use super::*;
use crate::model::Role;

#[derive(Clone, Debug)]
struct Machine {
    role: Role,
    kubelet: Version,
    /// The same as the kubelet, except on kubeadm.
    control_plane: Version,
}

#[derive(Clone, Debug)]
struct Case {
    kubeadm: bool,
    machines: Vec<Machine>,
    request: Request,
}

impl Case {
    fn snapshot(&self) -> Snapshot {
        cluster(self.machines.iter().enumerate().flat_map(|(n, machine)| {
            let (name, kubelet) = (format!("n{n}"), machine.kubelet.to_string());
            match machine.role {
                Role::Worker => vec![worker(&name, &kubelet)],
                Role::Etcd => vec![with_role(worker(&name, &kubelet), "etcd")],
                _ if self.kubeadm => {
                    vec![server(&name, &kubelet), api_server(&name, &machine.control_plane.to_string())]
                }
                _ => vec![server(&name, &kubelet)],
            }
        }))
    }

    /// Each break of the skew policy, by node and kind.
    fn violations(&self) -> Vec<(usize, &'static str)> {
        let api = || self.machines.iter().filter(|it| it.role == Role::ControlPlane).map(|it| it.control_plane.minor);
        let (oldest, newest) = (api().min().unwrap(), api().max().unwrap());
        let mut found = Vec::new();
        found.extend((newest > oldest + 1).then_some((0, "API servers apart")));
        for (n, machine) in self.machines.iter().enumerate() {
            let minor = machine.kubelet.minor;
            found.extend((machine.role == Role::Worker && minor > oldest).then_some((n, "ahead")));
            found.extend((minor + if minor < 25 { 2 } else { 3 } < newest).then_some((n, "too old")));
        }
        found
    }
}

fn cases() -> impl Strategy<Value = Case> {
    let servers = prop::collection::vec((0..2u32, 0..3u32, 0..12u32), 1..4);
    let workers = prop::collection::vec((-4..2i32, 0..12u32), 0..5);
    let kind = prop::sample::select(vec!["", "+k3s1", "+rke2r1"]);
    (kind, 19..36u32, servers, any::<bool>(), workers, (1..6u32, 0..12u32), any::<bool>()).prop_map(
        |(suffix, base, servers, split_etcd, workers, (distance, patch), workers_once)| {
            let version = |minor, patch| v(&format!("1.{minor}.{patch}{suffix}"));
            let alone = |role, kubelet: Version| Machine { role, control_plane: kubelet.clone(), kubelet };
            let kubeadm = suffix.is_empty();
            let mut machines = Vec::new();
            for (lead, lag, patch) in servers {
                let kubelet = version(base + lead - if kubeadm { lag } else { 0 }, patch);
                machines.push(Machine {
                    role: Role::ControlPlane,
                    kubelet,
                    control_plane: version(base + lead, patch),
                });
            }
            machines.extend((split_etcd && !kubeadm).then(|| alone(Role::Etcd, version(base, 0))));
            let worker = |(lead, patch)| alone(Role::Worker, version(base.saturating_add_signed(lead), patch));
            machines.extend(workers.into_iter().map(worker));
            let target = version(base + distance, if distance == 1 { 12 } else { patch });
            Case { kubeadm, machines, request: Request { target: Some(target), workers_once, ..Request::default() } }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_plan_passes_through_unsupported_skew(mut case in cases()) {
        let target = case.request.target.clone().unwrap();
        let plan = route(&case.snapshot(), &case.request).unwrap();
        for hop in &plan.hops {
            let to = hop.to.as_ref().unwrap();
            prop_assert!(hop.nodes.is_sorted_by_key(|node| node.role));
            for (done, node) in hop.nodes.iter().enumerate() {
                let (snapshot, before) = (case.snapshot(), case.violations());
                // The run sees what the preview saw, and is let through.
                let rest = rest_of_hop(&snapshot, &case.request, Some(to));
                prop_assert!(rest.nodes.iter().map(|it| &it.name).eq(hop.nodes[done..].iter().map(|it| &it.name)));
                let allowed = permits(&snapshot, snapshot.node(&node.name).unwrap(), Components::EVERYTHING, Some(to));
                prop_assert_eq!(allowed, Ok(()));

                let machine = &mut case.machines[node.name[1..].parse::<usize>().unwrap()];
                prop_assert!(machine.role == Role::Worker || to.minor.abs_diff(machine.control_plane.minor) <= 1);
                prop_assert!(machine.kubelet < *to || machine.control_plane < *to);
                machine.kubelet = to.clone().max(machine.kubelet.clone());
                machine.control_plane = to.clone().max(machine.control_plane.clone());
                let new: Vec<_> = case.violations().into_iter().filter(|it| !before.contains(it)).collect();
                prop_assert!(new.is_empty(), "{} to {} brings {:?}", node.name, to, new);
            }
        }
        prop_assert!(plan.hops.is_sorted_by(|a, b| a.to < b.to));
        prop_assert_eq!(plan.hops.last().and_then(|hop| hop.to.as_ref()), Some(&target));
        prop_assert!(case.machines.iter().all(|machine| machine.kubelet >= target && machine.control_plane >= target));
        prop_assert_eq!(case.violations(), []);
        prop_assert!(route(&case.snapshot(), &case.request).unwrap().hops.is_empty());
    }
}
