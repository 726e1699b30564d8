//! The real scripts in a real shell, in a directory that stands for a node, with stand-ins for its programs.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::tests::driver;
use crate::drivers::testing::{add_static_pod, cluster, hop};

/// What the script says, with the node's directories moved under `root`.
fn run(root: &Path, script: &str) -> String {
    let moved = |text: String, directory| text.replace(directory, &format!("{}{directory}", root.display()));
    let script = ["/var/lib/", "/var/run/", "/etc/kubernetes"].into_iter().fold(script.to_owned(), moved);
    let done = Command::new("sh").args(["-c", &script, "script"]).current_dir(root).output().unwrap();
    String::from_utf8([done.stdout, done.stderr].concat()).unwrap()
}

fn put(root: &Path, path: &str, text: &str) {
    let path = root.join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o700)).unwrap();
}

/// A step's script without its last part, which starts the action. cp1's control plane is done.
fn definitions(settings: &str, step: &str, to: &str) -> String {
    let driver = driver(toml::from_str(settings).unwrap());
    let mut snapshot = cluster(&[("cp1", "v1.24.9"), ("cp2", "v1.24.9"), ("w1", "v1.24.9")]);
    add_static_pod(&mut snapshot, "cp1", "kube-apiserver", to);
    let steps = crate::drivers::Driver::steps(&driver, &snapshot, &hop(&snapshot, Some(to)));
    let script = driver.act(steps.iter().find(|it| it.id == step).unwrap(), []).unwrap().text();
    script.split_once("\ncase $ACTION in").unwrap().0.into()
}

/// kubeadm's arguments on cp2, when the cluster's configuration is at this version.
fn kubeadm_gets(settings: &str, stored: &str) -> String {
    let stand_ins = format!(
        "have() {{ :; }}; install_packages() {{ :; }}; stored_version() {{ say {stored}; }}
         run() {{ shift; printf '%s|' \"$@\"; exit; }}; control_plane \"$@\""
    );
    let script = format!("{}\n{stand_ins}", definitions(settings, "cp2/control-plane", "v1.34.3"));
    run(tempfile::tempdir().unwrap().path(), &script).lines().last().unwrap().into()
}

#[test]
fn an_apply_that_a_later_step_finishes_has_the_arguments_for_apply() {
    let settings = "apply-args = ['--a', 'b  c']\nnode-args = ['--n']";
    assert_eq!(kubeadm_gets(settings, "1.34.3"), "upgrade|node|--n|");
    assert_eq!(kubeadm_gets(settings, "1.33.4"), "upgrade|apply|v1.34.3|--yes|--a|b  c|");
}

#[test]
fn patches_are_not_passed_beside_a_config() {
    let settings = "patches = '/'\napply-args = ['--config', '/c']";
    assert_eq!(kubeadm_gets(settings, "1.34.3"), "upgrade|node|--patches|/|");
    assert_eq!(kubeadm_gets(settings, "1.33.4"), "upgrade|apply|v1.34.3|--yes|--config|/c|");
}

#[test]
fn a_worker_that_skips_kubeadms_own_clean_up_starts_without_the_flags_that_are_gone() {
    let (runtime, pause) = (" --container-runtime=remote", " --pod-infra-container-image=r/pause:3.7");
    for (to, left) in [("v1.26.1", [runtime, pause]), ("v1.27.1", ["", pause]), ("v1.36.1", ["", ""])] {
        let (node, file) = (tempfile::tempdir().unwrap(), |rest| format!("KUBELET_KUBEADM_ARGS=\"--a=1{rest}\"\n"));
        put(node.path(), "var/lib/kubelet/kubeadm-flags.env", &file([runtime, pause].concat()));
        let stand_ins = "keep_previous() { :; }; install_packages() { :; }; packages() { :; }; run() { :; }
                         restart_kubelet() { cat /var/lib/kubelet/kubeadm-flags.env; }; upgrade_kubelet";
        let said = run(node.path(), &format!("{}\n{stand_ins}", definitions("", "w1/kubelet", to)));
        assert!(said.ends_with(&file(left.concat())), "{to}: {said}");
    }
}

#[test]
fn only_kubeadms_own_pods_have_to_be_ready_and_in_the_containers_that_run() {
    let node = tempfile::tempdir().unwrap();
    for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        put(node.path(), &format!("etc/kubernetes/manifests/{component}.yaml"), "");
    }
    put(node.path(), "var/lib/process/cgroup", "0::/kubepods/cri-containerd-abc123.scope\n");
    // By label, kubectl also lists another program's pod, which has finished.
    let kubectl = r#"own_process() { say ../var/lib/process; }; have() { :; }
        kube() { case $* in *tier=*) printf '%s containerd://abc123\n' True True True False ;;
                            *) for pod; do case $pod in *-cp2) say "$SEEN" ;; esac; done ;; esac; }"#;
    let script = format!("{}\n{kubectl}", definitions("", "cp2/control-plane", "v1.34.3"));
    for (seen, verdict) in
        [("True containerd://abc123", "ready\n"), ("False containerd://abc123", ""), ("True containerd://0ff1ce", "")]
    {
        assert_eq!(run(node.path(), &format!("{script}\nSEEN='{seen}'; static_pods_are_ready && say ready")), verdict);
    }
}

#[test]
fn images_are_pulled_ahead_through_the_kubelets_own_runtime_and_never_in_an_air_gap() {
    let node = tempfile::tempdir().unwrap();
    put(node.path(), "var/lib/kubelet/config.yaml", "containerRuntimeEndpoint: \"\"\n");
    put(node.path(), "var/lib/kubelet/kubeadm-flags.env", "A=\"--container-runtime-endpoint=unix:///run/d.sock\"\n");
    let stand_ins = r#"download_ahead() { :; }; packages() { :; }; is_control_plane() { :; }; run() { cat "$WORK/next.yaml"; }
        cluster_configuration() { printf 'apiVersion: a/v4\nkubernetesVersion: v1.33.4'; }"#;
    let script = format!("{}\n{stand_ins}", definitions("", "cp2/control-plane", "v1.34.3"));
    let config = "apiVersion: a/v4\nkubernetesVersion: v1.34.3\n---\napiVersion: a/v4\nkind: InitConfiguration\n\
                  nodeRegistration: {criSocket: 'unix:///run/d.sock'}\n";
    assert_eq!(run(node.path(), &format!("{script}\nfetch_ahead")), config);
    assert_eq!(run(node.path(), &format!("{script}\nFILES=kubeadm.deb; fetch_ahead")), "");
}

#[test]
fn a_kubeadm_that_would_refuse_two_runtimes_is_not_advised_for_admin_conf() {
    let advice = |version: &str, sockets: &[&str]| {
        let root = tempfile::tempdir().unwrap();
        sockets.iter().for_each(|socket| put(root.path(), &format!("var/run/{socket}"), ""));
        let preflight = include_str!("../../../assets/scripts/kubeadm/preflight.sh");
        let stand_ins = format!("manifest_version() {{ say {version}; }}; manifest_flag() {{ :; }}");
        let definitions = definitions("", "cp2/control-plane", "v1.34.3");
        run(root.path(), &format!("{definitions}\n{preflight}\n{stand_ins}\ncheck_control_plane"))
    };
    let (one, two) = (["containerd/containerd.sock"], ["containerd/containerd.sock", "cri-dockerd.sock"]);
    assert!(advice("1.31.2", &one).contains("kubeadm init phase kubeconfig admin"));
    assert!(advice("1.32.0", &two).contains("kubeadm init phase kubeconfig admin"));
    let refused = advice("1.31.2", &two);
    assert!(refused.contains("Copy it from another") && !refused.contains("kubeadm init"), "{refused}");
}

#[test]
fn an_old_api_server_is_ended_only_when_it_has_stopped_listening() {
    let root = tempfile::tempdir().unwrap();
    put(root.path(), "kube-apiserver", "#!/bin/sh\nwhile [ -e \"$0\" ]; do sleep 0.1; done");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let ends = |flags: &str| {
        let script = format!(
            r#"{}
            {}/kube-apiserver {flags} >/dev/null 2>&1 & API_SERVER=$!
            retry 20 is_api_server_running
            : >"$WORK/upgrading"; sleep() {{ rm -f "$WORK/upgrading"; }}
            end_lingering_api_server
            {{ kill "$API_SERVER" || :; wait "$API_SERVER" || say "status $?"; }} 2>/dev/null"#,
            definitions("", "cp2/control-plane", "v1.34.3"),
            root.path().display()
        );
        run(root.path(), &script).lines().last().unwrap().to_owned()
    };
    let (by_the_test, by_the_script) = ("status 143", "status 137");
    assert_eq!(ends(&format!("--secure-port={port}")), by_the_test);
    assert_eq!(ends(&format!("--secure-port {port}")), by_the_test);
    // No test can listen on this one.
    assert_eq!(ends("--secure-port=0"), by_the_script);
    assert_eq!(ends("--secure-port=0 --audit-webhook-config-file=/etc/audit"), by_the_test);
}

#[test]
fn an_api_server_that_may_not_be_killed_is_not_stopped_for_etcd() {
    let said = |flags: &str| {
        let script = format!(
            "{}
            is_stacked() {{ :; }}; has_no_other_etcd() {{ :; }}; find_etcd() {{ :; }}; find_api_server() {{ :; }}
            would_restart_soon() {{ :; }}; api_server_command() {{ say kube-apiserver {flags}; }}
            stop_api_server_until_etcd_is_back() {{ say stopped; }}
            sparing_clients say Renewing etcd-server certificate",
            definitions("", "cp2/control-plane", "v1.34.3")
        );
        run(tempfile::tempdir().unwrap().path(), &script)
    };
    assert!(said("--audit-log-mode=blocking").contains("stopped"));
    let batching = said("--audit-log-mode=batch");
    assert!(batching.contains("Renewing") && !batching.contains("stopped"), "{batching}");
}

#[test]
fn a_kubelet_is_told_to_give_up_its_certificate_only_when_that_has_expired() {
    let advice = |seconds_left: i32| {
        let root = tempfile::tempdir().unwrap();
        put(root.path(), "var/lib/kubelet/pki/kubelet-client-current.pem", "");
        let preflight = include_str!("../../../assets/scripts/kubeadm/preflight.sh");
        let openssl = format!(r#"openssl() {{ [ "$2" != -checkend ] || [ "$3" -lt {seconds_left} ]; }}"#);
        let definitions = definitions("", "w1/kubelet", "v1.34.3");
        run(root.path(), &format!("{definitions}\n{preflight}\n{openssl}\ncheck_kubelets_certificate"))
    };
    let (expiring, expired) = (advice(3600), advice(-1));
    assert!(expiring.contains("kubectl get csr") && !expiring.contains("systemctl restart"), "{expiring}");
    assert!(expired.contains("node-certificate-expired") && expired.contains("systemctl restart"), "{expired}");
}

#[test]
fn yum_downloads_nothing_ahead() {
    let stand_ins = r#"MANAGER=rpm; have() { [ "$1" = "$TOOL" ]; }; find_source() { say asked; exit; }"#;
    let script = format!("{}\n{stand_ins}", definitions("", "w1/kubelet", "v1.34.3"));
    for (tool, said) in [("dnf", "asked\n"), ("yum", "")] {
        let script = format!("{script}\nTOOL={tool}; download_ahead 1.34.3 kubeadm");
        assert_eq!(run(tempfile::tempdir().unwrap().path(), &script), said);
    }
}

#[test]
fn a_restore_that_cannot_work_stops_nothing() {
    let node = tempfile::tempdir().unwrap();
    let manifest = "spec:\n  volumes:\n  - hostPath:\n      path: .\n    name: etcd-data\n";
    put(node.path(), "etc/kubernetes/manifests/etcd.yaml", manifest);
    put(node.path(), "members", "cp1=https://cp1:2380");
    // As etcdctl 3.6 does.
    put(node.path(), "etcd-tool", "#!/bin/sh\necho Manages etcd node snapshots");
    for action in ["stop", "restore"] {
        let script = format!("set -- {action}\n{}", include_str!("../../../assets/scripts/kubeadm/restore.sh"));
        let said = run(node.path(), &script);
        assert!(said.contains("cannot be unpacked here; nothing was changed"), "{said}");
        assert!(node.path().join("etc/kubernetes/manifests/etcd.yaml").exists());
    }
}
