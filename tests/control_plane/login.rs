//! Kubeconfigs as people have them.

mod mocks;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Cluster, NEW, Operator, objects, text, wait_until};
use mocks::Provider;

fn config(cluster: Value, user: Value) -> String {
    let config = json!({
        "current-context": "prod",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "prod", "context": {"cluster": "c", "user": "u"}}],
    });
    format!("{config:#}")
}

fn plugin(script: &str, mode: &str) -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": mode,
                    "command": "sh", "args": ["-c", script]}})
}

fn openssl(directory: &Path, arguments: &str) -> Vec<u8> {
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
fn every_ordinary_kubeconfig_logs_in_and_a_broken_one_keeps_its_secrets() {
    let keys = tempfile::tempdir().unwrap();
    let new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let own_name = "-subj /CN=self.test -addext subjectAltName=DNS:self.test";
    openssl(keys.path(), &format!("req -x509 {new_key} {own_name} -keyout self.key -out self.crt"));
    openssl(keys.path(), &format!("req -new {new_key} -subj /CN=old/O=system:masters -keyout v1.key -out v1.csr"));
    openssl(keys.path(), "x509 -req -in v1.csr -CA self.crt -CAkey self.key -set_serial 1 -out v1.crt");
    let key = |name| keys.path().join(name).display().to_string();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
    let provider = Provider::start(&runtime, keys.path());
    let cluster = Cluster::at(NEW)
        .api_flag(&format!("--oidc-issuer-url={}", provider.issuer()))
        .api_flag(&format!("--oidc-ca-file={}", key("idp.crt")))
        .api_flag(&format!("--oidc-client-id={}", Provider::CLIENT))
        .api_flag("--oidc-groups-claim=groups")
        .seed(vec![objects::worker("only-node", NEW)])
        .api_flag(&format!("--client-ca-file={}", key("self.crt")))
        .api_flag(&format!("--tls-sni-cert-key={},{}:self.test", key("self.crt"), key("self.key")))
        .start();
    let (url, token) = (cluster.url(), json!({"token": Cluster::TOKEN}));
    let server = json!({"server": url, "certificate-authority": cluster.directory().join("ca.crt")});
    let server_with = |more| objects::merged(server.clone(), more);
    let check = |operator: &Operator| operator.run(&["check", "-o", "json"]);
    let with = |contents: &[u8]| {
        let operator = Operator::new();
        operator.write(".kube/config", contents);
        operator
    };
    let logs_in = |operator: &Operator| drop(check(operator).exits(0).says("only-node"));

    // A BOM, CRLF, a repeated key, empty fields, and paths from the file's own directory.
    let yaml = format!(
        "\u{feff}current-context: old\ncurrent-context: prod\nclusters:\n- name: c\n  cluster:\n    server: {url}/\n    \
         certificate-authority: ../ca.crt\nusers:\n- name: u\n  user:\n    tokenFile: token\n    client-key: \"\"\n\
         contexts:\n- name: prod\n  context: {{cluster: c, user: u}}\npreferences: {{}}\n"
    )
    .replace('\n', "\r\n");
    for contents in [yaml.clone().into_bytes(), yaml.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let operator = Operator::new().env("KUBECONFIG", "missing::empty:far/away/config");
        operator.write("empty", "current-context: \"\"\nclusters: null\n");
        operator.write("far/away/config", contents);
        operator.write("far/away/token", format!("{}\n", Cluster::TOKEN));
        operator.write("far/ca.crt", std::fs::read(cluster.directory().join("ca.crt")).unwrap());
        logs_in(&operator);
    }

    let self_signed = |name| json!({"server": url, "certificate-authority": key("self.crt"), "tls-server-name": name});
    let old_certificate = json!({"client-certificate": key("v1.crt"), "client-key": key("v1.key")});
    logs_in(&with(config(self_signed("self.test"), old_certificate).as_bytes()));
    logs_in(&with(config(json!({"server": url, "insecure-skip-tls-verify": true}), token.clone()).as_bytes()));
    for untrusted in [self_signed("localhost"), server_with(json!({"tls-server-name": "self.test"}))] {
        check(&with(config(untrusted, token.clone()).as_bytes())).exits(2).says("certificate");
    }

    let far = server_with(json!({"server": "https://api.corp.test:6443", "tls-server-name": "localhost"}));
    for (scheme, tls, greeting) in [
        ("http", None, ["CONNECT api.corp.test:6443", "bWU6cGFzc0B3b3Jk"]),
        (
            "https",
            Some(mocks::tls(&cluster.directory().join("server"))),
            ["CONNECT api.corp.test:6443", "bWU6cGFzc0B3b3Jk"],
        ),
        ("socks5", None, [" api.corp.test:6443", "me:pass@word "]),
    ] {
        let (port, asked) = mocks::proxy(&runtime, scheme == "socks5", tls, &url.replace("https://", ""));
        let proxy = format!("{scheme}://me:pass%40word@127.0.0.1:{port}");
        let operator = with(config(far.clone(), token.clone()).as_bytes());
        logs_in(&operator.env("HTTPS_PROXY", &proxy).env("NO_PROXY", "other.test,"));
        let asked = asked.lock().unwrap().clone();
        assert!(greeting.iter().all(|part| asked.contains(part)), "{asked}");
    }

    let prints = |token| format!(r#"echo '{{"kind":"ExecCredential","status":{{"token":"{token}"}}}}'"#);
    let counted = plugin(&format!("echo >>runs; {}", prints(Cluster::TOKEN)), "IfAvailable");
    let operator = with(config(server.clone(), counted).as_bytes());
    logs_in(&operator);
    assert_eq!(std::fs::read(operator.home().join("runs")).unwrap(), b"\n", "the plugin runs once");

    let failing = format!("{}; echo 'session expired for planted-77, log in again' >&2; exit 3", prints("planted-1"));
    for (contents, cause) in [
        ("users:\n- name: u\n  user:\n    token: planted-2\n   broken: [planted-3\n".to_owned(), "line 5"),
        ("users:\n- name: u\n  user: planted-4\n".to_owned(), "line 3"),
        (config(server.clone(), json!({"token": "planted-5"})), "does not accept the credentials"),
        (config(server.clone(), json!({"token": "planted-6\nX: y"})), "token"),
        (config(server.clone(), json!({"client-key-data": "planted-7!"})), "not base64"),
        (config(server.clone(), json!({"tokenFile": "gone"})), "gone"),
        (config(server.clone(), plugin(&failing, "Never")), "session expired"),
        (config(server.clone(), plugin("true", "Always")), "needs a terminal"),
        (config(server.clone(), json!({"exec": {"command": "no-such-plugin", "installHint": "Get it."}})), "Get it."),
        (config(server_with(json!({"proxy-url": "http://me:planted-8@a b"})), token.clone()), "proxy-url"),
    ] {
        check(&with(contents.as_bytes())).exits(2).says(cause).never_says("planted-");
    }

    let oidc = |more| {
        let usual = json!({"idp-issuer-url": provider.issuer(), "client-id": Provider::CLIENT,
                           "idp-certificate-authority": key("idp.crt")});
        let user = json!({"auth-provider": {"name": "oidc", "config": objects::merged(usual, more)}});
        with(config(server.clone(), user).as_bytes())
    };
    let good = provider.id_token(Provider::CLIENT, 3600);
    let is_accepted = || cluster.kubectl().args(["--token", &good, "get", "nodes"]).output().unwrap().status.success();
    wait_until("the API server to read the provider's keys", is_accepted);
    logs_in(&oidc(json!({"id-token": good, "refresh-token": "public-unneeded"})));
    assert!(!provider.has_taken("public-unneeded"));
    let expired = provider.id_token(Provider::CLIENT, -60);
    let operator = oidc(json!({"id-token": expired, "refresh-token": "planted-9", "client-secret": Provider::SECRET}));
    logs_in(&operator);
    let kubeconfig = operator.home().join(".kube/config");
    assert!(std::fs::read_to_string(&kubeconfig).unwrap().contains("planted-9x"));
    logs_in(&operator);
    let kubectl = cluster.kubectl().env("KUBECONFIG", &kubeconfig).args(["get", "nodes"]).output().unwrap();
    assert!(kubectl.status.success(), "{}", String::from_utf8_lossy(&kubectl.stderr));
    let spent = oidc(json!({"refresh-token": "planted-9", "client-secret": Provider::SECRET}));
    check(&spent).exits(2).says("invalid_grant").never_says("planted-");
    check(&oidc(json!({"refresh-token": "public-b", "idp-certificate-authority": key("self.crt")})))
        .exits(2)
        .says("certificate");

    // A token that looks good and is refused, then each next one before it ends, by refresh tokens that work once.
    let operator = oidc(json!({"id-token": provider.id_token("another-client", 3600), "refresh-token": "public-a"}));
    let renewing = operator.terminal(&[]);
    credentials_that_end_are_renewed(&cluster, &server);
    wait_until("a third renewal", || provider.has_taken("public-axx"));
    renewing.wait_until("live data", |screen| screen.contains("live") && !screen.contains("stale"));
}

#[test]
fn a_client_certificate_needs_no_plugin_and_any_key_may_be_on_p521() {
    let keys = tempfile::tempdir().unwrap();
    let key = |name: &str| keys.path().join(name).display().to_string();
    let new_key = |curve| format!("-newkey ec -pkeyopt ec_paramgen_curve:{curve} -nodes");
    openssl(keys.path(), &format!("req -x509 {} -subj /CN=ca -keyout ca.key -out ca.crt", new_key("P-521")));
    let names = "-subj /CN=me/O=system:masters -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:";
    // Go signs with SHA-512 by such a key, and openssl by default with SHA-256.
    for (name, curve, hash) in [("big", "P-521", "sha512"), ("small", "P-256", "sha256")] {
        let files = format!("-CA ca.crt -CAkey ca.key -keyout {name}.key -out {name}.crt");
        openssl(keys.path(), &format!("req -x509 -{hash} {} {names}{name}.test {files}", new_key(curve)));
    }
    openssl(keys.path(), "ec -in big.key -out sec1.key");
    openssl(keys.path(), &format!("req -x509 {} -subj /CN=ca -keyout other.key -out other.crt", new_key("P-521")));
    let serves = |name| format!("--tls-sni-cert-key={0}.crt,{0}.key:{name}.test", key(name));
    let cluster = Cluster::at(NEW)
        .seed(vec![objects::worker("only-node", NEW)])
        .api_flag(&format!("--client-ca-file={}", key("ca.crt")))
        .api_flag(&serves("big"))
        .api_flag(&serves("small"))
        .start();
    let usual = json!({"server": cluster.url(), "certificate-authority": cluster.directory().join("ca.crt")});
    let server = |name, ca| json!({"server": cluster.url(), "certificate-authority": key(ca), "tls-server-name": name});
    let user = |certificate, its_key| json!({"client-certificate": key(certificate), "client-key": key(its_key)});
    let token = json!({"token": Cluster::TOKEN});
    let logs_in = |(server, user)| {
        let operator = Operator::new();
        let file = operator.write(".kube/config", config(server, user));
        let kubectl = cluster.kubectl().env("KUBECONFIG", file).args(["get", "nodes"]).output().unwrap();
        (kubectl.status.success(), operator.run(&["check", "-o", "json"]).output().contains("only-node"))
    };
    let accepted = [
        (usual.clone(), objects::merged(user("small.crt", "small.key"), plugin("exit 3", "Never"))),
        (usual.clone(), user("big.crt", "big.key")),
        (usual, user("big.crt", "sec1.key")),
        (server("big.test", "ca.crt"), token.clone()),
        (server("small.test", "ca.crt"), token.clone()),
    ];
    assert_eq!(accepted.map(logs_in), [(true, true); 5]);
    assert_eq!(logs_in((server("big.test", "other.crt"), token)), (false, false));
}

/// A rotated file is read again, and a plugin that must ask gets the terminal and gives it back.
fn credentials_that_end_are_renewed(cluster: &Cluster, server: &Value) {
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    cluster.api.post(accounts, &json!({"metadata": {"name": "brief"}}));
    cluster.api.create(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "brief"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "brief"}]}));
    let issued = cluster.api.post(&format!("{accounts}/brief/token"), &json!({"spec": {}}));
    let brief = text(&issued["status"]["token"]);

    let (by_file, by_plugin) = (Operator::new(), Operator::new());
    by_file.write(".kube/config", config(server.clone(), json!({"tokenFile": "token"})));
    by_file.write(".kube/token", brief);
    let asks = r#"echo 'Your code?' >&2; read -r code && printf '{"status":{"token":"%s"}}' "$(cat "$code")""#;
    by_plugin.write(".kube/config", config(server.clone(), plugin(asks, "IfAvailable")));
    by_plugin.write("first", brief);
    by_plugin.write("second", Cluster::TOKEN);
    let (rotating, mut asking) = (by_file.terminal(&[]), by_plugin.terminal(&[]));
    asking.wait_for("Your code?");
    asking.send("first\r");
    asking.wait_for("live");
    rotating.wait_for("live");

    cluster.api.delete(&format!("{accounts}/brief"));
    rotating.wait_for("stale");
    by_file.write(".kube/token", Cluster::TOKEN);
    asking.wait_until("a second question", |screen| screen.matches("Your code?").count() == 2);
    asking.send("second\r");
    for console in [rotating, asking] {
        console.wait_until("live data", |screen| screen.contains("live") && !screen.contains("stale"));
    }
}
