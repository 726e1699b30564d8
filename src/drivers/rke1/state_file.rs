//! `cluster.rkestate`. If rke cannot read it, it makes new ones and cuts the cluster off from its own.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::checks::{Finding, Fix, Id};
use crate::drivers::blocker;

/// Only the certificates' names are read: the file holds every key of the cluster.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StateFile {
    desired_state: State,
    current_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct State {
    certificates_bundle: BTreeMap<String, IgnoredAny>,
}

pub fn finding(cluster_file: &Path) -> Option<Finding> {
    let path = cluster_file.with_extension("rkestate");
    let has_authority = |state: &State| state.certificates_bundle.contains_key("kube-ca");
    let (title, fault) = match std::fs::read(&path).map(|bytes| serde_json::from_slice::<StateFile>(&bytes)) {
        Ok(Ok(file)) if has_authority(&file.desired_state) && has_authority(&file.current_state) => return None,
        Ok(Ok(_)) => ("is not that of a running cluster", "lacks the cluster's certificates".into()),
        Ok(Err(error)) => ("is damaged", format!("cannot be understood at line {}", error.line())),
        Err(error) => ("is missing", format!("cannot be read: {error}")),
    };
    let evidence = format!("{} {fault}, so rke would make new certificates, or fail", path.display());
    let fix = "Put the cluster's own beside the cluster file. `rke util get-state-file` recovers it from the cluster.";
    Some(blocker(Id::Rke1Files, format!("The cluster's state file {title}"), [evidence], Fix::advice(fix)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_state_with_the_certificates_that_are_in_use_will_do() {
        let directory = tempfile::tempdir().unwrap();
        let state = r#"{"certificatesBundle": {"kube-ca": {"keyPEM": "hunter2"}}}"#;
        let whole = format!(r#"{{"desiredState": {state}, "currentState": {state}}}"#);
        let after_a_failed_start = format!(r#"{{"desiredState": {state}, "currentState": {{}}}}"#);
        for (contents, will_do) in
            [(&*whole, true), (&whole[..70], false), (&after_a_failed_start, false), ("{}", false), ("", false)]
        {
            std::fs::write(directory.path().join("a.rkestate"), contents).unwrap();
            let finding = finding(&directory.path().join("a.yml"));
            assert_eq!(finding.is_none(), will_do, "{contents}");
            assert!(!format!("{finding:?}").contains("hunter"));
        }
    }
}
