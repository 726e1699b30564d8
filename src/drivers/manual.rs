//! Shows the operator what to run on each node, and waits until the node reports the change.

use super::script::quote;
use super::steps::node_steps;
use super::{About, Driver, NO_SNAPSHOT, Progress, Step, StepNode, Task, TaskState};
use crate::cluster::Cluster;
use crate::model::{Distribution, Role, Snapshot, Version};
use crate::plan::Hop;

pub struct ManualDriver {
    pub cluster: Cluster,
    pub distribution: Distribution,
    pub why: String,
    pub rolling: bool,
}

/// Distributions whose nodes are upgraded by making new ones.
fn replaces_nodes(distribution: Distribution) -> bool {
    matches!(distribution, Distribution::Kops)
}

#[async_trait::async_trait]
impl Driver for ManualDriver {
    fn about(&self, _: &Snapshot) -> About {
        About {
            name: "manual".into(),
            why: self.why.clone(),
            caveats: if self.rolling { Vec::new() } else { vec![NO_SNAPSHOT.into()] },
            tasks_are_shared: true,
            ..About::default()
        }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        const GROUP: &str = "kops.k8s.io/instancegroup";
        let noted = |mut step: Step| {
            let node = snapshot.node(&step.node.as_ref()?.name)?;
            if let Some(group) =
                node.metadata.labels.get(GROUP).filter(|_| replaces_nodes(self.distribution) && !self.rolling)
            {
                step.proof = super::Proof::Replacement { label: GROUP.into(), value: group.clone() };
            }
            step.no_rollback = "the step was yours: undo it by hand, then check again".into();
            let info = &node.status.node_info;
            Some(
                step.with_value("uid", node.metadata.uid.clone())
                    .with_value("boot-id", info.boot_id.clone())
                    .with_value("os", info.os_image.clone())
                    .with_value("architecture", info.architecture.clone()),
            )
        };
        node_steps(snapshot, hop).into_iter().filter_map(noted).collect()
    }

    fn commands(&self, step: &Step, first: bool) -> Vec<String> {
        match (&step.node, &step.to) {
            (Some(node), Some(to)) => instructions(self.distribution, step, node, to, first),
            (Some(node), None) => vec![format!("# on {}, do its work, then:", quote(&node.name)), "sudo reboot".into()],
            (None, _) => Vec::new(),
        }
    }

    async fn start(&self, _: &Task) -> anyhow::Result<()> {
        Ok(())
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        let state = state(&self.cluster.snapshot(), &task.step)?;
        Ok(Progress::told(state, self.commands(&task.step, task.first), offset))
    }
}

fn state(snapshot: &Snapshot, step: &Step) -> anyhow::Result<TaskState> {
    let name = step.host()?.name;
    let node = snapshot.node(&name);
    let is_new = node.is_some_and(|node| node.metadata.uid != step.value("uid"));
    let (done, awaited) = match (&step.proof, &step.to) {
        (super::Proof::Replacement { .. }, _) => {
            (is_new || (node.is_none() && snapshot.nodes.is_complete()), format!("you to replace {name}"))
        }
        (_, Some(to)) => (
            node.and_then(|node| node.version()).is_some_and(|version| version.reaches(to)),
            format!("you to upgrade {name}, until it reports {to}"),
        ),
        (_, None) => (
            is_new || node.is_some_and(|node| node.status.node_info.boot_id != step.value("boot-id")),
            format!("you to restart {name}"),
        ),
    };
    Ok(if done { TaskState::Exited(0) } else { TaskState::WaitingFor(awaited.into()) })
}

/// Lines to paste: every value from the cluster is quoted, and what is not a command is a comment.
fn instructions(distribution: Distribution, step: &Step, node: &StepNode, to: &Version, first: bool) -> Vec<String> {
    let name = quote(&node.name);
    let as_root = format!("# on {name}, as root:");
    let worker = node.role == Role::Worker;
    let in_url = to.to_string().replace('+', "%2B");
    match distribution {
        Distribution::Kubeadm => [vec![as_root], kubeadm(step.value("os"), node, to, first)].concat(),
        Distribution::K3s => {
            let (binary, sums) = match step.value("architecture") {
                "arm64" => ("k3s-arm64", "arm64"),
                "arm" => ("k3s-armhf", "arm"),
                _ => ("k3s", "amd64"),
            };
            let release = format!("https://github.com/k3s-io/k3s/releases/download/{in_url}");
            vec![
                format!("{as_root} (not the installer, which would rewrite the unit and its environment)"),
                format!("cd \"$(mktemp -d)\" && curl -fLO {release}/{binary} -O {release}/sha256sum-{sums}.txt &&"),
                format!("grep ' {binary}$' sha256sum-{sums}.txt | sha256sum -c &&"),
                format!("k3s=$(command -v k3s) && install -m 755 {binary} \"$k3s.new\" && mv \"$k3s.new\" \"$k3s\" &&"),
                format!("systemctl restart {}", if worker { "k3s-agent" } else { "k3s" }),
            ]
        }
        Distribution::Rke2 => {
            let kind = if worker { "agent" } else { "server" };
            vec![
                as_root,
                format!("curl -sfL https://get.rke2.io | INSTALL_RKE2_VERSION={to} INSTALL_RKE2_TYPE={kind} sh -"),
                format!("systemctl restart rke2-{kind}"),
            ]
        }
        Distribution::K3os => vec![format!(
            "# k3OS is upgraded by a Plan that selects only {name}: --driver plan makes one and follows it"
        )],
        Distribution::Kops => {
            let update = if worker { "" } else { " --instance-group-roles=control-plane,apiserver" };
            let numbers = Version::new(to.major, to.minor, to.patch).to_string();
            let mut lines = Vec::new();
            if first {
                lines.push(format!(
                    "kops edit cluster --set spec.kubernetesVersion={}",
                    numbers.trim_start_matches('v')
                ));
            }
            lines.push(format!("kops update cluster{update} --yes"));
            lines.push(format!("kops delete instance {name} --surge=false --yes"));
            lines
        }
        Distribution::Rke1 => vec![
            format!(
                "# RKE1 cannot upgrade one node. Set kubernetes_version in cluster.yml to its release of {to}, then:"
            ),
            "rke up --config cluster.yml".into(),
        ],
        Distribution::Talos => {
            let image = |path: &str, image: &str| {
                let patch = format!(r#"[{{"op":"add","path":"{path}/image","value":"{image}:{to}"}}]"#);
                format!(
                    "talosctl -n {} patch machineconfig --mode=no-reboot -p {}",
                    quote(&node.address),
                    quote(&patch)
                )
            };
            let parts =
                [("apiServer", "apiserver"), ("controllerManager", "controller-manager"), ("scheduler", "scheduler")];
            let servers = parts.iter().filter(|_| !worker);
            (servers.map(|(key, part)| image(&format!("/cluster/{key}"), &format!("registry.k8s.io/kube-{part}"))))
                .chain([image("/machine/kubelet", "ghcr.io/siderolabs/kubelet")])
                .collect()
        }
        Distribution::K0s => vec![
            format!("{as_root} (controllers that are not nodes go first; k0s.new is the k0s release for {to})"),
            "k0s stop && install -m 755 k0s.new \"$(command -v k0s)\" && k0s start".into(),
        ],
        _ => vec![format!("# upgrade {name} to {to} in the way that it was installed, and restart its kubelet")],
    }
}

fn kubeadm(os: &str, node: &StepNode, to: &Version, first: bool) -> Vec<String> {
    let rpm = ["Red Hat", "CentOS", "Rocky", "Alma", "Fedora", "Oracle", "Amazon"].iter().any(|name| os.contains(name));
    let number = format!("{}.{}.{}", to.major, to.minor, to.patch);
    let install = |names: &[&str]| {
        let exact = |joint| names.iter().map(|name| format!("'{name}{joint}{number}-*'")).collect::<Vec<_>>().join(" ");
        if rpm {
            format!("yum install -y {} --disableexcludes=all  # dnf5: --setopt=disable_excludes=*", exact('-'))
        } else {
            format!(
                "apt-get install -y --allow-change-held-packages {} && apt-mark hold {}",
                exact('='),
                names.join(" ")
            )
        }
    };
    let mut lines = Vec::new();
    if let Ok(from) = node.from.parse::<Version>()
        && from.minor != to.minor
    {
        let file = if rpm { "/etc/yum.repos.d/kubernetes.repo" } else { "/etc/apt/sources.list.d/kubernetes.list" };
        lines.push(format!("sed -i 's,/v{}\\.{},/v{}.{},' {file}", from.major, from.minor, to.major, to.minor));
    }
    lines.extend((!rpm).then(|| "apt-get update".into()));
    lines.push(install(&["kubeadm"]));
    lines.push(if first { format!("kubeadm upgrade apply {to}") } else { "kubeadm upgrade node".into() });
    lines.push(install(&["kubelet", "kubectl"]));
    lines.push("systemctl daemon-reload && systemctl restart kubelet".into());
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::{cluster, hop};

    fn step(snapshot: &Snapshot, to: Option<&str>) -> Step {
        node_steps(snapshot, &hop(snapshot, to)).remove(0)
    }

    #[test]
    fn it_waits_until_the_node_reports_the_target() {
        let step = step(&cluster(&[("w1", "v1.33.4")]), Some("v1.34.3"));
        assert!(matches!(state(&cluster(&[("w1", "v1.34.1")]), &step).unwrap(), TaskState::WaitingFor(_)));
        assert!(matches!(state(&cluster(&[]), &step).unwrap(), TaskState::WaitingFor(_)));
        assert_eq!(state(&cluster(&[("w1", "v1.34.3")]), &step).unwrap(), TaskState::Exited(0));
    }

    #[test]
    fn a_roll_waits_for_another_boot() {
        let snapshot = cluster(&[("w1", "v1.33.4")]);
        let step = step(&snapshot, None);
        assert!(matches!(state(&snapshot, &step).unwrap(), TaskState::WaitingFor(_)));
        assert_eq!(state(&snapshot, &step.with_value("boot-id", "earlier")).unwrap(), TaskState::Exited(0));
    }

    #[test]
    fn the_commands_suit_the_distribution_and_the_role() {
        let shown = |distribution, name, to: &str, first| {
            let step = step(&cluster(&[(name, "v1.33.4")]), Some(to));
            instructions(distribution, &step, &step.host().unwrap(), &to.parse().unwrap(), first).join("\n")
        };
        assert!(shown(Distribution::Kubeadm, "cp1", "v1.34.3", true).contains("kubeadm upgrade apply v1.34.3"));
        assert!(shown(Distribution::Kubeadm, "cp2", "v1.34.3", false).contains("kubeadm upgrade node"));
        assert!(!shown(Distribution::Kubeadm, "w1", "v1.33.5", false).contains("sed"));
        assert!(shown(Distribution::K3s, "w1", "v1.34.3+k3s1", false).ends_with("restart k3s-agent"));
        assert!(shown(Distribution::Rke2, "w1", "v1.34.3+rke2r1", false).contains("INSTALL_RKE2_TYPE=agent"));
        assert!(shown(Distribution::Kops, "w;id", "v1.34.3", false).contains("delete instance 'w;id' "));
    }
}
