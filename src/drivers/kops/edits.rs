//! What an update would change beside the version. kops applies the whole spec, whoever edited it and whenever.

use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::Value;

use crate::model::Text;

/// Its change in a dry run shows that another kops made the last update.
const KOPS_VERSION: &str = "ManagedFile/kops-version.txt";
/// What a new Kubernetes or a new kops writes anew: files in the state store, and how an instance boots.
const REWRITTEN_KINDS: [&str; 7] =
    ["ManagedFile", "Keypair", "Secret", "MirrorKeystore", "MirrorSecrets", "InstanceTemplate", "IAMRolePolicy"];
const REWRITTEN_FIELDS: [&str; 3] = ["UserData", "CustomData", "InstanceTemplate"];

/// The report of `kops update cluster` without `--yes`.
#[derive(Debug)]
pub struct DryRun(Vec<ResourceChange>);

#[derive(Debug)]
struct ResourceChange {
    verb: &'static str,
    /// As in `AutoscalingGroup/nodes.example.com`.
    resource: String,
    /// Each with `old -> new`, unless that takes several lines, as a file does.
    fields: Vec<(String, String)>,
}

impl DryRun {
    pub fn parse(said: &str) -> anyhow::Result<Self> {
        let (mut verb, mut changes) = (None, Vec::<ResourceChange>::new());
        for line in said.lines().filter(|line| !line.trim().is_empty()) {
            match (verb, line.strip_prefix("  \t")) {
                _ if !line.starts_with(' ') => verb = verb_of(line),
                (Some("modify"), Some(field)) => {
                    let (name, values) = field.split_once('\t').unwrap_or((field, ""));
                    if let Some(change) = changes.last_mut().filter(|_| !name.trim().is_empty()) {
                        change.fields.push((name.trim().into(), values.trim().into()));
                    }
                }
                (Some(verb), None) => {
                    let resource = line.split_whitespace().collect::<Vec<_>>().join(" ");
                    changes.push(ResourceChange { verb, resource, fields: Vec::new() });
                }
                _ => {}
            }
        }
        ensure!(
            !changes.is_empty() || said.contains("No changes need to be applied"),
            "`kops update cluster` listed no change, and did not say that there is none"
        );
        Ok(Self(changes))
    }

    /// A line for each change that no upgrade explains. `is_under_way` says that some node is not at the spec's
    /// version.
    pub fn edits(&self, is_under_way: bool) -> Vec<String> {
        let is_upgrade = is_under_way || self.0.iter().any(|change| change.resource == KOPS_VERSION);
        self.0
            .iter()
            .filter(|change| !(is_upgrade && change.comes_with_an_upgrade()))
            .map(ResourceChange::shown)
            .collect()
    }
}

fn verb_of(heading: &str) -> Option<&'static str> {
    match heading {
        "Will create resources:" => Some("create"),
        "Will modify resources:" => Some("modify"),
        _ if heading == "Will delete items:" || heading.starts_with("Items will be deleted") => Some("delete"),
        _ => None,
    }
}

impl ResourceChange {
    fn comes_with_an_upgrade(&self) -> bool {
        let kind = self.resource.split('/').next().unwrap_or_default();
        let is_rewritten = |(name, _): &(String, String)| REWRITTEN_FIELDS.contains(&name.as_str());
        REWRITTEN_KINDS.contains(&kind) || (!self.fields.is_empty() && self.fields.iter().all(is_rewritten))
    }

    fn shown(&self) -> String {
        let fields = self.fields.iter().map(|(name, values)| format!(", {}", format!("{name} {values}").trim_end()));
        Text::redacted(format!("kops would {} {}{}", self.verb, self.resource, String::from_iter(fields))).to_string()
    }
}

/// The fields that `spec` sets and `other` does not have alike, without their values: a spec can hold secrets.
pub fn differing_fields(spec: &Value, other: &Value, path: &str) -> BTreeSet<String> {
    match (spec, other) {
        (Value::Object(fields), _) if !fields.is_empty() => (fields.iter())
            .filter(|(name, _)| *name != "kubernetesVersion")
            .flat_map(|(name, value)| {
                differing_fields(value, &other[name], format!("{path}.{name}").trim_start_matches('.'))
            })
            .collect(),
        (Value::Object(_), Value::Object(_)) => BTreeSet::new(),
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).flat_map(|(ours, theirs)| differing_fields(ours, theirs, path)).collect()
        }
        _ => (spec != other).then(|| Text::new(path).to_string()).into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const BOOT: &str =
        "  LaunchTemplate/nodes.a\n  \tUserData            \n  \t                    \t- password: hunter2\n\n";
    const NEW_KOPS: &str =
        "  ManagedFile/kops-version.txt\n  \tContents            \n  \t                    \t+ 1.34.1\n\n";
    const SIZE: &str = "  AutoscalingGroup/nodes.a\n  \tMaxSize             \t 2 -> 9\n\n";

    fn edits(modified: &[&str], rest: &str, is_under_way: bool) -> Vec<String> {
        let said = format!(
            "***\n  A new kops is available\nWill modify resources:\n{}{rest}Must specify --yes",
            modified.concat()
        );
        DryRun::parse(&said).unwrap().edits(is_under_way)
    }

    #[test]
    fn how_an_instance_boots_is_an_edit_only_where_no_upgrade_explains_it() {
        assert_eq!(edits(&[BOOT], "", false), ["kops would modify LaunchTemplate/nodes.a, UserData"]);
        assert_eq!([edits(&[BOOT], "", true), edits(&[BOOT, NEW_KOPS], "", false)], [[""; 0]; 2]);
    }

    #[test]
    fn a_new_kops_hides_no_size_and_nothing_that_would_be_created_or_deleted() {
        for deletions in ["Will delete items:", "Items will be deleted only when the --prune flag is specified:"] {
            let rest = format!(
                "Will create resources:\n  Subnet/b\n  \tCIDR \tx\n\n{deletions}\n  SecurityGroupRule    sg-1: port=22\n\n"
            );
            let expected = [
                "kops would modify AutoscalingGroup/nodes.a, MaxSize 2 -> 9",
                "kops would create Subnet/b",
                "kops would delete SecurityGroupRule sg-1: port=22",
            ];
            assert_eq!(edits(&[SIZE, BOOT, NEW_KOPS], &rest, false), expected);
        }
    }

    #[test]
    fn a_report_that_cannot_be_read_is_not_one_of_no_change() {
        assert!(DryRun::parse("Changes:\n  Subnet/b\nMust specify --yes to apply changes\n").is_err());
        assert!(DryRun::parse("No changes need to be applied\n").unwrap().edits(false).is_empty());
    }

    #[test]
    fn what_kops_filled_in_is_no_edit_and_neither_is_the_version() {
        let applied = json!({"kubernetesVersion": "1.33.4", "networking": {"calico": {"mtu": 1}}, "sshAccess": ["a", "b"],
                             "subnets": [{"name": "a", "cidr": "filled in"}]});
        let same = json!({"kubernetesVersion": "v1.34.3", "networking": {"calico": {}}, "subnets": [{"name": "a"}]});
        assert_eq!(differing_fields(&same, &applied, "spec"), [].into());
        let edited = json!({"networking": {"cilium": {}}, "sshAccess": ["a"], "subnets": [{"name": "b"}]});
        let found = Vec::from_iter(differing_fields(&edited, &applied, "spec"));
        assert_eq!(found, ["spec.networking.cilium", "spec.sshAccess", "spec.subnets.name"]);
    }
}
