//! The example scripts, against stand-ins for the programs that they call.

use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use crate::support::Operator;

fn install(operator: &Operator, name: &str, script: &str) {
    let path = operator.write(name, format!("#!/bin/sh\n{script}"));
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

fn run(operator: &Operator, example: &str, to: &str) -> Output {
    let script = format!("{}/examples/{example}", env!("CARGO_MANIFEST_DIR"));
    let search = format!("{}/bin:{}", operator.home().display(), std::env::var("PATH").unwrap());
    let values = [("UPKEEL_ADDRESS", "node"), ("UPKEEL_ROLE", "control-plane"), ("UPKEEL_TO", to), ("PATH", &search)];
    operator.other_command("sh", &[&script]).envs(values).env("K0S_BINARY", "new-k0s").output().unwrap()
}

fn read(operator: &Operator, name: &str) -> String {
    std::fs::read_to_string(operator.home().join(name)).unwrap_or_default()
}

/// As Talos does, it refuses a field for a component that has a document of its own.
const TALOSCTL: &str = r#"
case "$3 $4" in
  'get machineconfig') cat configuration ;;
  'get kubeletspecs') cat kubelet-image ;;
  'get apiserverconfigs' | 'get controllermanagerconfigs' | 'get schedulerconfigs') echo "mirror.test:5000/$5:v1.33.4" ;;
  'patch machineconfig')
    if grep -qx 'kind: KubeletConfig' configuration; then
      case $7 in *'"kind"'*) ;; *) echo "config is already set in v1alpha1 config" >&2 && exit 1 ;; esac
    fi
    echo "$7" >>patches
    ;;
  *) exit 1 ;;
esac
"#;

#[test]
fn talos_keeps_its_registry_and_its_kubelets_variant_in_either_form_of_configuration() {
    let kinds = ["KubeAPIServerConfig", "KubeControllerManagerConfig", "KubeSchedulerConfig", "KubeletConfig"];
    let documents = String::from_iter(kinds.map(|kind| format!("---\napiVersion: v1alpha1\nkind: {kind}\n")));
    for (more, documents_patched) in [(&*documents, 4), ("", 0)] {
        let operator = Operator::new();
        install(&operator, "bin/talosctl", TALOSCTL);
        operator.write("configuration", format!("version: v1alpha1\n{more}"));
        operator.write("kubelet-image", "mirror.test:5000/kubelet:v1.33.4@sha256:00");
        assert!(!run(&operator, "talos-node.sh", "v1.34.3").status.success());
        assert_eq!(read(&operator, "patches"), "");

        operator.write("kubelet-image", "mirror.test:5000/kubelet:v1.33.4-fat");
        let done = run(&operator, "talos-node.sh", "v1.34.3");
        assert!(done.status.success(), "{done:?}");
        let patches = read(&operator, "patches");
        for image in [
            "kube-apiserver:v1.34.3",
            "kube-controller-manager:v1.34.3",
            "kube-scheduler:v1.34.3",
            "kubelet:v1.34.3-fat",
        ] {
            assert!(patches.contains(&format!("\"mirror.test:5000/{image}\"")), "{patches}");
        }
        assert_eq!(patches.matches("\"kind\"").count(), documents_patched);
    }
}

/// It connects to nothing, and the directory `node` stands for the node's `/usr/local/bin`.
const SSH: &str = r#"
shift 5
case $1 in
  install) cat >node/k0s.new && chmod 755 node/k0s.new ;;
  sh) sed 's,/usr/local/bin,node,g' | "$@" ;;
esac
"#;

#[test]
fn k0s_is_replaced_only_once_it_has_stopped() {
    for (stop, is_replaced) in [
        ("true", true),
        ("echo 'Error: already stopped' >&2; exit 1", true),
        ("echo 'Error: failed to stop the service' >&2; exit 1", false),
    ] {
        let operator = Operator::new();
        install(&operator, "bin/ssh", SSH);
        install(&operator, "node/k0s", stop);
        install(&operator, "new-k0s", "echo v1.34.3+k0s.0");
        let succeeded = run(&operator, "k0s-node.sh", "v1.34.3+k0s").status.success();
        assert_eq!((succeeded, read(&operator, "node/k0s").contains("v1.34.3")), (is_replaced, is_replaced), "{stop}");
    }
}
