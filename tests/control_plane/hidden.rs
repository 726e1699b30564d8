//! What the operator may not see is no pass, even where nothing says that it was refused.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::access::wait_for_right;
use crate::runs::upgrade;
use crate::support::{Api, Cluster, objects};

const HIDDEN: &str = "payroll";

/// Answers as Teleport does for a role that has every namespace but one. It leaves a list's metadata as it is, and a
/// review that names no namespace passes. A watch stays silent.
fn answer(api: &Api, mut client: TcpStream) -> std::io::Result<()> {
    let mut request = BufReader::new(client.try_clone()?);
    let mut head = String::new();
    while request.read_line(&mut head)? > 2 {}
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    request.read_exact(&mut body)?;
    let [method, path, ..] = head.split(' ').collect::<Vec<_>>()[..] else { return Ok(()) };
    if path.contains("watch=true") {
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n")?;
        return request.read_to_end(&mut body).map(drop);
    }
    let mut reply = api.request(method, path, serde_json::from_slice::<Value>(&body).ok().as_ref());
    if let Some(items) = reply.body.get_mut("items").and_then(Value::as_array_mut) {
        items.retain(|item| item["metadata"]["namespace"] != HIDDEN);
    }
    let asked_in = reply.body.pointer("/spec/resourceAttributes/namespace").and_then(Value::as_str);
    if asked_in.is_some_and(|namespace| !["default", "shop", "kube-system", "kube-node-lease"].contains(&namespace)) {
        reply.body["status"] = json!({"allowed": false, "denied": true});
    }
    let body = reply.body.as_str().map_or_else(|| reply.body.to_string(), String::from);
    write!(client, "HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", reply.status, body.len())
}

/// The kubeconfig of a proxy on loopback.
fn filtering_proxy(api: Api) -> Value {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let api = api.clone();
            std::thread::spawn(move || answer(&api, client));
        }
    });
    json!({"current-context": "proxy", "clusters": [{"name": "proxy", "cluster": {"server": server}}],
           "users": [{"name": "me", "user": {}}],
           "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "me"}}]})
}

#[test]
fn pods_that_a_proxy_hides_and_volumes_that_are_forbidden_stop_arming() {
    let cluster = Cluster::upgradable(1, 2);
    cluster.deploy(&objects::deployment("shop", "web", 2));
    let step = cluster.kubelets.upgrade_command();
    let operator = cluster.operator();
    let kubeconfig = operator.write("proxy", filtering_proxy(cluster.api.clone()).to_string());
    let proxied = operator.env("KUBECONFIG", kubeconfig);

    // The namespace that it hides may get its first pod in the middle of a run.
    proxied.run(&["check"]).exits(0);
    proxied.run(&upgrade(&step, &[])).exits(1).says("RBAC permissions are missing: create pods/eviction");

    cluster.deploy(&objects::deployment(HIDDEN, "ledger", 2));
    proxied.run(&["check"]).exits(3).says("hides 2 of the pods");
    proxied.run(&upgrade(&step, &[])).exits(1).says("unknown not-read");
    proxied.run(&["snapshot", "saved"]);
    proxied.run(&["check", "--from", "saved"]).exits(3).says("hides 2 of the pods");

    cluster.api.create(&objects::definition("longhorn.io/v1beta2", "Volume", true));
    let groups = cluster.api.get("/apis")["groups"].as_array().unwrap().clone();
    let groups = groups.iter().map(|group| group["name"].as_str().unwrap()).filter(|name| *name != "longhorn.io");
    let rules = json!([{"apiGroups": Vec::from_iter(groups.chain([""])), "resources": ["*"], "verbs": ["*"]},
                       {"nonResourceURLs": ["*"], "verbs": ["get"]}]);
    let all_but_longhorn = cluster.user("all-but-longhorn", rules);
    wait_for_right(&cluster, &all_but_longhorn, &["list", "pods"]);
    let run = cluster.operator().env("KUBECONFIG", all_but_longhorn).run(&upgrade(&step, &[]));
    run.exits(1).says("unknown not-read").says("volumes.longhorn.io");
    assert!(cluster.api.cordoned().is_empty() && cluster.kubelets.stepped().is_empty());
}
