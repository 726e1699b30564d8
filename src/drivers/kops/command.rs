//! The `kops` command lines, and what its answers say.

use std::path::Path;

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::Value;

use super::KopsSettings;
use super::edits::DryRun;
use crate::drivers::program::{ask, ask_with_log};
use crate::model::{Text, Version};

/// `kops`, with the cluster's name and state store.
#[derive(Clone, Debug)]
pub struct Kops {
    pub prefix: Vec<String>,
    pub name: String,
}

/// Which part of the cloud's resources an update brings into line with the spec.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpdateScope {
    ControlPlane,
    Everything,
    /// Everything, and deletes what only the old nodes needed.
    Prune,
}

/// What `kops get instances` lists, in the order of their nodes' names.
#[derive(Debug, Default)]
pub struct Instances(Vec<Instance>);

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Instance {
    node_name: Text,
    /// The cloud's name for it, as in `nodes.example.com`. Only a group of Karpenter's has the name in the spec.
    instance_group: Text,
    /// `UpToDate`, `NeedsUpdate` or `Detached`.
    status: Text,
}

impl Instances {
    fn parse(said: &str) -> anyhow::Result<Self> {
        let mut all: Vec<Instance> = serde_json::from_str(said).context("`kops get instances` printed no list")?;
        all.sort_by(|a, b| a.node_name.cmp(&b.node_name));
        Ok(Self(all))
    }

    /// A replacement may have the name of an instance that is still listed.
    fn of_node(&self, node: &str) -> &[Instance] {
        let rest = self.0.split_at(self.0.partition_point(|it| it.node_name.as_str() < node)).1;
        rest.split_at(rest.partition_point(|it| it.node_name == node)).0
    }

    pub fn has(&self, node: &str) -> bool {
        self.group(node).is_some()
    }

    pub fn group(&self, node: &str) -> Option<&Text> {
        self.of_node(node).first().map(|instance| &instance.instance_group)
    }

    pub fn members(&self, group: &str) -> Vec<Text> {
        self.0.iter().filter(|it| it.instance_group == group).map(|it| it.node_name.clone()).collect()
    }

    pub fn is_outdated(&self, node: &str) -> bool {
        self.of_node(node).iter().any(|instance| instance.status != "UpToDate")
    }
}

impl Kops {
    /// kOps names a kubeconfig's context after its cluster, so that is the last resort.
    pub fn new(settings: &KopsSettings, context: &str) -> Self {
        let from_environment = || std::env::var("KOPS_CLUSTER_NAME").ok().filter(|name| !name.is_empty());
        let name = settings.name.clone().or_else(from_environment).unwrap_or_else(|| context.into());
        let mut prefix = vec![settings.program.clone(), format!("--name={name}")];
        prefix.extend(settings.state.iter().map(|state| format!("--state={state}")));
        Self { prefix, name }
    }

    pub fn with(&self, args: &[&str]) -> Vec<String> {
        self.prefix.iter().cloned().chain(args.iter().map(|arg| (*arg).into())).collect()
    }

    /// Left to itself, an update rewrites the operator's kubeconfig, and leaves the credentials out of it.
    pub fn update(&self, scope: UpdateScope, apply: bool) -> Vec<String> {
        let mut argv = self.with(&["update", "cluster", "--create-kube-config=false"]);
        match scope {
            UpdateScope::ControlPlane => argv.push("--instance-group-roles=control-plane,apiserver".into()),
            UpdateScope::Everything => {}
            UpdateScope::Prune => argv.push("--prune".into()),
        }
        argv.extend(apply.then(|| "--yes".into()));
        argv
    }

    /// Never narrowed to some groups: Terraform would destroy those that the files left out.
    pub fn write_terraform(&self, directory: &Path) -> Vec<String> {
        let out = format!("--out={}", directory.display());
        self.with(&["update", "cluster", "--create-kube-config=false", "--target=terraform", &out])
    }

    /// The replacement, if there can be one ahead of time, is up by now. kops drains again, and finds little left.
    pub fn delete_instance(&self, node: &str) -> Vec<String> {
        self.with(&["delete", "instance", node, "--yes", "--surge=false"])
    }

    pub async fn version(&self) -> anyhow::Result<Version> {
        version_in(&ask(&self.with(&["version", "--short"])).await?)
    }

    /// The cluster's spec as it has been edited.
    pub async fn spec(&self) -> anyhow::Result<Value> {
        spec_in(&ask(&self.with(&["get", "cluster", "-o", "json"])).await?)
    }

    /// The spec as the last update saved it, with its defaults filled in.
    pub async fn applied_spec(&self) -> anyhow::Result<Value> {
        spec_in(&ask(&self.with(&["get", "cluster", "--full", "-o", "json"])).await?)
    }

    /// The cluster's spec as `spec`, and each group's by its name under `instancegroups`.
    pub async fn all_specs(&self) -> anyhow::Result<Value> {
        let said = ask(&self.with(&["get", "instancegroups", "-o", "json"])).await?;
        let groups = match serde_json::from_str(&said).context("`kops get instancegroups` printed no JSON")? {
            Value::Array(groups) => groups,
            only => vec![only],
        };
        let named =
            |group: &Value| (group["metadata"]["name"].as_str().unwrap_or_default().into(), group["spec"].clone());
        let groups: serde_json::Map<String, Value> = groups.iter().map(named).collect();
        Ok(serde_json::json!({"spec": self.spec().await?, "instancegroups": groups}))
    }

    pub async fn dry_run(&self) -> anyhow::Result<DryRun> {
        // The spec still has the version that is being left, which kops's channel may have given up.
        let lenient = ["env", "KOPS_RUN_OBSOLETE_VERSION=1"].map(String::from).to_vec();
        DryRun::parse(&ask(&[lenient, self.update(UpdateScope::Everything, false)].concat()).await?)
    }

    /// kops keeps workers at the control plane's version only if the kubeconfig lets it read that. Else it only logs.
    pub async fn check_skew_is_kept(&self) -> anyhow::Result<()> {
        let argv = [self.update(UpdateScope::Everything, false), vec!["--v=2".into()]].concat();
        refuse_if_logged(&ask_with_log(&argv).await?.1, "error checking control plane running version")
    }

    /// If kops cannot reach the API, it only warns, and lists the instances without their nodes.
    pub async fn instances(&self) -> anyhow::Result<Instances> {
        let (said, log) = ask_with_log(&self.with(&["get", "instances", "-o", "json"])).await?;
        refuse_if_logged(&log, "cannot list node names")?;
        Instances::parse(&said)
    }

    pub async fn is_managed_by_karpenter(&self, node: &str) -> anyhow::Result<bool> {
        let (specs, instances) = tokio::try_join!(self.all_specs(), self.instances())?;
        let group = instances.group(node).with_context(|| format!("`kops get instances` does not show {node}"))?;
        Ok(specs["instancegroups"][group.as_str()]["manager"] == "Karpenter")
    }
}

fn refuse_if_logged(log: &str, words: &str) -> anyhow::Result<()> {
    match log.lines().find_map(|line| line.get(line.find(words)?..)) {
        Some(warning) => bail!("kops says: {}", Text::redacted(warning)),
        None => Ok(()),
    }
}

fn version_in(said: &str) -> anyhow::Result<Version> {
    (said.split_whitespace().find_map(|word| word.parse().ok()))
        .with_context(|| format!("`kops version --short` printed no version: {}", Text::redacted(said)))
}

/// With `--full`, a warning comes first.
fn spec_in(said: &str) -> anyhow::Result<Value> {
    let cluster = said.find('{').and_then(|start| serde_json::from_str::<Value>(&said[start..]).ok());
    cluster.and_then(|cluster| cluster.get("spec").cloned()).context("`kops get cluster` printed no spec")
}

#[cfg(test)]
mod tests {
    use super::super::{DETACH, NOTHING_DETACHED, SPEC};
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    /// Runs a script with a `kops` that prints `answer` whatever it is asked.
    fn run(script: &str, args: &[&str], answer: &str) -> (Option<i32>, String) {
        let kops = ["sh", "-c", r#"printf %s "$0""#, answer];
        let done =
            std::process::Command::new("sh").args(["-c", script, "test"]).args(args).args(kops).output().unwrap();
        (done.status.code(), String::from_utf8(done.stdout).unwrap())
    }

    fn printed(value: &Value, pretty: bool) -> String {
        if pretty { format!("{value:#}") } else { value.to_string() }
    }

    #[test]
    fn an_old_kops_is_given_the_feature_flag_for_set_beside_the_operators_own() {
        for (version, expected) in
            [("1.22.2", "Mine,SpecOverrideFlag"), ("1.24.5", "Mine,SpecOverrideFlag"), ("1.25.0", "Mine")]
        {
            let kops = r#"case $1 in version) echo "$0" ;; edit) echo "$KOPS_FEATURE_FLAGS" ;; esac"#;
            let mut script = std::process::Command::new("sh");
            script
                .args(["-c", SPEC, "test", "set", "1.22.4", "sh", "-c", kops, version])
                .env("KOPS_FEATURE_FLAGS", "Mine");
            assert_eq!(String::from_utf8(script.output().unwrap().stdout).unwrap().lines().last(), Some(expected));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn its_version_is_read_from_each_form_that_kops_has_printed(
            (before, after) in ("|Version |Client version: ", r"( \(git-v1\.99\.0\))?\n"),
            version in r"1\.[2-4][0-9]\.[0-9](-beta\.1)?",
        ) {
            prop_assert_eq!(version_in(&format!("{before}{version}{after}")).unwrap().to_string(), format!("v{version}"));
        }

        #[test]
        fn we_and_the_script_read_the_same_version_in_the_spec(version in r"1\.[2-4][0-9]\.[0-9]", pretty: bool) {
            let hook = r#"echo '{"kubernetesVersion": "0.0.0"}'"#;
            let said = printed(&json!({"spec": {"kubernetesVersion": version, "userData": hook}}), pretty);
            prop_assert_eq!(&spec_in(&said).unwrap()["kubernetesVersion"], &json!(version));
            let change = format!("- kubernetesVersion: {version}\n+ kubernetesVersion: 2.0.0\n");
            prop_assert_eq!(run(SPEC, &["show", "2.0.0"], &said), (Some(0), change));
        }

        /// An instance that has not joined has no node's name.
        #[test]
        fn we_and_the_script_give_each_node_its_own_instances_status(
            statuses in prop::collection::hash_map(prop::option::of("a|ab|ba"), "UpToDate|NeedsUpdate|Detached", 0..4),
            (node, pretty) in ("a|ab|ba", any::<bool>()),
        ) {
            let instance = |(name, status): (&Option<String>, _)| match name {
                Some(name) => json!({"id": "i-0", "nodeName": name, "status": status, "roles": ["node"]}),
                None => json!({"id": "i-0", "status": status}),
            };
            let said = printed(&statuses.iter().map(instance).collect(), pretty);
            let (instances, status) = (Instances::parse(&said).unwrap(), statuses.get(&Some(node.clone())));
            prop_assert_eq!(instances.has(&node), status.is_some());
            prop_assert_eq!(instances.is_outdated(&node), status.is_some_and(|status| status != "UpToDate"));
            // This kops detaches nothing, so the script fails unless the instance was detached before.
            let expected = if status.is_some_and(|status| status == "Detached") { NOTHING_DETACHED } else { 1 };
            prop_assert_eq!(run(DETACH, &[&node], &said).0, Some(expected));
        }
    }
}
