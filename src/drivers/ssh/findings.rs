//! What the nodes' scripts report, folded into findings.

use std::collections::BTreeSet;

use super::login::is_same_host;
use super::shell::LoginError;
use crate::checks::{Finding, Fix, Id, Severity, data};
use crate::drivers::{Preflight, StepNode};
use crate::model::{ObjectRef, Snapshot, Text, Version};

const MOST_EVIDENCE: usize = 60;

/// What one node's script reported with `fact`. The values are not yet made harmless.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts(Vec<Vec<String>>);

impl NodeFacts {
    /// The values of each fact with this key.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a [String]> {
        self.0.iter().filter_map(move |fields| fields.split_first().filter(|(found, _)| *found == key)).map(|f| f.1)
    }

    pub fn get<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        Some(self.all(key).next()?.first()?)
    }
}

/// Findings about nodes. Those with the same id and title are one.
#[derive(Debug, Default)]
pub struct NodeFindings {
    found: Vec<Finding>,
    password_prompt: Option<String>,
}

impl NodeFindings {
    pub fn add(&mut self, node: &Text, severity: Severity, id: Id, title: &str, evidence: &str, fix: Fix) {
        let title = Text::redacted(title).to_string();
        let index = self.found.iter().position(|found| found.id == id && found.title == title).unwrap_or_else(|| {
            self.found.push(Finding { fix: fix.redacted(), ..Finding::new(id, severity, title) });
            self.found.len() - 1
        });
        let Some(finding) = self.found.get_mut(index) else { return };
        finding.severity = finding.severity.max(severity);
        let (object, line) = (ObjectRef::node(node), format!("{node}: {}", Text::redacted(evidence)));
        if !finding.objects.contains(&object) {
            finding.objects.push(object);
        }
        if finding.evidence.len() < MOST_EVIDENCE && !finding.evidence.contains(&line) {
            finding.evidence.push(line);
        }
    }

    /// Judges what `report_flags` and `report_gates` found. `advice` is given the setting and its place.
    pub fn add_refused_settings(
        &mut self,
        node: &Text,
        facts: &NodeFacts,
        to: &Version,
        advice: impl Fn(&str, &str) -> String,
    ) {
        for fields in facts.all("flag") {
            let [component, flag, value, place] = fields else { continue };
            let (id, who) = match component.as_str() {
                "kubelet" => (Id::KubeletFlagRemoved, "The kubelet"),
                other => (Id::SettingRefused, other),
            };
            for refusal in data::refusals(component, flag, value).iter().filter(|refusal| refusal.minor <= to.minor) {
                let title = format!("{who} of {to} would not start with {}", refusal.what);
                let evidence = format!("{place} sets it, and it is {}", refusal.why());
                let fix = advice(&refusal.what, place);
                self.add(node, Severity::Blocker, id.clone(), &title, &evidence, Fix::advice(&fix));
                self.add_advice(&title, &fix);
            }
        }
    }

    /// The advice for a place that stays as the operator leaves it.
    pub fn remove_it(setting: &str, place: &str) -> String {
        format!("Remove {setting} from {place}.")
    }

    /// One setting can be in several places, and must go from each.
    fn add_advice(&mut self, title: &str, advice: &str) {
        let title = Text::redacted(title);
        let advice = Fix::advice(advice).redacted();
        for finding in self.found.iter_mut().filter(|found| *title == found.title) {
            if !finding.fix.steps().iter().any(|step| advice.steps().contains(step)) {
                finding.fix += advice.clone();
            }
        }
    }

    pub(super) fn add_failure(&mut self, node: &StepNode, error: &anyhow::Error) {
        let login = error.downcast_ref::<LoginError>();
        let (id, title, fix) = match login {
            Some(LoginError::Unreachable(_)) => (
                Id::SshLogin,
                "Cannot log in to nodes over SSH",
                "Make `ssh -o BatchMode=yes NODE true` work: load a key into the agent, and log in once by hand if the \
                 host key is new. --ssh-config names another ssh config; [drivers.ssh] sets the user and maps hosts.",
            ),
            Some(LoginError::HostKeyChanged(_)) => (
                Id::SshHostKeyChanged,
                "A node's SSH host key has changed",
                "Find out why. If the machine was rebuilt, run `ssh-keygen -R HOST` and log in once by hand.",
            ),
            Some(_) => (
                Id::SshSudo,
                "Cannot become root on nodes",
                "Log in as root, or as a user who may run `sudo sh` without a terminal.",
            ),
            None => {
                (Id::PreflightFailed, "The preflight did not finish on some nodes", "Fix the cause and check again.")
            }
        };
        match login {
            Some(LoginError::WrongPassword) => {
                self.password_prompt = Some(format!("{} refused that password. sudo password", node.name));
            }
            Some(LoginError::NeedsPassword) => {
                self.password_prompt.get_or_insert(format!("sudo password for {}", node.name));
            }
            _ => {}
        }
        self.add(&node.name, Severity::Blocker, id, title, &format!("{error:#}"), Fix::advice(fix));
    }

    pub(super) fn read(&mut self, node: &Text, output: &str) -> NodeFacts {
        let mut facts = NodeFacts::default();
        for report in output.lines().filter_map(|line| line.strip_prefix("upkeel\t")) {
            match report.split('\t').collect::<Vec<_>>().as_slice() {
                ["fact", fields @ ..] => facts.0.push(fields.iter().map(ToString::to_string).collect()),
                [severity, id, title, evidence, advice, command @ ..] => {
                    let severity = serde_json::from_value((*severity).into()).unwrap_or(Severity::Unknown);
                    let fix = Fix::advice(*advice) + reported_command(command);
                    self.add(node, severity, Id::named(id), title, evidence, fix);
                }
                _ => {}
            }
        }
        facts
    }

    /// A name or an address can lead to another machine: one of a second cluster with the same names, say.
    pub(super) fn check_identity(
        &mut self,
        snapshot: &Snapshot,
        shared_boot_ids: &BTreeSet<&str>,
        node: &StepNode,
        facts: &NodeFacts,
    ) {
        let boot_id = snapshot.node(&node.name).map(|node| node.status.node_info.boot_id.as_str()).unwrap_or_default();
        let boot_id = if shared_boot_ids.contains(boot_id) { "" } else { boot_id };
        let hostname = facts.get("hostname").unwrap_or_default();
        let addresses = facts.get("addresses").unwrap_or_default();
        let same = facts.get("boot-id") == Some(boot_id)
            || addresses.split_whitespace().any(|address| node.address == address)
            || (is_same_host(hostname, &node.name) && (boot_id.is_empty() || addresses.is_empty()));
        if !same {
            let evidence =
                format!("reached {hostname}, which has neither the node's boot id nor its address {}", node.address);
            let fix = "Map the node to its own machine, in ssh's config or under [drivers.ssh.hosts].";
            self.add(
                &node.name,
                Severity::Blocker,
                Id::SshWrongMachine,
                "SSH leads to another machine",
                &evidence,
                Fix::advice(fix),
            );
        }
    }
}

/// Nodes that are containers share their host's.
pub(super) fn shared_boot_ids(snapshot: &Snapshot) -> BTreeSet<&str> {
    let mut seen = BTreeSet::new();
    snapshot.nodes.iter().map(|node| node.status.node_info.boot_id.as_str()).filter(|id| !seen.insert(*id)).collect()
}

/// The fields that may follow a script's advice.
fn reported_command(fields: &[&str]) -> Fix {
    match fields {
        ["inspect", command] => Fix::inspect_on_node(*command),
        ["action", command] => Fix::action_on_node(*command),
        other => Fix::advice(other.join(" ")),
    }
}

impl From<NodeFindings> for Preflight {
    fn from(findings: NodeFindings) -> Self {
        Self { findings: findings.found, password_prompt: findings.password_prompt }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::FixStep;
    use crate::drivers::script::Script;
    use crate::drivers::testing::output_of;
    use crate::model::{Node, Object, Role};
    use proptest::prelude::*;

    #[test]
    fn one_fault_on_many_nodes_is_one_finding() {
        let mut findings = NodeFindings::default();
        for node in ["a", "b"] {
            let facts =
                findings.read(&node.into(), "noise\nupkeel\tfact\tk\tv\nupkeel\tblocker\tfull\tFull\t1 MB\tFree\n");
            assert_eq!(facts.get("k"), Some("v"));
        }
        let [finding] = findings.found.as_slice() else { panic!("{findings:?}") };
        assert!(finding.blocks());
        assert_eq!(finding.evidence, ["a: 1 MB", "b: 1 MB"]);
    }

    #[test]
    fn a_scripts_command_arrives_apart_from_its_advice_and_for_the_node() {
        let script = Script::new("test", &["check_disk / 999999999; warning install-method T E 'Do:' action 'ls /'"]);
        let mut findings = NodeFindings::default();
        findings.read(&"w1".into(), &output_of(&script));
        let [full, other] = findings.found.as_slice() else { panic!("{findings:?}") };
        assert_eq!(full.id, Id::NodeDiskFull);
        assert!(full.fix.to_string().ends_with(":\n# On the node:\n#   du -xhd 3 / | sort -h | tail -n 20"));
        assert!(matches!(full.fix.steps(), [FixStep::Advice(_), FixStep::Inspect(sizes)] if sizes.on_node));
        assert_eq!(other.fix, Fix::advice("Do:") + Fix::action_on_node("ls /"));
    }

    #[test]
    fn a_namesake_in_another_cluster_is_the_wrong_machine() {
        let mut known = Node::default();
        known.metadata.name = "w1".into();
        known.status.node_info.boot_id = "ours".into();
        let mut snapshot = Snapshot::default();
        snapshot.apply(Object::Node(known));
        let node = StepNode { name: "w1".into(), role: Role::Worker, address: "127.0.0.5".into(), from: "".into() };
        for (boot, addresses, wrong) in
            [("ours", "", 0), ("new", "inet 127.0.0.5 8", 0), ("new", "inet 127.0.0.50 8", 1)]
        {
            let mut findings = NodeFindings::default();
            let facts = [("hostname", "w1"), ("boot-id", boot), ("addresses", addresses)];
            findings.check_identity(
                &snapshot,
                &shared_boot_ids(&snapshot),
                &node,
                &NodeFacts(facts.map(|(k, v)| vec![k.into(), v.into()]).into()),
            );
            assert_eq!(findings.found.len(), wrong, "{boot} {addresses}");
        }
    }

    fn refused(call: &str, input: &str, to: &str) -> Vec<Finding> {
        let output = output_of(&Script::new("test", &[r#"say "$1" | eval "$2""#]).arg(input).arg(call));
        let mut findings = NodeFindings::default();
        let facts = findings.read(&"w1".into(), &output);
        findings.add_refused_settings(&"w1".into(), &facts, &to.parse().unwrap(), NodeFindings::remove_it);
        findings.found
    }

    #[test]
    fn a_locked_gate_is_refused_only_with_the_other_value_however_the_config_is_spelt() {
        for config in [
            "failSwapOn: false\nfeatureGates:\n  # why\n  A: true\n  NodeSwap: VALUE # so\nrotateCertificates: false",
            "featureGates: {NodeSwap: VALUE}",
            r#"{"kind":"KubeletConfiguration","featureGates":{"A":true,"NodeSwap":VALUE}}"#,
        ] {
            let found = |value, to| refused("report_gates kubelet there", &config.replace("VALUE", value), to);
            let [finding] = &found("false", "v1.34.3")[..] else { panic!("{config}") };
            assert_eq!(finding.id, "kubelet-flag-removed");
            assert_eq!(finding.evidence, ["w1: there sets it, and it is locked to true in 1.34"]);
            assert_eq!([found("true", "v1.34.3"), found("false", "v1.33.4")], [[], []]);
        }
    }

    #[test]
    fn a_setting_of_another_component_must_go_from_each_place() {
        let call = r#"report_flags kube-apiserver one; say "$1" | report_flags kube-apiserver two"#;
        let found = refused(call, "--enable-admission-plugins NodeRestriction,PodSecurityPolicy", "v1.25.3");
        let [finding] = &found[..] else { panic!("{found:?}") };
        assert_eq!(finding.id, "setting-refused");
        let remove = "Remove admission plugin PodSecurityPolicy from";
        assert_eq!(finding.fix.to_string(), format!("# {remove} one.\n# {remove} two."));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        /// A value may even look like a report of its own.
        #[test]
        fn a_fact_arrives_as_the_script_gave_it(
            values in prop::collection::vec("([ -~\t\né]|\nupkeel\tblocker\ta\tb\tc\td\n){0,8}", 1..6),
        ) {
            let output = output_of(&Script::new("test", &[r#"echo a banner; fact key "$@""#]).args(&values));
            let mut findings = NodeFindings::default();
            let facts = findings.read(&"w1".into(), &output);
            let on_one_line: Vec<String> = values.iter().map(|value| value.replace(['\t', '\n'], " ")).collect();
            prop_assert_eq!(facts.all("key").collect::<Vec<_>>(), [&on_one_line[..]]);
            prop_assert_eq!(findings.found, []);
        }

        #[test]
        fn of_a_components_arguments_the_names_and_gates_are_reported_and_no_other_value(
            flags in prop::collection::vec(("--[a-z][a-z-]{0,8}", "[= ]SECRET[a-z/=,]{0,6}|"), 1..5),
            gates in prop::collection::vec("[A-Z][a-z]{1,6}=(true|false)", 1..3),
            (quote, joint, comma) in ("[\"']", r#"[= ](\\?")?"#, ", ?"),
        ) {
            let written: Vec<String> = flags.iter().map(|(name, value)| format!("{name}{value}")).collect();
            let file = format!(
                "# --retired\nARGS={quote}{} --feature-gates{joint}{},A=SECRET{quote}",
                written.join(" "),
                gates.join(&comma),
            );
            let output = output_of(&Script::new("test", &[r#"say "$1" | report_flags kubelet file"#]).arg(file));
            let facts = NodeFindings::default().read(&"w1".into(), &output);
            let reported: Vec<_> = facts.all("flag").map(|fields| (&*fields[1], &*fields[2])).collect();
            let names = flags.iter().map(|(name, _)| (&**name, ""));
            prop_assert_eq!(reported, Vec::from_iter(names.chain(gates.iter().map(|gate| ("--feature-gates", &**gate)))));
            prop_assert!(!output.contains("SECRET"));
        }
    }
}
