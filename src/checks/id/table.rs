//! Every finding's id. The names are a promise: waivers and scripts use them.

use super::Waivability::{NoWaiver, Waivable};
use super::{Category::*, IdRow, ResolvedWhen::*};
use crate::model::Text;

macro_rules! ids {
    (
        checks {$($check:ident = $name:literal, $waivability:expr, $resolved_when:expr, $category:expr, $many:literal;)*}
        others {$($other:ident = $other_name:literal, $other_waivability:expr;)*}
    ) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Id {
            $($check,)*
            $($other,)*
            /// From a waiver with a slip in it, or a journal that another version wrote.
            Unrecognized(Text),
        }

        impl Id {
            pub const ALL: &[Id] = &[$(Id::$check,)* $(Id::$other,)*];

            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$check => $name,)*
                    $(Self::$other => $other_name,)*
                    Self::Unrecognized(name) => name,
                }
            }

            pub(super) fn row(&self) -> IdRow {
                enum Position {$($check),*}
                match self {
                    $(Self::$check => IdRow {
                        position: Position::$check as usize,
                        waivability: $waivability,
                        resolved_when: $resolved_when,
                        category: $category,
                        many: $many,
                    },)*
                    $(Self::$other => IdRow::not_a_check($other_waivability),)*
                    Self::Unrecognized(_) => IdRow::not_a_check(Waivable),
                }
            }
        }
    };
}

ids! {
    // The columns are those of `IdRow`. Causes come before their symptoms.
    checks {
        KubeletAhead = "kubelet-ahead", NoWaiver, KubeletsSupported, ControlPlane,
            "{n} nodes are ahead of the API server";
        KubeletTooOld = "kubelet-too-old", Waivable, KubeletsSupported, Other,
            "{n} nodes are too far behind the API server";
        ApiServerSkew = "api-server-skew", NoWaiver, ApiServersLevel, ControlPlane,
            "The API servers are more than one minor apart";
        ControllerSkew = "controller-skew", Waivable, ComponentsLevel, Other,
            "{n} control-plane components are outside the allowed skew";
        KubeProxySkew = "kube-proxy-skew", Waivable, ComponentsLevel, Other,
            "kube-proxy is outside the allowed skew on {n} nodes";
        EtcdQuorum = "etcd-quorum", NoWaiver, Never, ControlPlane, "{n} etcd members are down, and quorum is at stake";
        ApiNotReady = "api-not-ready", Waivable, Never, ControlPlane, "The API server fails {n} readiness checks";
        RuntimeUnsupported = "runtime-unsupported", Waivable, Never, Other,
            "{n} nodes have a container runtime that will not work";
        EtcdUpgrade = "etcd-upgrade-unsafe", Waivable, Never, Other, "etcd cannot safely be upgraded";
        CoreDnsMigration = "coredns-migration", Waivable, Never, Other, "kubeadm cannot migrate CoreDNS";
        RemovedFlag = "removed-flag", Waivable, Never, Other, "{n} components use flags that are removed";
        KubeadmState = "kubeadm-state", Waivable, Never, Other, "{n} parts of kubeadm's state are missing or wrong";
        AddOnBreaks = "add-on-breaks", Waivable, Never, Other, "{n} add-ons do not work on the way to the target";
        NodeRenamed = "node-renamed", Waivable, Never, Other, "{n} nodes have come back under other names";
        PodSecurity = "pod-security-refuses", Waivable, Never, Workload,
            "Pod Security will refuse the pods of {n} workloads";
        Quota = "quota-refuses", Waivable, Never, Workload, "Quotas will refuse the pods of {n} workloads";
        NeedsMissing = "pod-needs-missing-object", Waivable, Never, Workload, "{n} objects that pods need are gone";
        ImageWithdrawn = "image-withdrawn", Waivable, Never, Workload, "{n} sets of images have been withdrawn";
        PodOnMissingNode = "pod-on-missing-node", Waivable, Never, Workload,
            "{n} pods are bound to nodes that no longer exist";
        NodeNotReady = "node-not-ready", Waivable, Never, Node, "{n} nodes are not Ready";
        DuplicateComponent = "duplicate-component", Waivable, Never, Other,
            "{n} components run twice on the same nodes";
        OldRevision = "daemonset-old-revision", Waivable, Never, Other,
            "{n} OnDelete DaemonSets have pods of an old revision";
        CrdPreservesUnknownFields = "crd-preserves-unknown-fields", Waivable, Never, Other,
            "{n} CRDs still have preserveUnknownFields: true";
        CrdStaleVersion = "crd-stale-stored-version", Waivable, Never, Other, "{n} CRDs list an old stored version";
        Corefile = "corefile-outdated", Waivable, Never, Other,
            "The Corefile has {n} directives that CoreDNS has dropped";
        RolloutStuck = "rollout-stuck", Waivable, Never, Other, "{n} system rollouts have no ready new pod";
        NodePressure = "node-pressure", Waivable, Never, Node, "{n} nodes are short of disk, memory or process ids";
        SystemPodFailing = "system-pod-failing", Waivable, Never, SystemPod, "{n} system workloads are failing";
        SystemImagePull = "system-image-pull", Waivable, Never, SystemPod,
            "{n} system workloads cannot pull their images";
        SystemPodUnschedulable = "system-pod-unschedulable", Waivable, Never, Other,
            "{n} system workloads cannot be scheduled";
        PodNetwork = "pod-network-broken", Waivable, Never, Node, "Pods cannot get a network on {n} nodes";
        AddonJob = "addon-job-failing", Waivable, Never, Other, "{n} add-on Jobs are failing";
        WebhookDown = "webhook-unavailable", Waivable, Never, Other, "{n} webhooks that fail closed cannot be reached";
        WebhookSelfLock = "webhook-locks-itself-out", Waivable, Never, Other,
            "{n} webhooks can lock out their own only pod";
        ConversionDown = "conversion-webhook-unavailable", Waivable, Never, Other,
            "{n} CRDs have a conversion webhook that is down";
        AggregatedApi = "aggregated-api-unavailable", Waivable, Never, Other, "{n} aggregated APIs are unavailable";
        PodsMissing = "pods-missing", Waivable, Never, Other, "{n} workloads lack pods that they cannot create";
        NodeLacksPod = "node-lacks-pod", Waivable, Never, Other, "{n} pods are missing from some nodes";
        NodeOlderCopy = "node-runs-older-copy", Waivable, Never, Other, "{n} programs are older on some nodes";
        UpgraderStuck = "upgrader-stuck", Waivable, Never, Other, "Another upgrader is stuck on {n} objects";
        PlanTarget = "plan-bad-target", Waivable, Never, Other, "{n} upgrade Plans skip a minor or downgrade";
        PlanOrder = "plan-agents-first", Waivable, Never, Other, "{n} upgrade Plans can reach agents before servers";
        PlanActive = "plan-active", Waivable, Never, Other, "{n} upgrade Plans may change nodes on their own";
        UpgradeJob = "upgrade-job-failed", Waivable, Never, Other, "{n} upgrade Jobs have failed";
        EtcdMember = "etcd-member-unhealthy", Waivable, Never, ControlPlane, "{n} etcd members are unhealthy";
        EtcdNoSpare = "etcd-tolerates-no-loss", Waivable, Never, Other, "etcd tolerates no loss";
        SharedAddress = "shared-external-address", Waivable, Never, Other,
            "{n} external addresses are shared by control-plane nodes";
        AgentPatchAhead = "agent-patch-ahead", Waivable, ApiServersCatchUp, Other,
            "{n} workers are on a newer patch than the control plane";
        LastReplica = "volume-last-replica", Waivable, Never, Other, "{n} nodes have the last replica of a volume";
        PdbNever = "budget-never-allows", Waivable, Never, Workload, "{n} PDBs can never allow an eviction";
        PdbSpent = "budget-spent", Waivable, Never, Workload, "{n} PDBs are used up by unready pods";
        PdbOverlap = "budget-overlap", Waivable, Never, Workload, "{n} sets of PDBs cover the same pods";
        PdbNotReleased = "budget-not-released", Waivable, Never, Other,
            "{n} operator-managed PDBs still hold a cordoned node";
        PdbOperator = "budget-operator-managed", Waivable, Never, Other,
            "{n} PDBs at zero are their operators' to release";
        ChangedForDrain = "changed-for-drain", Waivable, Never, Other, "{n} objects are changed for a drain by upkeel";
        StuckTerminating = "pod-stuck-terminating", Waivable, Never, Workload, "{n} pods are stuck Terminating";
        ToleratesCordon = "pod-tolerates-cordon", Waivable, Never, Workload, "{n} workloads tolerate the cordon";
        VolumeStranded = "volume-unreachable", Waivable, Never, Other,
            "{n} volumes are allowed on no node that takes pods";
        VolumeAttachment = "volume-on-missing-node", Waivable, Never, Workload,
            "{n} volumes are attached to nodes that no longer exist";
        VolumePlugin = "volume-plugin-removed", Waivable, Never, Other,
            "{n} volumes use an in-tree plugin that is removed";
        VolumePins = "volume-pins-pod", Waivable, Never, Other, "{n} workloads are tied to one node by a volume";
        Storage = "storage-unhealthy", Waivable, Never, Workload, "{n} storage objects are unhealthy";
        RemovedApi = "removed-api", Waivable, Never, Other, "{n} APIs in use are removed by the target";
        AddOnOutOfRange = "add-on-out-of-range", Waivable, Never, Other, "{n} add-ons are outside their makers' ranges";
        ClientIncompatible = "client-incompatible", Waivable, Never, Other,
            "{n} workloads fail on an API that they no longer understand";
        OneVersion = "fails-on-one-version", Waivable, Never, Workload,
            "{n} workloads fail only on one version's nodes";
        LabelRemoved = "node-label-removed", Waivable, Never, Other,
            "{n} workloads depend on the old master label or taint";
        LabelByHand = "node-label-set-by-hand", Waivable, Never, Other,
            "{n} node labels will be lost with their machines";
        VolumeOutlived = "volume-outlived-node", Waivable, Never, Other,
            "{n} local volumes are older than their machines";
        ServersDisagree = "api-servers-disagree", Waivable, Never, Other, "The API servers disagree on {n} settings";
        HelmPending = "helm-release-stuck", Waivable, Never, Other, "{n} Helm releases are stuck half way";
        WebhookOverreach = "webhook-covers-control-plane", Waivable, Never, Other,
            "{n} webhooks can keep a new control plane from starting";
        ReleaseChanges = "release-changes", Waivable, Never, Other, "{n} things in use change on the way to the target";
        LogComplains = "log-shows-trouble", Waivable, Never, Other,
            "{n} components are Ready, and their logs show trouble";
        StartupTaint = "startup-taint", Waivable, Never, Node, "{n} nodes still have a startup taint";
        DiskFilling = "node-disk-filling", Waivable, Never, Other, "{n} nodes cannot free enough disk";
        CsrPending = "kubelet-csr-pending", Waivable, Never, Node, "{n} nodes wait for a certificate";
        CsrUnanswered = "csr-unanswered", Waivable, Never, Other, "{n} requests for certificates are unanswered";
        CgroupV1 = "cgroup-v1", Waivable, Never, Other, "{n} nodes probably use cgroup v1";
        KnownBad = "known-bad-release", Waivable, Never, Other, "The target is a release that has broken upgrades";
        KubeletAtLimit = "kubelet-at-limit", Waivable, KubeletsClearOfLimit, Other,
            "{n} nodes must catch up before the control plane moves on";
        ComponentBehind = "component-behind", Waivable, Never, Other, "{n} components were left on an old version";
        Unprotected = "critical-service-exposed", Waivable, Never, Other, "{n} critical services run on a single node";
        ReplacementStalled = "replacement-stalled", Waivable, Never, Other,
            "{n} autoscaled nodes have not been replaced";
        NodeTaken = "node-taken", Waivable, Never, Other, "{n} nodes are being taken out of service by others";
        OtherActor = "other-actor", Waivable, Never, Other, "{n} other systems can take nodes out of service";
        ManagedElsewhere = "managed-elsewhere", Waivable, Never, Other, "Another system owns this cluster's upgrades";
        HalfDone = "upgrade-half-done", Waivable, KubeletsLevel, Other, "An upgrade is half done";
        NodeCordoned = "node-cordoned", Waivable, Never, Other, "{n} nodes are cordoned";
        WorkloadFailing = "workload-failing", Waivable, Never, Other, "{n} applications have failing pods";
        WebhookEvictions = "webhook-decides-evictions", Waivable, Never, Other, "{n} webhooks have a say in evictions";
        RepeatedEvent = "repeated-event", Waivable, Never, Other, "{n} kinds of warning event keep coming";
        Unguarded = "workload-has-no-budget", Waivable, Never, Other,
            "{n} workloads have no PDB, so one drain after another can take every replica";
        EmptyDir = "drain-loses-emptydir", Waivable, Never, Other, "{n} workloads lose emptyDir data in a drain";
        Unmanaged = "drain-loses-pod", Waivable, Never, Other, "{n} pods have no controller to bring them back";
        SteppingStone = "stepping-stone", Waivable, Never, Other, "The upgrade needs a stepping stone";
        AddOnRetired = "add-on-retired", Waivable, Never, Other, "{n} add-ons are retired";
        AddOnUnknown = "add-on-unknown", Waivable, Never, Other, "Whether {n} add-ons work on the way is unknown";
        EndOfLife = "end-of-life", Waivable, Never, Other, "{n} versions are past their end of life";
        NewerPatch = "newer-patch", Waivable, Never, Other, "{n} newer patches are out";
        Prerelease = "target-prerelease", Waivable, Never, Other, "The target is a pre-release";
        BeyondData = "target-beyond-data", Waivable, Never, Other, "The target is newer than the built-in data";
        VersionUnknown = "version-unknown", Waivable, Never, Other, "{n} versions cannot be read";
        NotRead = "not-read", Waivable, Never, Other, "{n} kinds could not be read";
        IncompleteInput = "incomplete-input", Waivable, Never, Other, "{n} parts of the input are missing";
        Undecodable = "undecodable", Waivable, Never, Other, "{n} objects could not be decoded";
        NotCollected = "not-collected", Waivable, Never, Other, "{n} kinds are not in the input";
        WaiverExpired = "waiver-expired", Waivable, Never, Other, "{n} waivers have expired";
    }
    // Made by the plan, or by a driver's preflight and its scripts.
    others {
        // The plan
        TargetDowngrade = "target-downgrade", NoWaiver;
        TargetForeign = "target-foreign", NoWaiver;
        TargetUnreachable = "target-unreachable", NoWaiver;
        PlanOutOfOrder = "plan-out-of-order", NoWaiver;
        PlanLeavesBehind = "plan-leaves-behind", Waivable;
        ControlPlaneElsewhere = "control-plane-elsewhere", Waivable;
        // Several drivers
        PreflightFailed = "preflight-failed", Waivable;
        TargetUnavailable = "target-unavailable", Waivable;
        NoSnapshot = "no-snapshot", Waivable;
        KubeletFlagRemoved = "kubelet-flag-removed", Waivable;
        SettingRefused = "setting-refused", Waivable;
        HookWithoutNode = "hook-without-node", Waivable;
        // Drivers that use SSH
        SshLogin = "ssh-login", Waivable;
        SshHostKeyChanged = "ssh-host-key-changed", Waivable;
        SshSudo = "ssh-sudo", Waivable;
        SshWrongMachine = "ssh-wrong-machine", Waivable;
        NodeProgramMissing = "node-program-missing", Waivable;
        NodeDiskFull = "node-disk-full", Waivable;
        NodeCertificateExpired = "node-certificate-expired", Waivable;
        NodeCertificateExpiring = "node-certificate-expiring", Waivable;
        CertificatesUnread = "certificates-unread", Waivable;
        // kubeadm
        InstallMethod = "install-method", Waivable;
        DriverUntried = "driver-untried", Waivable;
        PackageManagerInterrupted = "package-manager-interrupted", Waivable;
        RepositoryKey = "repository-key", Waivable;
        KubeadmAdminConf = "kubeadm-admin-conf", Waivable;
        KubeadmPatchesMissing = "kubeadm-patches-missing", Waivable;
        ManifestCopy = "manifest-copy", Waivable;
        StaticPodEdited = "static-pod-edited", Waivable;
        KubeletEdited = "kubelet-edited", Waivable;
        AddOnEdited = "add-on-edited", Waivable;
        SnapshotImpossible = "snapshot-impossible", Waivable;
        // k3s and RKE2
        InstallationUnknown = "installation-unknown", Waivable;
        InstallationDiffers = "installation-differs", Waivable;
        InstallationReadOnly = "installation-read-only", Waivable;
        ArtifactsUnusable = "artifacts-unusable", Waivable;
        ImagesMissing = "images-missing", Waivable;
        // system-upgrade-controller
        PlanController = "plan-controller", Waivable;
        PlanCannotReachNode = "plan-cannot-reach-node", Waivable;
        PlanOlderBuild = "plan-older-build", Waivable;
        // kOps
        KopsProgram = "kops-program", Waivable;
        KopsCluster = "kops-cluster", Waivable;
        KopsGroupLabel = "kops-group-label", Waivable;
        KopsSpec = "kops-spec", Waivable;
        KopsPendingUpdate = "kops-pending-update", Waivable;
        // RKE1
        Rke1Program = "rke1-program", Waivable;
        Rke1Files = "rke1-files", Waivable;
        Rke1Version = "rke1-version", Waivable;
        Rke1Nodes = "rke1-nodes", Waivable;
        Rke1NewNodes = "rke1-new-nodes", Waivable;
        Rke1AllNodes = "rke1-all-nodes", Waivable;
        Rke1Pace = "rke1-pace", Waivable;
        Rke1NoDrain = "rke1-no-drain", Waivable;
        Rke1DrainInput = "rke1-drain-input", Waivable;
    }
}
