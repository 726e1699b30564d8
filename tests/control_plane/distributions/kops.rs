//! The `kops` driver, and the kOps incidents from their broken states.

use std::sync::atomic::Ordering;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::cloud::Cloud;
use super::{HOSTILE_VERSION, apply_fix, keep_acting, paste, upgrade, versions};
use crate::support::objects::{self, with_pod};
use crate::support::{Cluster, Fault, NEW, OLD, On, key_of, text, wait_until};

fn flannel(namespace: &str) -> Value {
    with_pod(objects::daemon_set(namespace, "kube-flannel-ds"), json!({"spec": {"hostNetwork": true}}))
}

/// The calls that change something, without the cluster's name.
fn changes(cloud: &Cloud) -> Vec<String> {
    let calls = cloud.read("calls");
    let changes = calls.lines().filter(|call| call.contains("--yes") || call.contains("edit"));
    changes.map(|call| call.split_once(' ').unwrap().1.replace(" --create-kube-config=false", "")).collect()
}

#[test]
fn a_second_flannel_stops_the_run_until_it_is_deleted_and_then_each_instance_is_replaced() {
    let cluster = Cluster::at(NEW).controllers().start();
    let cloud = Cloud::start(&cluster, "aws", "1.34.1", OLD, 2);
    cluster.deploy(&flannel("kube-system"));
    cluster.deploy(&objects::deployment("shop", "web", 2));
    // Which is the older is told by whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    cluster.deploy(&flannel("kube-flannel"));
    cluster.kubelets.fail("kube-system/kube-flannel-ds", Fault::CrashLoop, On::EveryNode);
    wait_until("the crashloop", || cluster.api.pods().iter().any(|pod| pod.to_string().contains("CrashLoopBackOff")));
    let (observer, operator) = (cluster.observe(), cloud.operator());

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        operator.run(&upgrade(NEW, &[])).exits(1).says("do the same job").says("never on a real cloud");
        apply_fix(&cluster, &operator, "duplicate-component");
        wait_until("the old pods to go", || cluster.api.list("/api/v1/namespaces/kube-system/pods").is_empty());

        operator.run(&upgrade(HOSTILE_VERSION, &[])).exits(2);
        operator.configure("[drivers.kops]\nname = '$(touch ran); `touch ran`'");
        operator.run(&upgrade(NEW, &[])).exits(1).says("cluster not found");
        cloud.write("version", "1.33.0");
        operator.run(&upgrade(NEW, &[])).exits(1).says("Install kops 1.34");
        assert_eq!((changes(&cloud), cluster.api.cordoned()), (vec![], vec![]));

        cloud.write("version", "1.34.1");
        cloud.write("name", "$(touch ran); `touch ran`");
        operator.run(&upgrade(NEW, &[])).exits(0).says("+ kubernetesVersion: 1.34.3").says("Must specify --yes");
    });

    let events = [
        "server-1 terminated, cordoned",
        "server-4 joins at 1.34.3",
        "worker-2 detached, in service",
        "worker-5 joins at 1.34.3",
        "worker-2 terminated, cordoned",
        "worker-3 detached, in service",
        "worker-6 joins at 1.34.3",
        "worker-3 terminated, cordoned",
    ];
    let unnumbered = |event: &str| event.replace("worker-3", "worker-2");
    let happened: Vec<String> = cloud.events.lock().unwrap().iter().map(|event| unnumbered(event)).collect();
    assert_eq!(happened, events.map(unnumbered));
    let updates: Vec<String> =
        changes(&cloud).iter().filter_map(|it| Some(it.split_once("update cluster")?.1.into())).collect();
    assert_eq!(updates, [" --instance-group-roles=control-plane,apiserver --yes", " --yes", " --prune --yes"]);
    assert_eq!(versions(&cluster), [NEW; 3]);
    assert!(observer.fewest_ready("web") >= 1);
    assert!(!operator.home().join("ran").exists() && !cloud.directory.join("ran").exists());
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_a_controller_on_its_old_revision_is_named_and_an_old_kops_updates_once() {
    let cluster = Cluster::at("v1.21.2").controllers().start();
    let cloud = Cloud::start(&cluster, "gce", "1.22.2", "v1.21.2", 1);
    let running = |tag: &str| {
        let pod = json!({"spec": {"nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
                                  "containers": [{"name": "main", "image": format!("localhost/kops-controller:{tag}")}]}});
        json!({"spec": {"updateStrategy": {"type": "OnDelete"}, "template": pod}})
    };
    cluster.deploy(&objects::merged(objects::daemon_set("kube-system", "kops-controller"), running("1.21.0")));
    cluster.api.patch("/apis/apps/v1/namespaces/kube-system/daemonsets/kops-controller", &running("1.22.0"));
    let old_pod = key_of(&cluster.api.pods()[0]);
    cluster.kubelets.set_log(&old_pod, "open /etc/kubernetes/kops-controller/pki/ca.pem: no such file or directory\n");
    cluster.kubelets.fail(&old_pod, Fault::CrashLoop, On::EveryNode);
    wait_until("the crashloop", || cluster.api.pods()[0].to_string().contains("CrashLoopBackOff"));
    let operator = cloud.operator();

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        operator.run(&upgrade("v1.22.4", &[])).exits(1).says(":1.21.0").says(":1.22.0");
        apply_fix(&cluster, &operator, "daemonset-old-revision");
        operator.run(&upgrade("v1.22.4", &[])).exits(0).says("updates all groups at once");
    });
    let expected = [
        "edit cluster --set spec.kubernetesVersion=1.22.4",
        "update cluster --yes",
        "delete instance server-1 --yes --surge=false",
        "delete instance worker-2 --yes --surge=false",
    ];
    assert_eq!(changes(&cloud), expected);
    assert_eq!(versions(&cluster), ["v1.22.4"; 2]);
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_a_pod_that_returns_to_the_drained_node_and_is_orphaned_holds_the_run() {
    let cluster = Cluster::at("v1.21.2").controllers().start();
    let cloud = Cloud::start(&cluster, "aws", "1.22.2", "v1.21.2", 1);
    let anywhere = json!({"spec": {"nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
                                   "tolerations": [{"operator": "Exists"}]}});
    cluster.deploy(&with_pod(objects::deployment("kube-system", "dns-controller", 1), anywhere));
    let operator = cloud.operator();

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        let held = operator.run(&upgrade("v1.22.4", &["--verify-timeout", "20s"])).exits(1);
        held.says("tolerates the cordon").says("is bound to server-1, which no longer exists");
        apply_fix(&cluster, &operator, "pod-on-missing-node");
        operator.run(&["resume", "--yes"]).exits(0);
    });
    assert_eq!(versions(&cluster), ["v1.22.4"; 2]);
    assert_eq!(text(&cluster.api.pods()[0]["spec"]["nodeName"]), "server-3");
}

#[test]
#[ignore = "tests/run-more long"]
fn with_terraform_each_apply_is_awaited_and_a_worker_that_joins_meanwhile_is_replaced_too() {
    let cluster = Cluster::at(NEW).controllers().start();
    let cloud = Cloud::start(&cluster, "gce", "1.34.1", OLD, 1);
    let operator = cloud.operator();
    let directory = operator.home().join("infra");
    operator.configure(&format!("[drivers.kops]\nterraform = '{}'", directory.display()));

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        let apply = || {
            for file in std::fs::read_dir(&directory).unwrap().map(Result::unwrap) {
                std::fs::copy(file.path(), cloud.directory.join(file.file_name())).unwrap();
            }
        };
        let mut run = operator.spawn(&upgrade(NEW, &[]));
        run.wait_for("you to run `terraform apply`");
        let asked = || cloud.read("calls").matches("get instances").count();
        let before = asked();
        run.wait_until("upkeel to look twice for the apply", |_| asked() >= before + 2);
        assert_eq!(deleted(&cloud), 0);
        cloud.launch("nodes");
        apply();
        // The new kops has made the workers out of date with that, though they would still start at the old version.
        run.finish().exits(1).says("confirm it by waiving");
        assert_eq!(deleted(&cloud), 1);
        apply();
        let mut resumed = operator.spawn(&["resume"]);
        resumed.send("y\nwaive applied\ny\ny\n");
        resumed.finish().exits(0);
    });
    assert!(!cloud.read("calls").lines().any(|call| call.contains("update") && call.contains("--yes")));
    assert_eq!(versions(&cluster), [NEW; 3]);
}

fn deleted(cloud: &Cloud) -> usize {
    cloud.read("calls").matches("delete instance").count()
}

/// A cloud whose server is at the target already, so that a run has only its workers to replace.
fn with_its_server_done<'a>(cluster: &'a Cluster, provider: &str) -> Cloud<'a> {
    let cloud = Cloud::start(cluster, provider, "1.34.1", NEW, 0);
    cloud.write("template-nodes", "1.33.4 1.33.0");
    cloud.launch("nodes");
    cloud
}

/// The worker's own group starts no node, and one of `spot` would be at the target.
fn with_room_only_in_another_group<'a>(cluster: &'a Cluster, provider: &str) -> Cloud<'a> {
    let cloud = with_its_server_done(cluster, provider);
    cloud.write("template-spot", "1.34.3 1.34.1");
    cloud.is_out_of_capacity.store(true, Ordering::Relaxed);
    cloud
}

#[test]
fn a_node_that_another_group_starts_is_no_replacement_even_after_a_resume() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_room_only_in_another_group(&cluster, "aws");
    let operator = cloud.operator();
    operator.configure("[drivers.kops]\nsurge = false");

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        let mut run = operator.spawn(&upgrade(NEW, &["--probe", "off"]));
        run.wait_for("a new node at the target in nodes.test");
        cloud.launch("spot");
        run.signal(Signal::TERM);
        run.finish();
        let mut run = operator.spawn(&["resume", "--yes"]);
        run.wait_for("a new node at the target in nodes.test");
        cloud.is_out_of_capacity.store(false, Ordering::Relaxed);
        run.finish().exits(0).says("its replacement is worker-4").never_says("its replacement is spot");
    });
}

#[test]
fn whoever_takes_over_after_a_failed_deletion_verifies_the_replacement_of_the_same_name() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_room_only_in_another_group(&cluster, "gce");
    cloud.write("loses-the-cloud", "");
    let operators = [cloud.operator(), cloud.operator()];
    for operator in &operators {
        operator.configure("[drivers.kops]\nsurge = false");
    }

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        operators[0].run(&upgrade(NEW, &["--probe", "off"])).exits(1).says("exited with status 1");
        cloud.launch("spot");
        cloud.is_out_of_capacity.store(false, Ordering::Relaxed);
        wait_until("the replacement", || versions(&cluster) == [NEW; 3]);
        let run = operators[1].take_over(&["resume", "--yes"]);
        run.finish().exits(0).says("its replacement is worker-2").never_says("its replacement is spot");
    });
    assert_eq!(deleted(&cloud), 1);
}

#[test]
#[ignore = "tests/run-more long"]
fn a_retry_does_not_delete_a_replacement_of_the_same_name() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_its_server_done(&cluster, "gce");
    cloud.write("loses-the-cloud", "");
    let operator = cloud.operator();

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        operator.run(&upgrade(NEW, &["--probe", "off"])).exits(1).says("exited with status 1");
        wait_until("the replacement", || versions(&cluster) == [NEW; 2]);
        let resumed = operator.run(&["resume", "--yes", "--retry"]);
        assert_eq!(deleted(&cloud), 1);
        resumed.exits(0).says("its replacement is worker-2");
    });
}

#[test]
#[ignore = "tests/run-more long"]
fn a_retry_that_finds_no_instance_still_leads_to_the_replacement() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_its_server_done(&cluster, "aws");
    cloud.write("loses-the-cloud", "");
    cloud.write("keeps-the-node", "");
    let operator = cloud.operator();
    operator.configure("[drivers.kops]\nsurge = false");

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        operator.run(&upgrade(NEW, &["--probe", "off"])).exits(1).says("exited with status 1");
        operator.run(&["resume", "--yes", "--retry"]).exits(1).says("does not show it");
        cluster.api.delete("/api/v1/nodes/worker-2");
        operator.run(&["resume", "--yes"]).exits(0).says("its replacement is worker-3");
    });
    assert_eq!(deleted(&cloud), 1);
}

#[test]
#[ignore = "tests/run-more long"]
fn a_hook_that_fails_on_the_replacement_can_be_retried() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_its_server_done(&cluster, "gce");
    let operator = cloud.operator();
    operator.configure(&format!("[drivers.hooks]\nafter-soak = 'test -e {}'", operator.home().join("fixed").display()));

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        let held = operator.run(&upgrade(NEW, &["--probe", "off"])).exits(1);
        held.says("exited with status 1").never_says("the node has been deleted");
        operator.write("fixed", "");
        operator.run(&["resume", "--yes", "--retry"]).exits(0);
    });
    assert_eq!(deleted(&cloud), 1);
}

#[test]
fn a_group_that_starts_no_node_holds_the_run_until_that_is_waived() {
    is_held_until_waived(None, "a new node at the target in nodes.test");
}

#[test]
fn a_deletion_that_fails_once_the_node_is_gone_is_not_proved_by_another_groups_node() {
    is_held_until_waived(Some("loses-the-cloud"), "exited with status 1");
}

#[test]
#[ignore = "tests/run-more long"]
fn nodes_that_kops_has_deleted_are_not_counted_as_lost_after_their_upgrade() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_room_only_in_another_group(&cluster, "aws");
    cloud.launch("nodes");
    let operator = cloud.operator();
    operator.configure("[run]\nstep-timeout = '15s'\n[drivers.kops]\nsurge = false");

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        operator.run(&upgrade(NEW, &["--probe", "off"])).exits(1).says("HELD");
        let mut run = operator.spawn(&["resume"]);
        run.send(&format!("{}\nwaive it is empty\ny\nwaive it is still empty\ny\n", Cluster::CONTEXT));
        run.finish().never_says("were deleted after their steps").exits(0);
    });
    assert_eq!(deleted(&cloud), 2);
}

fn is_held_until_waived(fault: Option<&str>, why: &str) {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_room_only_in_another_group(&cluster, "aws");
    fault.into_iter().for_each(|fault| cloud.write(fault, ""));
    let operator = cloud.operator();
    operator.configure("[run]\nstep-timeout = '15s'\n[drivers.kops]\nsurge = false");

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        let mut run = operator.spawn(&upgrade(NEW, &["--probe", "off"]));
        run.wait_for(why);
        cloud.launch("spot");
        run.finish().exits(1).says("HELD").never_says("its replacement is");
        let mut run = operator.spawn(&["resume"]);
        run.send(&format!("{}\n", Cluster::CONTEXT));
        run.wait_for("a new node at the target in nodes.test");
        run.wait_for("HELD");
        run.send("waive the group is empty\n");
        run.wait_for("waived");
        run.finish().never_says("its replacement is");
    });
}

#[test]
fn with_terraform_karpenters_nodes_show_no_apply() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_its_server_done(&cluster, "aws");
    cluster.api.patch("/api/v1/nodes/worker-2", &json!({"metadata": {"labels": {"karpenter.sh/nodepool": "nodes"}}}));
    let operator = cloud.operator();
    operator.configure(&format!("[drivers.kops]\nterraform = '{}'", operator.home().join("infra").display()));
    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        operator.run(&upgrade(NEW, &[])).exits(1).says("are Karpenter's").says("confirm it by waiving");
    });
    assert_eq!(deleted(&cloud), 0);
}

/// A claim that is bound to a disk of this node, and that no pod uses.
fn bind_a_disk(cluster: &Cluster, name: &str, node: &str) {
    let host = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    cluster.api.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
        "accessModes": modes, "capacity": size, "local": {"path": "/mnt/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [host]}}}}));
    cluster.api.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"namespace": "default", "name": name},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": name}}));
}

#[test]
fn a_machine_is_not_deleted_with_a_local_volume_that_nobody_gave_up_however_late_it_came() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_its_server_done(&cluster, "gce");
    let operator = cloud.operator();
    bind_a_disk(&cluster, "early", "worker-2");
    let on_the_host = json!({"spec": {"volumes": [{"name": "data", "hostPath": {"path": "/srv/wiki"}}]}});
    cluster.api.create(&objects::merged(objects::pod("default", "wiki", "worker-2"), on_the_host));

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        let refused = operator.run(&upgrade(NEW, &["--evict-unmanaged"])).exits(1).never_says(" armed ");
        refused.says("--delete-local-volumes").says("default/wiki loses its hostPath data");
        cluster.api.request("DELETE", "/api/v1/namespaces/default/pods/wiki", Some(&json!({"gracePeriodSeconds": 0})));
        operator.run(&["plan", "--to", NEW]).says("default/early: is a local volume");
        operator
            .run(&["plan", "--to", NEW, "--command", "true"])
            .never_says("local volume")
            .says("no datastore snapshot");
        operator.run(&["plan", "--to", NEW, "--driver", "manual"]).says("local volume").says("no datastore snapshot");
        cluster.api.patch(
            "/api/v1/namespaces/default/persistentvolumeclaims/early",
            &json!({"metadata": {"finalizers": null}}),
        );
        cluster.api.delete("/api/v1/namespaces/default/persistentvolumeclaims/early");

        let (drained, bound) = (operator.home().join("drained"), operator.home().join("bound"));
        let wait = format!("touch {}; until [ -e {} ]; do sleep 0.2; done", drained.display(), bound.display());
        operator.configure(&format!("[drivers.hooks]\nafter-drain = '{wait}'"));
        let mut run = operator.spawn(&upgrade(NEW, &[]));
        run.wait_until("the drain to end", |_| drained.exists());
        bind_a_disk(&cluster, "late", "worker-2");
        operator.run(&["plan", "--to", NEW]).says("default/late");
        operator.write("bound", "");
        run.finish().exits(1).says("not on the approval prompt: default/late is a local volume");
        assert_eq!(deleted(&cloud), 0);
        operator.run(&["resume", "--yes", "--delete-local-volumes"]).exits(0);
        operator.run(&["report"]).says("losses: 1").says("default/late is a local volume");
    });
    assert_eq!(versions(&cluster), [NEW; 2]);
}

#[test]
fn no_edit_of_the_spec_is_applied_unless_it_was_shown_and_waived() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_its_server_done(&cluster, "openstack");
    let operator = cloud.operator();
    cloud.write("ssh-access", "127.0.0.2/32");
    cloud.write("max-size", "9");

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        let refused = operator.run(&upgrade(NEW, &[])).exits(1).never_says(" armed ");
        refused.says("spec.sshAccess was edited").says("AutoscalingGroup/nodes, MaxSize 2 -> 9");
        // On this cloud a roll applies them too.
        let roll = ["roll", "--driver", "kops", "--yes", "--soak", "0s"];
        operator.run(&roll).exits(1).says("spec.sshAccess was edited").says("whenever it deletes an instance");
        assert_eq!(changes(&cloud), [""; 0]);

        let edit = format!("echo 30 >{}", cloud.directory.join("max-size").display());
        operator.configure(&format!("[drivers.hooks]\nafter-drain = '{edit}'"));
        let mut run = operator.spawn(&upgrade(NEW, &["--waive", "kops-pending-update"]));
        run.wait_for("edited since arming: instancegroups.nodes.maxSize");
        assert_eq!((cloud.read("applied-max-size"), deleted(&cloud)), ("9".into(), 0));
        cloud.write("max-size", "9");
        run.finish().exits(0);
    });
}

#[test]
fn a_missing_label_is_named_with_its_fix_and_a_later_hop_needs_its_kops_now() {
    let cluster = Cluster::at(OLD).start();
    let cloud = Cloud::start(&cluster, "aws", "1.34.1", OLD, 1);
    let operator = cloud.operator();
    cluster
        .api
        .patch("/api/v1/nodes/worker-2", &json!({"metadata": {"labels": {"node-role.kubernetes.io/node": null}}}));

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        let refused =
            operator.run(&upgrade(NEW, &[])).exits(1).says("kops-controller sets it").never_says("[kops-cluster]");
        paste(&cluster, &operator, &refused.output());
        let far = operator.run(&["upgrade", "--to", "1.35"]).exits(1);
        far.says("Install kops 1.35").says("--to 1.34").never_says("kops-group-label");
    });
    assert_eq!(changes(&cloud), [""; 0]);
}

#[test]
fn with_terraform_workers_that_were_out_of_date_already_prove_no_apply() {
    let cluster = Cluster::at(NEW).start();
    let cloud = with_its_server_done(&cluster, "gce");
    // As the control plane's apply leaves it: the new kops, and still the old Kubernetes.
    cloud.write("template-nodes", "1.33.4 1.34.1");
    let operator = cloud.operator();
    operator.configure(&format!("[drivers.kops]\nterraform = '{}'", operator.home().join("infra").display()));

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || cloud.act());
        let mut run = operator.spawn(&upgrade(NEW, &[]));
        run.wait_until("its end, or a deletion", |run| run.output().contains("HELD") || deleted(&cloud) > 0);
        assert_eq!(deleted(&cloud), 0);
        run.finish().exits(1).says("Run `terraform apply`").says("confirm it by waiving");
        operator.run(&["resume", "--abandon", "--yes"]).exits(0);

        cloud.write("no-context", "");
        operator.run(&upgrade(NEW, &[])).exits(1).says("might move the workers").says("export kubeconfig");
    });
}
