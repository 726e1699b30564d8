//! A cluster that the real kops has made on moto, a mock of AWS. Each instance that moto starts gets a stand-in kubelet,
//! with the version and the labels that kops has laid out for its group.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::objects::{self, merged};
use crate::support::{Cluster, DOMAIN, Operator, Process, free_port, key_of, real_program, seed, wait_until};

pub const WORKERS: &str = "nodes-us-east-1a";

pub struct Aws<'a> {
    cluster: &'a Cluster,
    pub operator: Operator,
    kops: PathBuf,
    url: String,
    /// What happened, in order.
    pub events: Mutex<Vec<String>>,
    detached: Mutex<Vec<String>>,
    _moto: Process,
}

/// kops and moto. A cloud's tools must have no way out, whatever they are told.
pub fn programs() -> Option<(PathBuf, PathBuf)> {
    let found = real_program("UPKEEL_TEST_KOPS", "is SKIPPED").zip(real_program("UPKEEL_TEST_MOTO", "is SKIPPED"))?;
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    assert_eq!(routes.lines().skip(1).count(), 0, "run this by tests/run-more real, which leaves it only loopback");
    Some(found)
}

/// kops wants a checksum for each file that a node would download. No node does.
fn serve_checksums() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 64\r\nConnection: close\r\n\r\n{:064}", 1);
        }
    });
    url
}

fn all(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

impl<'a> Aws<'a> {
    /// One control-plane node and two workers, as `kops create cluster` makes them.
    pub fn start(cluster: &'a Cluster, (kops, moto): (PathBuf, PathBuf), version: &str) -> Self {
        let (port, files) = (free_port(), serve_checksums());
        let mut command = std::process::Command::new(moto);
        command.args(["-H", "127.0.0.1", "-p", &port.to_string()]).env_clear();
        // moto 5.2 fails an assertion of its own on the user data of a launch template's second version.
        command.env("PYTHONOPTIMIZE", "1");
        let moto = cluster.beside("moto", command.env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true"));
        let url = format!("http://127.0.0.1:{port}");
        wait_until("moto to answer", || seed::plain_http().get(format!("{url}/moto-api/data.json")).call().is_ok());

        let mut operator = cluster.operator();
        let kubeconfig =
            std::fs::read_to_string(cluster.kubeconfig()).unwrap().replace("\"test\"", &format!("\"{DOMAIN}\""));
        let kubeconfig = operator.write("kubeconfig", kubeconfig);
        for (names, value) in [
            (&["AWS_ENDPOINT_URL", "S3_ENDPOINT"][..], url.as_str()),
            (&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "S3_ACCESS_KEY_ID", "S3_SECRET_ACCESS_KEY"], "none"),
            (&["AWS_REGION", "S3_REGION"], "us-east-1"),
            (&["AWS_EC2_METADATA_DISABLED"], "true"),
            (&["KOPS_STATE_STORE"], "s3://state"),
            (&["KOPS_FEATURE_FLAGS"], "-ImageDigest"),
            (&["KOPS_BASE_URL"], &files),
            (&["KUBECONFIG"], kubeconfig.to_str().unwrap()),
        ] {
            operator = names.iter().fold(operator, |operator, name| operator.env(name, value));
        }
        let aws =
            Self { cluster, operator, kops, url, events: Mutex::default(), detached: Mutex::default(), _moto: moto };
        aws.configure("");
        aws.create_cluster(version, &files);
        aws.act();
        assert_eq!(aws.kops("get instances -o json").matches("nodeName").count(), 3, "{}", aws.kops("get keypairs"));
        aws.events.lock().unwrap().clear();
        aws
    }

    pub fn configure(&self, more: &str) {
        self.operator.configure(&format!("[drivers.kops]\nprogram = '{}'\n{more}", self.kops.display()));
    }

    fn create_cluster(&self, version: &str, files: &str) {
        self.call("s3", "PUT", "/state", "");
        let zone = "<CreateHostedZoneRequest xmlns=\"https://route53.amazonaws.com/doc/2013-04-01/\"><Name>example.test</Name>\
                    <CallerReference>a</CallerReference><HostedZoneConfig><PrivateZone>true</PrivateZone></HostedZoneConfig>\
                    </CreateHostedZoneRequest>";
        self.call("route53", "POST", "/2013-04-01/hostedzone", zone);
        let image =
            all("<imageId>([^<]*)", &self.ec2("DescribeImages&Filter.1.Name=name&Filter.1.Value.1=ubuntu*")).remove(0);
        let (channel, pki) = (self.operator.write("channel", "spec: {}"), self.cluster.directory().display());
        let manifest = self.kops(&format!(
            "create cluster --dry-run -o yaml --cloud aws --zones us-east-1a --dns private --networking cni --node-count 2 \
             --node-size t3.medium --control-plane-size t3.medium --image {image} --kubernetes-version {} --channel file://{} \
             --set spec.assets.fileRepository={files} --set spec.api.publicName=127.0.0.1:{}",
            version.trim_start_matches('v'),
            channel.display(),
            self.cluster.port(),
        ));
        self.kops(&format!("create -f {}", self.operator.write("cluster.yaml", manifest).display()));
        self.kops(&format!("create keypair kubernetes-ca --primary --cert {pki}/ca.crt --key {pki}/ca.key"));
        self.kops("update cluster --yes --create-kube-config=false");
    }

    #[track_caller]
    pub fn kops(&self, line: &str) -> String {
        let mut command = self.operator.other_command(&self.kops, &["--name", DOMAIN]);
        let done = command.args(line.split_whitespace()).output().unwrap();
        assert!(done.status.success(), "kops {line}\n{}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    }

    /// moto says that every instance began from its template's default version, which kops moves and Terraform does not.
    pub fn apply(&self) {
        self.kops("update cluster --yes --create-kube-config=false");
        for template in all("<launchTemplateId>([^<]*)", &self.ec2("DescribeLaunchTemplates")) {
            self.ec2(&format!("ModifyLaunchTemplate&LaunchTemplateId={template}&SetDefaultVersion=1"));
        }
    }

    /// moto tells the service from the signature, which it does not check.
    #[track_caller]
    fn call(&self, service: &str, method: &str, path: &str, body: &str) -> String {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header(
                "Authorization",
                format!("AWS4-HMAC-SHA256 Credential=none/20260101/us-east-1/{service}/aws4_request"),
            )
            .header(
                "Content-Type",
                if service == "ec2" { "application/x-www-form-urlencoded" } else { "application/xml" },
            );
        seed::plain_http().run(request.body(body).unwrap()).unwrap().body_mut().read_to_string().unwrap()
    }

    fn ec2(&self, action: &str) -> String {
        self.call("ec2", "POST", "/", &format!("Version=2016-11-15&Action={action}"))
    }

    fn running(&self, filter: &str) -> Vec<String> {
        let listed =
            self.ec2(&format!("DescribeInstances&Filter.1.Name=instance-state-name&Filter.1.Value.1=running{filter}"));
        all("<instanceId>([^<]*)", &listed)
    }

    /// The Kubernetes that a machine of this group would install if it started now.
    pub fn version_for(&self, group: &str) -> String {
        let role = if group == WORKERS { "node" } else { "control-plane" };
        let config = self.call("s3", "GET", &format!("/state/{DOMAIN}/igconfig/{role}/{group}/nodeupconfig.yaml"), "");
        format!("v{}", all(r"(?m)^KubernetesVersion: v?(\S+)", &config)[0])
    }

    fn note(&self, node: &Value, what: &str) {
        let is_worker = node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"].is_null();
        let state = if node["spec"]["unschedulable"] == true { ", cordoned" } else { "" };
        self.events.lock().unwrap().push(format!("{} {what}{state}", if is_worker { "worker" } else { "server" }));
    }

    /// As kops-controller does, it takes the labels from the instance's tags.
    fn join(&self, id: &str) {
        let instance = self.ec2(&format!("DescribeInstances&InstanceId.1={id}"));
        let group = all("<key>kops.k8s.io/instancegroup</key><value>([^<]*)", &instance).remove(0);
        let labels = all("<key>k8s.io/cluster-autoscaler/node-template/label/([^<]*)", &instance);
        let labels = Value::from_iter(labels.into_iter().map(|label| (label, "")));
        let version = self.version_for(&group);
        let node = if group == WORKERS { objects::worker(id, &version) } else { objects::server(id, &version) };
        self.note(&node, &format!("joins at {version}, with workers to start at {}", self.version_for(WORKERS)));
        let provider = format!("aws:///us-east-1a/{id}");
        self.cluster
            .kubelets
            .join(merged(node, json!({"metadata": {"labels": labels}, "spec": {"providerID": provider}})));
    }

    pub fn act(&self) {
        let (nodes, running) = (self.cluster.api.nodes(), self.running(""));
        let detached = self.running("&Filter.2.Name=tag-key&Filter.2.Value.1=kops.k8s.io/detached-from-asg");
        for (node, name) in nodes.iter().map(|node| (node, key_of(node))) {
            if detached.contains(&name) && !self.detached.lock().unwrap().contains(&name) {
                self.note(node, "detached");
                self.detached.lock().unwrap().push(name);
            } else if !running.contains(&name) {
                self.note(node, "terminated");
                self.cluster.kubelets.stop(&name);
                self.cluster.api.request("DELETE", &format!("/api/v1/nodes/{name}"), None);
            }
        }
        running.iter().filter(|id| !nodes.iter().any(|node| key_of(node) == **id)).for_each(|id| self.join(id));
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}
