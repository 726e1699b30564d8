//! The `kops` driver with the real kops.

use super::moto::{Aws, WORKERS, programs};
use super::{keep_acting, upgrade, versions};
use crate::support::{Cluster, NEW, OLD, objects};

/// moto forgets this attribute, so kops always wants to set it again.
const MOTOS_OWN_EDIT: &str =
    "kops would modify Subnet/us-east-1a.cluster.example.test, ResourceBasedNaming false -> true";

fn edits(said: &str) -> Vec<&str> {
    let lines = said.lines().map(str::trim);
    let mut edits =
        Vec::from_iter(lines.filter(|line| line.starts_with("kops would ") || line.ends_with("and not applied")));
    edits.retain(|line| *line != MOTOS_OWN_EDIT && !line.contains("more than the new version"));
    edits
}

#[test]
#[ignore = "tests/run-more real"]
fn real_kops_replaces_every_instance_of_a_cluster_that_it_made() {
    let Some(programs) = programs() else { return };
    let cluster = Cluster::at(NEW).controllers().start();
    let aws = Aws::start(&cluster, programs, OLD);
    cluster.deploy(&objects::deployment("shop", "web", 2));
    let (observer, operator) = (cluster.observe(), &aws.operator);
    let kubeconfig = std::fs::read(operator.home().join("kubeconfig")).unwrap();

    let refused = operator
        .run(&upgrade(NEW, &[]))
        .exits(1)
        .says("Driver: kops")
        .says(MOTOS_OWN_EDIT)
        .never_says("kops-group-label");
    assert_eq!(edits(&refused.output()), [""; 0]);
    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || aws.act());
        let done = operator.run(&upgrade(NEW, &["--waive", "kops-pending-update"])).exits(0);
        done.says("+ kubernetesVersion: 1.34.3").says("Must specify --yes").says("is Ready, and takes its place");
    });

    let joins = |role, workers| format!("{role} joins at {NEW}, with workers to start at {workers}");
    let surge = ["worker detached".to_owned(), joins("worker", NEW), "worker terminated, cordoned".to_owned()];
    let expected = [&["server terminated, cordoned".to_owned(), joins("server", OLD)][..], &surge, &surge].concat();
    assert_eq!(*aws.events.lock().unwrap(), expected);
    assert_eq!(versions(&cluster), [NEW; 3]);
    assert!(observer.fewest_ready("web") >= 1 && observer.most_cordoned().len() == 1);
    assert_eq!(std::fs::read(operator.home().join("kubeconfig")).unwrap(), kubeconfig);
}

#[test]
#[ignore = "tests/run-more real"]
fn real_kops_shows_each_pending_edit_and_an_api_that_it_cannot_reach() {
    let Some(programs) = programs() else { return };
    let cluster = Cluster::at(NEW).start();
    let aws = Aws::start(&cluster, programs, OLD);
    let propose = || aws.operator.run(&upgrade(NEW, &[])).exits(1);

    // An upgrade that was begun by hand is no edit.
    aws.kops("edit cluster --set spec.kubernetesVersion=1.34.3");
    assert_eq!(edits(&propose().output()), [""; 0]);

    aws.kops(&format!("edit instancegroup {WORKERS} --set spec.maxSize=9"));
    aws.kops("edit cluster --set spec.kubelet.maxPods=50 --set spec.sshAccess=127.0.0.2/32");
    let refused =
        propose().says("MaxSize 2 -> 9").says("spec.kubelet.maxPods was edited").says("spec.sshAccess was edited");
    refused.says("kops would create SecurityGroupRule/");

    aws.kops("edit cluster --set spec.api.publicName=127.0.0.1:1");
    propose().says("Kubernetes API unavailable").says("connection refused").never_says("is not this cluster");
    aws.configure("name = 'other.example.test'");
    propose().says("kops cannot read the cluster other.example.test").says("not found");
}

/// Terraform is not run. An update by kops itself makes the changes that its files describe.
#[test]
#[ignore = "tests/run-more real"]
fn real_kops_writes_terraform_that_keeps_the_workers_back_and_no_instance_goes_before_its_apply() {
    let Some(programs) = programs() else { return };
    let cluster = Cluster::at(NEW).controllers().start();
    let aws = Aws::start(&cluster, programs, OLD);
    let directory = aws.operator.home().join("infra");
    aws.configure(&format!("terraform = '{}'\nsurge = false", directory.display()));
    let workers_config = || {
        std::fs::read_to_string(directory.join(format!("data/aws_s3_object_nodeupconfig-{WORKERS}_content"))).unwrap()
    };

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || aws.act());
        let mut run = aws.operator.spawn(&upgrade(NEW, &[]));
        let is_for = |version: &str| workers_config().contains(&format!("KubernetesVersion: {}", &version[1..]));
        run.wait_for("you to run `terraform apply`");
        assert!(is_for(OLD) && aws.events.lock().unwrap().is_empty());
        aws.apply();
        // That has given the workers a new launch template too, still for the old version.
        run.finish().exits(1).says("confirm it by waiving");
        assert!(is_for(NEW) && aws.events.lock().unwrap().len() == 2);
        aws.apply();
        let mut resumed = aws.operator.spawn(&["resume"]);
        resumed.send("y\nwaive applied\ny\ny\n");
        resumed.finish().exits(0);
    });
    assert_eq!(versions(&cluster), [NEW; 3]);
}
