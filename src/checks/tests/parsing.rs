//! What the checks pick out of the cluster's own text.

use proptest::prelude::*;
use serde_json::json;

use super::builder::*;
use crate::checks::{Finding, Id};
use crate::model::{Kind, ReadState};

fn finding(cluster: &ClusterBuilder, id: &str) -> Option<Finding> {
    cluster.diagnosis().findings.into_iter().find(|finding| finding.id == id)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn a_runtimes_version_is_compared_by_number(minor in 0..14, start in "v?", rest in r"(\.[0-9]{1,2}(-0ubuntu1~22|\+azure)?)?") {
        let runtime = json!({"containerRuntimeVersion": format!("containerd://{start}1.{minor}{rest}")});
        let cluster = ClusterBuilder::at("v1.25.3").set("Node", "w1", json!({"status": {"nodeInfo": runtime}})).to("v1.26.1");
        prop_assert_eq!(finding(&cluster, "runtime-unsupported").is_some(), minor < 6);
    }

    #[test]
    fn a_removed_gate_is_found_anywhere_in_its_list_and_by_its_whole_name(
        gates in prop::collection::vec("(A|TTLAfterFinished|TTLAfterFinishedToo)=(true|false)", 0..4),
    ) {
        let command = ["kube-apiserver".to_owned(), format!("--feature-gates={}", gates.join(","))];
        let container = json!({"name": "kube-apiserver", "image": "kube-apiserver:v1.24.3", "command": command});
        let cluster = ClusterBuilder::kubeadm("v1.24.3").pods("kube-system/kube-apiserver*", json!({"spec": {"containers": [container]}}));
        let is_set = gates.iter().any(|gate| gate.starts_with("TTLAfterFinished="));
        prop_assert_eq!(finding(&cluster.to("v1.25.3"), "removed-flag").is_some(), is_set);
    }

    #[test]
    fn servers_share_an_address_if_any_entry_of_their_lists_is_the_same(
        lists in prop::array::uniform2(prop::collection::vec(r"192\.0\.2\.1{1,3}", 1..3)),
    ) {
        let server = |cluster: ClusterBuilder, (name, list): (&str, &Vec<String>)| {
            let labels = json!({"node-role.kubernetes.io/control-plane": "true"});
            cluster.set("Node", name, json!({"metadata": {"labels": labels, "annotations": {"k3s.io/external-ip": list.join(",")}}}))
        };
        let cluster = ["w1", "w2"].into_iter().zip(&lists).fold(ClusterBuilder::k3s("v1.30.2+k3s1"), server);
        let is_shared = lists[0].iter().any(|address| lists[1].contains(address));
        prop_assert_eq!(finding(&cluster, "shared-external-address").is_some(), is_shared);
    }

    #[test]
    fn a_system_is_known_by_its_whole_version(number in "2|2023|20", rest in r"|\.1| \(Karoo\)") {
        let system = json!({"status": {"nodeInfo": {"osImage": format!("Amazon Linux {number}{rest}")}}});
        let cluster = ClusterBuilder::at("v1.34.3").set("Node", "w1", system).to("v1.35.0");
        prop_assert_eq!(finding(&cluster, Id::CgroupV1.as_str()).is_some(), number == "2");
    }

    #[test]
    fn a_webhook_is_named_from_the_event_that_it_caused(name in r"[a-z]{1,8}(\.[a-z-]{1,8}){2}", cause in "[a-z\" ]{0,12}") {
        let message = format!("Error creating: Internal error occurred: failed calling webhook \"{name}\": {cause}");
        let cluster = ClusterBuilder::new().event("ReplicaSet", "shop/web-h", "FailedCreate", &message, 30).with(|snapshot| {
            let kinds = [Kind::MutatingWebhookConfiguration, Kind::ValidatingWebhookConfiguration];
            kinds.into_iter().for_each(|kind| snapshot.set_state(kind, ReadState::NotCollected));
        });
        let title = finding(&cluster, "webhook-unavailable").map(|finding| finding.title);
        prop_assert_eq!(title, Some(format!("Webhook {name} is down and blocks new pods")));
    }
}
