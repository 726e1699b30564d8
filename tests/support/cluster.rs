//! etcd, an API server and, on request, the controller manager and the scheduler.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::logs::LogServer;
use super::pki::Pki;
use super::programs::{Group, Process, StartingTurn, free_port, program};
use super::{Api, Kubelets, Observer, Operator, Request, audit, is_ready, objects, seed, text, wait_for, wait_until};

/// What to start.
pub struct Setup {
    version: String,
    controllers: bool,
    seeds: Vec<Value>,
    bulk: Option<Box<dyn Iterator<Item = Value> + Send + Sync>>,
    api_flags: Vec<String>,
}

impl Setup {
    /// Also runs the controller manager and the scheduler.
    pub fn controllers(mut self) -> Self {
        self.controllers = true;
        self
    }

    /// Puts objects straight into etcd, so that they keep their status, age and legacy fields.
    /// Seeded nodes serve logs, and nothing else acts for them.
    pub fn seed(mut self, objects: Vec<Value>) -> Self {
        self.seeds.extend(objects);
        self
    }

    /// [`Self::seed`] for more objects than fit in memory. They bring their own namespaces, and no nodes.
    #[allow(dead_code, reason = "for the benchmark")]
    pub fn seed_in_bulk(mut self, objects: impl Iterator<Item = Value> + Send + Sync + 'static) -> Self {
        self.bulk = Some(Box::new(objects));
        self
    }

    pub fn api_flag(mut self, flag: &str) -> Self {
        self.api_flags.push(flag.to_owned());
        self
    }

    pub fn start(mut self) -> Cluster {
        let _turn = StartingTurn::wait();
        let directory = tempfile::Builder::new().prefix("upkeel-cluster-").tempdir().unwrap();
        let pki = Pki::create(directory.path());
        let group = Group::new();
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let etcd = start_etcd(&group, directory.path(), &etcd_url);

        let port = free_port();
        let api = Api::new(&format!("https://127.0.0.1:{port}"), &pki.authority_pem(), "harness-token");
        let logs = LogServer::new(&pki);
        for node in self.seeds.iter_mut().filter(|object| object["kind"] == "Node") {
            logs.serve(node);
        }
        let definitions = seed::load(&etcd_url, minor(&self.version), std::mem::take(&mut self.seeds));
        seed::put(&etcd_url, minor(&self.version), self.bulk.take().into_iter().flatten());
        let kubelets = Kubelets::start(api.clone(), logs, directory.path().join("steps"));

        let servers = Mutex::default();
        let cluster =
            Cluster { api, kubelets, setup: self, port, etcd_url, pki, servers, _etcd: etcd, group, directory };
        cluster.write_settings();
        cluster.start_api(&cluster.setup.version);
        for definition in &definitions {
            cluster.api.create(definition);
        }
        cluster
    }
}

/// A running control plane. Everything of it ends when this is dropped, or when the test process dies.
pub struct Cluster {
    pub api: Api,
    pub kubelets: Kubelets,
    setup: Setup,
    port: u16,
    etcd_url: String,
    pki: Pki,
    servers: Mutex<Servers>,
    /// It runs until this is dropped.
    _etcd: Process,
    group: Group,
    directory: TempDir,
}

#[derive(Default)]
struct Servers {
    version: String,
    api: Option<Process>,
    controllers: Vec<Process>,
}

impl Cluster {
    /// The name of the context in every kubeconfig made here.
    pub const CONTEXT: &str = "test";
    /// The bearer token of the user `operator`, a cluster administrator.
    pub const TOKEN: &str = "operator-token-5f1c9e";

    /// An API server of this version, with no nodes.
    pub fn at(version: &str) -> Setup {
        Setup { version: version.to_owned(), controllers: false, seeds: Vec::new(), bulk: None, api_flags: Vec::new() }
    }

    /// A whole control plane at [`super::NEW`], with nodes `server-N` and `worker-N` still at [`super::OLD`].
    pub fn upgradable(servers: usize, workers: usize) -> Self {
        let cluster = Self::at(super::NEW).controllers().start();
        cluster.add_nodes(servers, workers, super::OLD);
        cluster
    }

    /// Joins `server-1`.. and `worker-1`.., each with a stand-in kubelet.
    pub fn add_nodes(&self, servers: usize, workers: usize, version: &str) {
        (1..=servers).for_each(|n| self.kubelets.join(objects::server(&format!("server-{n}"), version)));
        (1..=workers).for_each(|n| self.kubelets.join(objects::worker(&format!("worker-{n}"), version)));
    }

    /// Joins a node that was saved from another cluster, with its UID and its age.
    pub fn restore_node(&self, node: Value) {
        self.kubelets.join_by(node, |node| {
            self.store([node.clone()]);
            self.api.node(&super::key_of(node))
        });
    }

    /// Creates a workload or a bare pod, and waits until all of it is ready.
    #[track_caller]
    pub fn deploy(&self, workload: &Value) {
        self.api.create(workload);
        let path = super::path_of(workload);
        wait_until(&format!("{path} to be ready"), || {
            let now = self.api.get(&path);
            let status = &now["status"];
            match text(&now["kind"]) {
                "Pod" => is_ready(&now),
                "DaemonSet" => status["numberReady"] != 0 && status["numberReady"] == status["desiredNumberScheduled"],
                _ => status["readyReplicas"] == now["spec"]["replicas"],
            }
        });
    }

    /// Creates a PodDisruptionBudget, and waits until its controller has counted the pods.
    #[track_caller]
    pub fn protect(&self, pdb: &Value) {
        self.api.create(pdb);
        let path = super::path_of(pdb);
        wait_until(&format!("{path} to be counted"), || self.api.get(&path)["status"]["observedGeneration"] == 1);
    }

    /// Writes objects straight into etcd, which costs the API server a tenth of what a request does.
    pub fn store(&self, objects: impl IntoIterator<Item = Value>) {
        seed::put(&self.etcd_url, minor(&self.setup.version), objects);
    }

    #[allow(dead_code, reason = "for the benchmark")]
    pub fn erase(&self, objects: impl IntoIterator<Item = Value>) {
        seed::delete(&self.etcd_url, objects);
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// The kubeconfig of the user `operator`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.file("operator.kubeconfig")
    }

    /// Writes a kubeconfig whose `user` entry is given: a token, an exec plugin and so on.
    pub fn kubeconfig_with(&self, name: &str, user: Value) -> PathBuf {
        let authority = BASE64_STANDARD.encode(self.pki.authority_pem());
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": Self::CONTEXT,
            "clusters": [{"name": "test", "cluster": {"server": self.url(), "certificate-authority-data": authority}}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": Self::CONTEXT, "context": {"cluster": "test", "user": name}}],
        });
        let path = self.file(&format!("{name}.kubeconfig"));
        std::fs::write(&path, format!("{config:#}")).unwrap();
        path
    }

    /// The kubeconfig of a new user, who logs in by certificate and has the permissions of these RBAC `rules`.
    pub fn user(&self, name: &str, rules: Value) -> PathBuf {
        let rbac = "rbac.authorization.k8s.io";
        let object = |kind| json!({"apiVersion": format!("{rbac}/v1"), "kind": kind, "metadata": {"name": name}});
        self.api.create(&objects::merged(object("ClusterRole"), json!({"rules": rules})));
        self.api.create(&objects::merged(
            object("ClusterRoleBinding"),
            json!({"roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
                   "subjects": [{"apiGroup": rbac, "kind": "User", "name": name}]}),
        ));
        let (certificate, key) = self.pki.issue(name);
        self.kubeconfig_with(
            name,
            json!({"client-certificate-data": BASE64_STANDARD.encode(certificate.pem()),
                   "client-key-data": BASE64_STANDARD.encode(key.serialize_pem())}),
        )
    }

    /// Someone at a bastion with this cluster's kubeconfig, and state and config directories of their own.
    pub fn operator(&self) -> Operator {
        Operator::new().env("KUBECONFIG", self.kubeconfig())
    }

    /// `kubectl`, logged in as `operator`.
    pub fn kubectl(&self) -> std::process::Command {
        let mut command = std::process::Command::new(program(&self.setup.version, "kubectl"));
        command.env_clear().env("HOME", self.directory()).env("KUBECONFIG", self.kubeconfig());
        command
    }

    /// Runs another program beside the control plane, with its output in the file `NAME.log`. It ends when dropped.
    pub fn beside(&self, name: &str, command: &mut std::process::Command) -> Process {
        let log = std::fs::File::options().create(true).append(true).open(self.file(&format!("{name}.log"))).unwrap();
        command.stdin(std::process::Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.group.adopt(command);
        Process(command.spawn().unwrap())
    }

    pub fn log_of(&self, name: &str) -> String {
        std::fs::read_to_string(self.file(&format!("{name}.log"))).unwrap_or_default()
    }

    /// The kubeconfig of the controllers, whose requests the audit log leaves out.
    pub fn controllers_kubeconfig(&self) -> PathBuf {
        self.file("controllers.kubeconfig")
    }

    /// Starts recording cordons and readiness.
    pub fn observe(&self) -> Observer {
        Observer::start(&self.api)
    }

    /// Every request so far, but for those of the harness and the control plane itself.
    pub fn audit(&self) -> Vec<Request> {
        audit::read(&self.file("audit.log"))
    }

    /// Those of [`Self::audit`] that ask to change something.
    pub fn writes(&self) -> Vec<Request> {
        self.audit().into_iter().filter(Request::is_write).collect()
    }

    /// Connections are refused until [`Self::start_api`].
    pub fn kill_api(&self) {
        let mut servers = self.servers.lock().unwrap();
        servers.controllers.clear();
        servers.api = None;
    }

    /// Connections are accepted and hang until [`Self::thaw_api`].
    pub fn freeze_api(&self) {
        let mut servers = self.servers.lock().unwrap();
        servers.controllers.clear();
        servers.api.as_ref().unwrap().signal(Signal::STOP);
    }

    pub fn thaw_api(&self) {
        let mut servers = self.servers.lock().unwrap();
        servers.api.as_ref().unwrap().signal(Signal::CONT);
        self.start_controllers(&mut servers);
    }

    /// Starts the API server from a version's binary, in place of any that runs, and waits until it is ready.
    pub fn start_api(&self, version: &str) {
        self.kill_api();
        let log = self.file("apiserver.log");
        let start = || self.group.start(&program(version, "kube-apiserver"), &self.api_flags(version), &log);
        let (mut api, mut starts) = (start(), 1);
        wait_until("the API server to be ready", || {
            // It exits if its start-up hooks time out on a busy machine, and a kubelet would start it again.
            if api.has_ended() {
                assert!(starts < 3, "the API server ended:\n{}", tail(&log));
                (api, starts) = (start(), starts + 1);
            }
            ["/readyz", "/api/v1/namespaces/kube-node-lease"].iter().all(|it| self.api.request("GET", it, None).is_ok())
        });
        let mut servers = self.servers.lock().unwrap();
        *servers = Servers { version: version.to_owned(), api: Some(api), controllers: Vec::new() };
        self.start_controllers(&mut servers);
    }

    /// Real ones lose their lease in an outage and restart. Left running, they would act on stale caches.
    fn start_controllers(&self, servers: &mut Servers) {
        if self.setup.controllers {
            self.launch(servers, "deployment,replicaset,daemonset,statefulset,job,disruption,garbagecollector");
        }
    }

    /// Runs the scheduler and only these controllers, until the API server next stops.
    #[allow(dead_code, reason = "for the benchmark")]
    pub fn run_controllers(&self, names: &str) {
        self.launch(&mut self.servers.lock().unwrap(), names);
    }

    fn launch(&self, servers: &mut Servers, controllers: &str) {
        let controllers = format!("--controllers={controllers}");
        for (name, own_flags) in [("kube-controller-manager", &[controllers.as_str()][..]), ("kube-scheduler", &[])] {
            let mut flags = vec![format!("--kubeconfig={}", self.controllers_kubeconfig().display())];
            let common = ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"];
            flags.extend(common.iter().chain(own_flags).map(|flag| (*flag).to_owned()));
            if minor(&servers.version) < 23 {
                flags.push("--port=0".to_owned());
            }
            let log = self.file(&format!("{name}.log"));
            servers.controllers.push(self.group.start(&program(&servers.version, name), &flags, &log));
        }
    }

    fn api_flags(&self, version: &str) -> Vec<String> {
        let mut flags = vec![format!("--secure-port={}", self.port), format!("--etcd-servers={}", self.etcd_url)];
        for (flag, name) in [
            ("cert-dir", "certificates"),
            ("tls-cert-file", "server.crt"),
            ("tls-private-key-file", "server.key"),
            ("client-ca-file", "ca.crt"),
            ("token-auth-file", "tokens.csv"),
            ("service-account-key-file", "token.pub"),
            ("service-account-signing-key-file", "token.key"),
            ("audit-policy-file", "audit-policy.json"),
            ("audit-log-path", "audit.log"),
        ] {
            flags.push(format!("--{flag}={}", self.file(name).display()));
        }
        flags.extend(
            [
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=127.200.0.0/16",
                "--service-account-issuer=https://127.0.0.1",
                "--authorization-mode=RBAC",
                "--allow-privileged=true",
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                "--kubelet-preferred-address-types=InternalIP",
            ]
            .map(String::from),
        );
        // The packaged etcd is too old to back streaming lists.
        if minor(version) >= 32 {
            flags.push("--feature-gates=WatchList=false".to_owned());
        }
        flags.extend(self.setup.api_flags.iter().cloned());
        flags
    }

    fn write_settings(&self) {
        let users = [("harness-token", "harness"), ("controllers-token", "controllers"), (Self::TOKEN, "operator")];
        let mut tokens = String::new();
        for (token, user) in users {
            tokens += &format!("{token},{user},{user},system:masters\n");
            self.kubeconfig_with(user, json!({"token": token}));
        }
        std::fs::write(self.file("tokens.csv"), tokens).unwrap();
        std::fs::write(self.file("audit-policy.json"), audit::POLICY).unwrap();
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }
}

fn start_etcd(group: &Group, directory: &Path, url: &str) -> Process {
    let peer = format!("http://127.0.0.1:{}", free_port());
    let flags = [
        format!("--data-dir={}", directory.join("etcd").display()),
        format!("--listen-client-urls={url}"),
        format!("--advertise-client-urls={url}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
        "--quota-backend-bytes=8000000000".to_owned(),
        "--max-request-bytes=16000000".to_owned(),
        "--unsafe-no-fsync".to_owned(),
    ];
    let log = directory.join("etcd.log");
    let mut etcd = group.start(&program("etcd", "etcd"), &flags, &log);
    wait_for("etcd to be ready", || {
        assert!(!etcd.has_ended(), "etcd ended:\n{}", tail(&log));
        seed::plain_http().get(format!("{url}/health")).call().ok()
    });
    etcd
}

fn minor(version: &str) -> u32 {
    version.split('.').nth(1).unwrap().parse().unwrap()
}

fn tail(log: &Path) -> String {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(15)..].join("\n")
}
