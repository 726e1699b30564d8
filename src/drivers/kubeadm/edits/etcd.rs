//! `kubeadm upgrade diff` leaves etcd out, so its manifest is held against what kubeadm is known to write.

use serde_json::Value;

use super::{Setting, differences, other_fields, settings};

/// The flags that kubeadm has given etcd, with the value where it is the same on every node.
const ETCD_FLAGS: &[(&str, &[&str])] = &[
    ("--advertise-client-urls", &[]),
    ("--client-cert-auth", &["true"]),
    ("--experimental-initial-corrupt-check", &["true"]),
    ("--experimental-watch-progress-notify-interval", &["5s"]),
    ("--feature-gates", &["InitialCorruptCheck=true"]),
    ("--initial-advertise-peer-urls", &[]),
    ("--initial-cluster", &[]),
    ("--initial-cluster-state", &[]),
    ("--listen-metrics-urls", &["http://127.0.0.1:2381", "http://[::1]:2381"]),
    ("--name", &[]),
    ("--peer-client-cert-auth", &["true"]),
    ("--snapshot-count", &["10000"]),
    ("--watch-progress-notify-interval", &["5s"]),
];

/// What kubeadm gives etcd's pod beside its flags and volumes. The paths and ports of probes differ by version.
const ETCD_POD: &[(&str, &str)] = &[
    ("requests cpu", "100m"),
    ("requests memory", "100Mi"),
    ("requests ephemeral-storage", "100Mi"),
    ("livenessProbe failureThreshold", "8"),
    ("livenessProbe initialDelaySeconds", "10"),
    ("livenessProbe periodSeconds", "10"),
    ("livenessProbe timeoutSeconds", "15"),
    ("readinessProbe failureThreshold", "3"),
    ("readinessProbe periodSeconds", "1"),
    ("readinessProbe timeoutSeconds", "15"),
    ("startupProbe failureThreshold", "24"),
    ("startupProbe initialDelaySeconds", "10"),
    ("startupProbe periodSeconds", "10"),
    ("startupProbe timeoutSeconds", "15"),
];

/// How the names of its other fields begin. Their values are the node's or the version's.
const OWN_FIELDS: &[&str] = &[
    "apiVersion",
    "kind",
    "metadata annotations kubeadm.kubernetes.io/",
    "metadata labels component",
    "metadata labels tier",
    "metadata name",
    "spec hostNetwork",
    "spec priority",
    "spec securityContext seccompProfile",
    "name",
    "imagePullPolicy",
    "ports",
    "livenessProbe httpGet",
    "readinessProbe httpGet",
    "startupProbe httpGet",
];
const CERTIFICATES: [(&str, &str); 6] = [
    ("--cert-file", "server.crt"),
    ("--key-file", "server.key"),
    ("--trusted-ca-file", "ca.crt"),
    ("--peer-cert-file", "peer.crt"),
    ("--peer-key-file", "peer.key"),
    ("--peer-trusted-ca-file", "ca.crt"),
];

pub fn lost(manifest: &str, configuration: &str, patches: &str) -> Result<Vec<String>, String> {
    let configuration: Value =
        serde_saphyr::from_str(configuration).map_err(|_| "kubeadm's configuration is not valid YAML")?;
    let configured = configuration.get("etcd").ok_or("kubeadm's configuration could not be read")?.to_string();
    let is_default = |setting: &Setting| {
        let as_given = |values: &[&str]| values.is_empty() || values.contains(&setting.value.as_str());
        ETCD_FLAGS.iter().any(|(name, values)| *name == setting.name && as_given(values))
            || OWN_FIELDS.iter().any(|start| setting.name.starts_with(start))
    };
    let current = [settings(manifest)?, other_fields(manifest)].concat();
    let kept = written(&current, &configuration);
    Ok(differences(&current, &kept, |it| is_default(it) || it.is_in(&configured) || it.is_in(patches)))
}

/// What follows from kubeadm's configuration, and from the addresses that the member advertises.
fn written(current: &[Setting], configuration: &Value) -> Vec<Setting> {
    let configured = |path| configuration.pointer(path).and_then(Value::as_str);
    let now = |name| current.iter().find(|setting| setting.name == name).map_or("", |setting| &setting.value);
    let data = configured("/etcd/local/dataDir").unwrap_or("/var/lib/etcd");
    let certificates =
        format!("{}/etcd", configured("/certificatesDir").unwrap_or("/etc/kubernetes/pki").trim_end_matches('/'));
    let client = now("--advertise-client-urls");
    let loopback = if client.contains('[') { "[::1]" } else { "127.0.0.1" };
    let mut kept = vec![
        ("--data-dir", data.to_owned()),
        ("mount etcd-data", data.to_owned()),
        ("volume etcd-data", data.to_owned()),
        ("mount etcd-certs", certificates.clone()),
        ("volume etcd-certs", certificates.clone()),
        ("--listen-client-urls", format!("https://{loopback}:2379,{client}")),
        ("--listen-peer-urls", now("--initial-advertise-peer-urls").to_owned()),
    ];
    kept.extend(CERTIFICATES.map(|(flag, file)| (flag, format!("{certificates}/{file}"))));
    kept.extend(ETCD_POD.iter().map(|&(name, value)| (name, value.to_owned())));
    // The tag is the upgrade's to change. kubeadm itself moves from its old registry to the new.
    let repository =
        configured("/etcd/local/imageRepository").or(configured("/imageRepository")).unwrap_or("registry.k8s.io");
    let tag = now("image").split_once("/etcd:").map_or("", |(_, tag)| tag);
    let old = (repository == "registry.k8s.io").then_some("k8s.gcr.io");
    kept.extend([repository].into_iter().chain(old).map(|repository| ("image", format!("{repository}/etcd:{tag}"))));
    kept.into_iter().map(|(name, value)| Setting { name: name.into(), value }).collect()
}

#[cfg(test)]
mod tests {
    use super::super::tests::manifest;
    use super::*;

    #[test]
    fn etcds_flags_are_judged_by_kubeadms_configuration() {
        let current = manifest("--name=cp1, --quota-backend-bytes=8000, --listen-metrics-urls=http://0.0.0.0:2381", "");
        let configuration = "etcd: {local: {extraArgs: [{name: quota-backend-bytes, value: '8000'}]}}";
        assert_eq!(lost(&current, configuration, "").unwrap(), ["- --listen-metrics-urls=http://0.0.0.0:2381"]);
    }

    #[test]
    fn etcds_data_must_lie_where_kubeadm_will_look_for_it() {
        let etcd = |flag: &str, volume: &str| {
            let rest = format!(
                "    volumeMounts: [{{name: etcd-data, mountPath: {flag}}}]\n  \
                 volumes: [{{name: etcd-data, hostPath: {{path: {volume}}}}}]"
            );
            manifest(&format!("--data-dir={flag}"), &rest)
        };
        let (usual, restored) = ("/var/lib/etcd", "/var/lib/etcd-restored");
        let edits = |manifest: String, data: &str| {
            lost(&manifest, &format!("etcd: {{local: {{dataDir: {data}}}}}"), "").unwrap()
        };
        assert_eq!(edits(etcd(usual, usual), usual), [""; 0]);
        assert_eq!(edits(etcd(restored, restored), restored), [""; 0]);
        let moved = ["- volume etcd-data: /var/lib/etcd-restored", "+ volume etcd-data: /var/lib/etcd"];
        assert_eq!(edits(etcd(usual, restored), usual), moved);
        assert_eq!(edits(etcd(restored, restored), usual)[0], "- --data-dir=/var/lib/etcd-restored");
        assert_eq!(edits(etcd(usual, usual), restored)[0], "- --data-dir=/var/lib/etcd");
    }

    #[test]
    fn an_address_a_certificate_a_registry_and_an_annotation_count_as_edits() {
        let etcd = |listens: &str, authority: &str, rest: &str| {
            let flags = format!(
                "--advertise-client-urls=https://a:2379, '--listen-client-urls={listens}', \
                 --trusted-ca-file=/etc/kubernetes/pki/etcd/{authority}"
            );
            let mut diff = lost(&manifest(&flags, rest), "etcd: {local: {}}", "").unwrap();
            diff.retain(|line| line.starts_with('-'));
            diff
        };
        assert_eq!(
            etcd("https://127.0.0.1:2379,https://a:2379", "ca.crt", "    image: k8s.gcr.io/etcd:3.5.3-0"),
            [""; 0]
        );
        let edits =
            etcd("https://0.0.0.0:2379", "both.crt", "    image: own/etcd:3.5.3-0\nmetadata: {annotations: {a: b}}");
        let expected = [
            "- --listen-client-urls=https://0.0.0.0:2379",
            "- --trusted-ca-file=/etc/kubernetes/pki/etcd/both.crt",
            "- metadata annotations a: b",
            "- image: own/etcd:3.5.3-0",
        ];
        assert_eq!(edits, expected);
    }
}
