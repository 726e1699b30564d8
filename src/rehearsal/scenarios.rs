//! The clusters that `--demo` offers.

use anyhow::Context;

use super::sample::Sample;
use super::simulator::Simulator;
use super::{hold, incidents};
use crate::model::{Snapshot, Text};

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    /// The version that it is meant to be taken to.
    pub target: &'static str,
    pub(super) cluster: fn() -> anyhow::Result<Snapshot>,
    /// Lays a fault that shows only once a node is upgraded.
    pub(super) trap: Option<fn(&mut Simulator)>,
    pub incident: Option<Incident>,
}

pub struct Incident {
    pub happened: &'static str,
    pub way_out: &'static str,
}

/// The first is the default.
pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "skew",
        about: "a worker ran ahead, and its network pod crashloops",
        target: "v1.34.3",
        cluster: skew,
        trap: None,
        incident: None,
    },
    Scenario {
        name: "hold",
        about: "the first worker's step breaks a system pod, and the run holds",
        target: "v1.34.3",
        cluster: hold::cluster,
        trap: Some(hold::lay_the_trap),
        incident: Some(Incident {
            happened: "The disk agent's DaemonSet was moved to 2.9.0 months ago, but it is OnDelete, and its pods \
                       still run 2.8.1, which cannot run under the new kubelet. upkeel warns of the old pods. \
                       Upgrade all the same, and approve the first worker: the run holds there.",
            way_out: "At the hold, look at the agent's pods and logs, and at the kubelet's journal. Then roll the \
                      node back. Or apply the fix, which replaces the old pods, and check again.",
        }),
    },
    Scenario {
        name: "k3os-agent-first",
        about: "one Plan for all roles took an agent ahead of its servers",
        target: "v1.20.11+k3s2",
        cluster: incidents::agent_first,
        trap: None,
        incident: Some(Incident {
            happened: "One system-upgrade-controller Plan covered every role. It took worker-2 to 1.20 before the \
                1.19 servers, and that node's networking died.",
            way_out: "Apply the fix, which pauses the Plan. Then upgrade to the agent's version: the plan takes \
                      the servers first, and reads the blocker as resolved by this upgrade.",
        }),
    },
    Scenario {
        name: "k3s-minor-jump",
        about: "a server is about to jump from 1.18 to 1.22",
        target: "v1.22.4+k3s1",
        cluster: incidents::minor_jump,
        trap: None,
        incident: Some(Incident {
            happened: "A server was taken from 1.18 straight to v1.22.4+k3s1, and would not start \
                (k3s-io/k3s#4644).",
            way_out: "Ask for that version. upkeel plans a hop for each minor, servers first in each, and names \
                v1.22.4+k3s1 as a release that has broken upgrades. Ask for 1.22 to get its last patch.",
        }),
    },
    Scenario {
        name: "k3s-two-members",
        about: "two etcd members on one address, and a bad patch",
        target: "v1.21.7+k3s1",
        cluster: incidents::two_members,
        trap: None,
        incident: Some(Incident {
            happened: "Two servers shared one external address, and their etcd tolerated no loss. The agents \
                already ran v1.21.7+k3s1, and the servers would not start on it (k3s-io/k3s#4644).",
            way_out: "Ask for that version, and read the findings. Ask for 1.21 instead to get a good patch. Each \
                server's restart is then an outage that you confirm on its approval prompt.",
        }),
    },
    Scenario {
        name: "kops-two-flannels",
        about: "an upgrade left flannel's DaemonSet in two namespaces",
        target: "v1.25.16",
        cluster: incidents::two_flannels,
        trap: None,
        incident: Some(Incident {
            happened: "The upgrade to 1.25 moved flannel to a namespace of its own and left the old DaemonSet \
                behind. The roll waited 15 minutes on an unready pod and named no cause \
                (kubernetes/kops#15204).",
            way_out: "upkeel names both DaemonSets, and will not arm while the pod fails. Delete the old one, in \
                kube-system, and upgrade.",
        }),
    },
    Scenario {
        name: "kops-old-controller",
        about: "a new control-plane node started an OnDelete DaemonSet's old image",
        target: "v1.22.2",
        cluster: incidents::old_controller,
        trap: None,
        incident: Some(Incident {
            happened: "From 1.21 to 1.22, the first new control-plane node started kops-controller's old image, \
                which crashlooped. The DaemonSet is OnDelete, so nothing replaced its pods.",
            way_out: "upkeel shows both images and the line from the log, and will not arm. Delete the stale pods \
                so that they start from the new image. The plan then holds only the nodes that are left.",
        }),
    },
    Scenario {
        name: "kops-tolerates-all",
        about: "a controller comes back onto each node that is drained",
        target: "v1.22.2",
        cluster: incidents::tolerates_everything,
        trap: None,
        incident: Some(Incident {
            happened: "dns-controller tolerated every taint, the cordon's too. Once evicted it came back onto the \
                drained node, and was orphaned when that node was deleted.",
            way_out: "upkeel warns of it before the run, and in the run notices the pod coming back. Let it \
                tolerate only the control plane's taint, and it moves like any other.",
        }),
    },
    Scenario {
        name: "kops-orphaned-pod",
        about: "a controller's pod is on a node that no longer exists",
        target: "v1.22.2",
        cluster: incidents::orphaned_pod,
        trap: None,
        incident: Some(Incident {
            happened: "dns-controller came back onto cp-0 after its drain, and cp-0 was then deleted. The pod still \
                counts as running, so nothing replaces it.",
            way_out: "upkeel names the pod and the missing node. Delete the pod, so that a new one starts on a \
                      node that exists, and then narrow its tolerations.",
        }),
    },
    Scenario {
        name: "rke1-legacy-crds",
        about: "old Calico CRDs are about to fail the network add-on",
        target: "v1.23.15",
        cluster: incidents::legacy_crds,
        trap: None,
        incident: Some(Incident {
            happened: "Calico's CRDs were created years before, with preserveUnknownFields: true. A patch upgrade \
                brought schemas with defaults, which the API server refuses for such CRDs. This is the \
                cluster before that upgrade.",
            way_out: "upkeel names the CRDs before anything is touched. Set the field to false on each, and \
                upgrade.",
        }),
    },
    Scenario {
        name: "rke1-failed-job",
        about: "the network add-on's Job failed half way through",
        target: "v1.23.15",
        cluster: incidents::failed_network_job,
        trap: None,
        incident: Some(Incident {
            happened: "A patch upgrade failed in the network add-on's Job, because Calico's CRDs had \
                preserveUnknownFields: true. The control plane was upgraded and the workers were not.",
            way_out: "upkeel shows the error from the Job's log and the CRDs behind it, and will not arm. Set the \
                field to false, and the Job's next try succeeds. The plan then holds only the workers.",
        }),
    },
];

pub fn named(name: Option<&str>) -> anyhow::Result<&'static Scenario> {
    SCENARIOS.iter().find(|scenario| name.is_none_or(|name| name == scenario.name)).with_context(|| {
        let known: Vec<_> = SCENARIOS.iter().map(|scenario| scenario.name).collect();
        format!("there is no demo named `{}`. Pick one of: {}", Text::new(name.unwrap_or_default()), known.join(", "))
    })
}

fn skew() -> anyhow::Result<Snapshot> {
    let log = [
        "I0601 01:58:02.113 main.go:211] starting the network agent on worker-3",
        "I0601 01:58:02.240 kube.go:139] waiting for the node controller to sync",
        "E0601 01:58:03.502 main.go:343] failed to set up the pod network: the kubelet gave no pod address range",
    ];
    Sample::kubeadm(3, 3, "v1.33.4")
        .kubelet("worker-3", "v1.34.3")
        .crashloop("worker-3", &log)
        .app("shop", "web", &["worker-1", "worker-1", "worker-2"])
        .pdb("shop", "web", 1)
        .app("shop", "search", &["worker-1", "worker-2"])
        .app("shop", "checkout", &["worker-1", "worker-2"])
        .pdb("shop", "checkout", 1)
        .build()
}
