//! Every kind of finding. The ids are a promise: waivers and scripts name them.

macro_rules! ids {
    ($($name:ident = $id:literal $many:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Id {$($name),*}

        impl Id {
            pub const ALL: &[Id] = &[$(Id::$name),*];

            pub fn as_str(self) -> &'static str {
                match self {$(Self::$name => $id,)*}
            }

            /// The title for several at once, with `{n}` for their number.
            pub(super) fn many(self) -> &'static str {
                match self {$(Self::$name => $many,)*}
            }
        }
    };
}

// Among findings of one severity, this is the order in which they are shown and in which causes claim symptoms.
ids! {
    KubeletAhead = "kubelet-ahead" "{n} nodes are ahead of the API server";
    KubeletTooOld = "kubelet-too-old" "{n} nodes are too far behind the API server";
    ApiServerSkew = "api-server-skew" "The API servers are more than one minor apart";
    ControllerSkew = "controller-skew" "{n} control-plane components are outside the allowed skew";
    KubeProxySkew = "kube-proxy-skew" "kube-proxy is outside the allowed skew on {n} nodes";
    EtcdQuorum = "etcd-quorum" "{n} etcd members are down, and quorum is at stake";
    ApiNotReady = "api-not-ready" "The API server fails {n} readiness checks";
    RuntimeUnsupported = "runtime-unsupported" "{n} nodes have a container runtime that will not work";
    EtcdUpgrade = "etcd-upgrade-unsafe" "etcd cannot safely be upgraded";
    CoreDnsMigration = "coredns-migration" "kubeadm cannot migrate CoreDNS";
    RemovedFlag = "removed-flag" "{n} components use flags that are removed";
    PodOnMissingNode = "pod-on-missing-node" "{n} pods are bound to nodes that no longer exist";
    NodeNotReady = "node-not-ready" "{n} nodes are not Ready";
    DuplicateComponent = "duplicate-component" "{n} components run twice on the same nodes";
    OldRevision = "daemonset-old-revision" "{n} OnDelete DaemonSets have pods of an old revision";
    CrdPreservesUnknownFields = "crd-preserves-unknown-fields" "{n} CRDs still have preserveUnknownFields: true";
    CrdStaleVersion = "crd-stale-stored-version" "{n} CRDs list an old stored version";
    Corefile = "corefile-outdated" "The Corefile has {n} directives that CoreDNS has dropped";
    RolloutStuck = "rollout-stuck" "{n} system rollouts have no ready new pod";
    NodePressure = "node-pressure" "{n} nodes are short of disk, memory or process ids";
    SystemPodFailing = "system-pod-failing" "{n} system workloads are failing";
    SystemImagePull = "system-image-pull" "{n} system workloads cannot pull their images";
    SystemPodUnschedulable = "system-pod-unschedulable" "{n} system workloads cannot be scheduled";
    PodNetwork = "pod-network-broken" "Pods cannot get a network on {n} nodes";
    AddonJob = "addon-job-failing" "{n} add-on Jobs are failing";
    WebhookDown = "webhook-unavailable" "{n} webhooks that fail closed cannot be reached";
    WebhookSelfLock = "webhook-locks-itself-out" "{n} webhooks can lock out their own only pod";
    ConversionDown = "conversion-webhook-unavailable" "{n} CRDs have a conversion webhook that is down";
    AggregatedApi = "aggregated-api-unavailable" "{n} aggregated APIs are unavailable";
    PlanTarget = "plan-bad-target" "{n} upgrade Plans skip a minor or downgrade";
    PlanOrder = "plan-agents-first" "{n} upgrade Plans can reach agents before servers";
    PlanActive = "plan-active" "{n} upgrade Plans may change nodes on their own";
    UpgradeJob = "upgrade-job-failed" "{n} upgrade Jobs have failed";
    EtcdMember = "etcd-member-unhealthy" "{n} etcd members are unhealthy";
    EtcdNoSpare = "etcd-tolerates-no-loss" "etcd tolerates no loss";
    SharedAddress = "shared-external-address" "{n} external addresses are shared by servers";
    AgentPatchAhead = "agent-patch-ahead" "{n} workers are on a newer patch than their servers";
    PdbNever = "budget-never-allows" "{n} PDBs can never allow an eviction";
    PdbSpent = "budget-spent" "{n} PDBs are used up by unready pods";
    PdbOverlap = "budget-overlap" "{n} sets of PDBs cover the same pods";
    PdbNotReleased = "budget-not-released" "{n} operator-managed PDBs still hold a cordoned node";
    PdbOperator = "budget-operator-managed" "{n} PDBs at zero are their operators' to release";
    StuckTerminating = "pod-stuck-terminating" "{n} pods are stuck Terminating";
    ToleratesCordon = "pod-tolerates-cordon" "{n} workloads tolerate the cordon";
    VolumeStranded = "volume-unreachable" "{n} volumes are allowed on no node that takes pods";
    VolumeAttachment = "volume-on-missing-node" "{n} volumes are attached to nodes that no longer exist";
    VolumePlugin = "volume-plugin-removed" "{n} volumes use an in-tree plugin that is removed";
    VolumePins = "volume-pins-pod" "{n} workloads are tied to one node by a volume";
    Storage = "storage-unhealthy" "{n} storage objects are unhealthy";
    RemovedApi = "removed-api" "{n} APIs in use are removed by the target";
    ClientIncompatible = "client-incompatible" "{n} workloads fail on an API that they no longer understand";
    OneVersion = "fails-on-one-version" "{n} workloads fail only on one version's nodes";
    LabelRemoved = "node-label-removed" "{n} workloads depend on the old master label or taint";
    StartupTaint = "startup-taint" "{n} nodes still have a startup taint";
    DiskFilling = "node-disk-filling" "{n} nodes cannot free enough disk";
    CsrPending = "kubelet-csr-pending" "{n} nodes wait for a serving certificate";
    CgroupV1 = "cgroup-v1" "{n} nodes probably use cgroup v1";
    KnownBad = "known-bad-release" "The target is a release that has broken upgrades";
    KubeletAtLimit = "kubelet-at-limit" "{n} nodes must catch up before the servers move on";
    ComponentBehind = "component-behind" "{n} components were left on an old version";
    Unprotected = "critical-service-exposed" "{n} critical services run on a single node";
    ReplacementStalled = "replacement-stalled" "{n} autoscaled nodes have not been replaced";
    NodeTaken = "node-taken" "{n} nodes are being taken out of service by others";
    OtherActor = "other-actor" "{n} other systems can take nodes out of service";
    ManagedElsewhere = "managed-elsewhere" "Another system owns this cluster's upgrades";
    HalfDone = "upgrade-half-done" "An upgrade is half done";
    NodeCordoned = "node-cordoned" "{n} nodes are cordoned";
    WorkloadFailing = "workload-failing" "{n} applications have failing pods";
    EmptyDir = "drain-loses-emptydir" "{n} workloads lose emptyDir data in a drain";
    Unmanaged = "drain-loses-pod" "{n} pods have no controller to bring them back";
    SteppingStone = "stepping-stone" "The upgrade needs a stepping stone";
    EndOfLife = "end-of-life" "{n} versions are past their end of life";
    NewerPatch = "newer-patch" "{n} newer patches are out";
    Prerelease = "target-prerelease" "The target is a pre-release";
    BeyondData = "target-beyond-data" "The target is newer than the built-in data";
    VersionUnknown = "version-unknown" "{n} versions cannot be read";
    NotRead = "not-read" "{n} kinds could not be read";
    IncompleteInput = "incomplete-input" "{n} parts of the input are missing";
    Undecodable = "undecodable" "{n} objects could not be decoded";
    NotCollected = "not-collected" "{n} kinds are not in the input";
    WaiverExpired = "waiver-expired" "{n} waivers have expired";
}

/// The findings that a plan or a driver's preflight makes.
const MADE_ELSEWHERE: &str = "\
    control-plane-elsewhere plan-leaves-behind plan-out-of-order target-downgrade target-foreign target-unreachable \
    artifacts-unusable certificates-unread driver-untried hook-without-node images-missing install-method \
    installation-differs installation-read-only installation-unknown kops-cluster kops-pending-update kops-program \
    kops-spec kubeadm-admin-conf kubeadm-patches-missing kubelet-flag-removed no-snapshot node-certificate-expired \
    node-certificate-expiring node-disk-full node-program-missing package-manager-interrupted plan-cannot-reach-node \
    plan-controller preflight-failed rke1-all-nodes rke1-files rke1-new-nodes rke1-no-drain rke1-nodes rke1-pace \
    rke1-program rke1-version snapshot-impossible ssh-host-key-changed ssh-login ssh-sudo ssh-wrong-machine \
    static-pod-edited target-unavailable \
    add-on-edited kops-group-label kubelet-edited manifest-copy plan-older-build repository-key rke1-drain-input setting-refused";

impl Id {
    /// The id of every finding, whatever makes it.
    pub fn every_name() -> impl Iterator<Item = &'static str> {
        Self::ALL.iter().map(|id| id.as_str()).chain(MADE_ELSEWHERE.split(' '))
    }

    pub fn named(id: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.as_str() == id)
    }

    /// Whether it guards the rule of order, and so cannot be waived.
    pub fn guards_order(self) -> bool {
        matches!(self, Self::KubeletAhead | Self::ApiServerSkew | Self::EtcdQuorum)
    }
}
