//! What an operator runs by hand, for each distribution.

use super::payload::ManualPayload;
use crate::drivers::k3s::Product;
use crate::drivers::kops::STAGED_FROM;
use crate::drivers::script::quote;
use crate::drivers::{Step, StepNode};
use crate::model::{Distribution, Role, Version};

/// Lines to paste: every value from the cluster is quoted, and what is not a command is a comment.
pub fn instructions(
    distribution: Distribution,
    step: &Step,
    node: &StepNode,
    to: &Version,
    first: bool,
) -> Vec<String> {
    let payload = ManualPayload::of(step);
    let name = quote(&node.name);
    let as_root = format!("# on {name}, as root:");
    let worker = node.role == Role::Worker;
    let in_url = to.to_string().replace('+', "%2B");
    match distribution {
        Distribution::Kubeadm => [vec![as_root], kubeadm(&payload.os, node, to, first)].concat(),
        Distribution::K3s => {
            let arch = payload.architecture.as_str();
            let (binary, sums) = (quote(&Product::K3s.release_file(arch)), quote(&format!("sha256sum-{arch}.txt")));
            let release = format!("{}/{in_url}", Product::K3s.download(&Default::default()));
            vec![
                format!("{as_root} (not the installer, which would rewrite the unit and its environment)"),
                format!("cd \"$(mktemp -d)\" && curl -fLO {release}/{binary} -O {release}/{sums} &&"),
                format!("grep ' '{binary}'$' {sums} | sha256sum -c &&"),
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
            // The operator's kops may be no newer than the target.
            let is_staged = !worker && to.minor >= STAGED_FROM;
            let roles = if is_staged { " --instance-group-roles=control-plane,apiserver" } else { "" };
            let mut lines = Vec::new();
            if first {
                let feature =
                    if to.minor < 25 { "KOPS_FEATURE_FLAGS=\"$KOPS_FEATURE_FLAGS,SpecOverrideFlag\" " } else { "" };
                lines.push(format!("{feature}kops edit cluster --set spec.kubernetesVersion={}", numbers(to)));
            }
            lines.push("# This applies every pending edit of the spec. Read what it says without --yes first:".into());
            lines.push(format!("kops update cluster{roles} --create-kube-config=false --yes"));
            lines.push(format!("kops delete instance {name} --surge=false --yes"));
            lines
        }
        Distribution::Rke1 => vec![
            format!(
                "# RKE1 cannot upgrade one node. Set kubernetes_version in cluster.yml to its release of {to}, then:"
            ),
            "rke up --config cluster.yml".into(),
        ],
        // Where the images are set depends on the Talos that wrote the configuration, and a registry may be private.
        Distribution::Talos => {
            let images = if worker {
                "kubelet image"
            } else {
                "kube-apiserver, kube-controller-manager, kube-scheduler and kubelet images"
            };
            vec![
                format!("# change the version in the tag of the {images} to {to}, and keep the rest:"),
                format!("talosctl -n {} edit machineconfig --mode=no-reboot", quote(&node.address)),
            ]
        }
        Distribution::K0s => vec![
            format!("{as_root} (controllers that are not nodes go first; k0s.new is the k0s release for {to})"),
            "k0s stop && install -m 755 k0s.new \"$(command -v k0s)\" && k0s start".into(),
        ],
        _ => vec![format!("# upgrade {name} to {to} in the way that it was installed, and restart its kubelet")],
    }
}

fn numbers(version: &Version) -> String {
    format!("{}.{}.{}", version.major, version.minor, version.patch)
}

fn kubeadm(os: &str, node: &StepNode, to: &Version, first: bool) -> Vec<String> {
    let rpm = ["Red Hat", "CentOS", "Rocky", "Alma", "Fedora", "Oracle", "Amazon"].iter().any(|name| os.contains(name));
    let number = numbers(to);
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
    use crate::drivers::steps::node_steps;
    use crate::drivers::testing::{SHELL_SYNTAX, cluster, hop, runs_something_planted};

    #[test]
    fn the_commands_suit_the_distribution_and_the_role() {
        let shown = |distribution, name, to: &str, first| {
            let snapshot = cluster(&[(name, "v1.33.4")]);
            let step = node_steps(&snapshot, &hop(&snapshot, Some(to))).remove(0);
            instructions(distribution, &step, &step.host().unwrap(), &to.parse().unwrap(), first).join("\n")
        };
        assert!(shown(Distribution::Kubeadm, "cp1", "v1.34.3", true).contains("kubeadm upgrade apply v1.34.3"));
        assert!(shown(Distribution::Kubeadm, "cp2", "v1.34.3", false).contains("kubeadm upgrade node"));
        assert!(!shown(Distribution::Kubeadm, "w1", "v1.33.5", false).contains("sed"));
        assert!(shown(Distribution::K3s, "w1", "v1.34.3+k3s1", false).ends_with("restart k3s-agent"));
        assert!(shown(Distribution::Rke2, "w1", "v1.34.3+rke2r1", false).contains("INSTALL_RKE2_TYPE=agent"));
        assert!(shown(Distribution::Kops, "w;id", "v1.34.3", false).contains("delete instance 'w;id' "));
    }

    #[test]
    fn nothing_from_the_cluster_runs_when_the_lines_are_pasted() {
        use Distribution::*;
        for (name, first) in [(format!("cp{SHELL_SYNTAX}"), true), (SHELL_SYNTAX.into(), false)] {
            let snapshot = cluster(&[(&name, SHELL_SYNTAX)]);
            let step = node_steps(&snapshot, &hop(&snapshot, Some("v1.34.3"))).remove(0);
            let step = step.with_payload(&ManualPayload {
                architecture: SHELL_SYNTAX.into(),
                os: SHELL_SYNTAX.into(),
                ..ManualPayload::default()
            });
            let node = StepNode { address: SHELL_SYNTAX.into(), ..step.host().unwrap() };
            for distribution in [Kubeadm, K3s, K3os, Rke2, Rke1, Kops, Talos, K0s, Unknown] {
                for line in instructions(distribution, &step, &node, &Version::new(1, 34, 3), first) {
                    // Each part is tried, though the one before it found no program.
                    assert!(!runs_something_planted(line.replace("&&", ";").trim_end_matches(';')), "{line}");
                }
            }
        }
    }
}
