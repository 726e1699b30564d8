//! What tests use to look into the rehearsal cluster and to make things go wrong in it.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Rehearsal;
use super::sample::{crashlooping, network_pod};
use super::server::{Call, Refusal, refuse};
use super::world::{ApiState, Shared, World};
use crate::drivers::{Stage, Task, TaskState};
use crate::model::{Key, Kind, LogTail, Node, Pod, Snapshot, Text};

/// How a node's step goes, in place of the usual success.
#[derive(Clone, Copy, Debug)]
pub enum Script {
    /// It prints `the step failed`, changes nothing and exits with this status.
    Fail(i32),
    /// It exits 0 and changes nothing.
    DoNothing,
    /// It works, and the node's network pod crashloops, with the log line `error: no route to the pod network`.
    Crashloop,
    /// It exits with this status and the node stays down. With a sole server, so does the API.
    StayDown(i32),
    /// It works, but begins only after this long.
    Slow(Duration),
    /// It ends without a result.
    Vanish,
}

/// A request that would change the cluster. Access reviews are not among them.
#[derive(Clone, Debug)]
pub struct Write {
    pub at: Instant,
    pub method: String,
    pub path: String,
    pub body: Value,
    /// 200, or the status of the refusal.
    pub code: u16,
}

type Observer = Box<dyn FnMut(&Snapshot) + Send>;

#[derive(Default)]
pub struct Test {
    pub starts: Vec<Task>,
    /// What the driver's preflight finds, where it looks at the finding's node.
    pub preflight: Vec<crate::checks::Finding>,
    pub cuts_watches: bool,
    pub stalls_pod_watches: bool,
    scripts: BTreeMap<Text, VecDeque<Script>>,
    writes: Vec<Write>,
    requests: Vec<String>,
    /// Each with the number of times that it is still to strike.
    lost_answers: Vec<(String, usize)>,
    refusals: Vec<(String, u16, usize)>,
    delays: Vec<(String, Duration)>,
    denied: Vec<(String, String)>,
    observers: Vec<Observer>,
}

impl Rehearsal {
    /// The cluster as the server has it.
    pub fn state(&self) -> Snapshot {
        self.shared.look().state.clone()
    }

    /// Adds or replaces an object, given with its `kind`.
    pub fn apply(&self, object: Value) {
        let object = Kind::named(object["kind"].as_str().unwrap()).unwrap().decode_value(&object).unwrap();
        self.shared.act(|world| world.put(object));
    }

    pub fn remove(&self, kind: Kind, key: &Key) {
        self.shared.act(|world| world.delete(kind, key));
    }

    pub fn edit_node(&self, name: &str, edit: impl FnOnce(&mut Node)) {
        self.shared.act(|world| world.edit_node(name, edit));
    }

    pub fn edit_pod(&self, key: &Key, edit: impl FnOnce(&mut Pod)) {
        self.shared.act(|world| world.edit_pod(key, edit));
    }

    /// A node that is not ready does not renew its Lease either.
    pub fn set_ready(&self, node: &str, ready: bool) {
        self.shared.act(|world| world.set_ready(node, ready));
    }

    /// Breaks the network pod of a [`super::Sample`]'s node, and returns its name.
    pub fn crashloop(&self, node: &str) -> Key {
        self.shared.act(|world| world.crashloop(node))
    }

    pub fn crash(&self, key: &Key) {
        let now = self.state().now;
        self.edit_pod(key, |pod| pod.status = crashlooping(pod, now).unwrap());
    }

    pub fn heal(&self, pod: &Key) {
        self.shared.act(|world| world.heal(pod));
    }

    /// How long a replacement pod takes to become ready.
    pub fn set_pod_start(&self, delay: Duration) {
        self.shared.act(|world| world.pod_start = delay);
    }

    pub fn set_api(&self, state: ApiState) {
        self.shared.act(|world| world.api = state);
    }

    /// Makes every watch too old, as a restart of the API server does.
    pub fn forget_history(&self) {
        self.shared.act(World::forget_history);
    }

    /// Ends each watch after its next events, as a real server ends one that falls behind.
    pub fn cut_watches(&self) {
        self.shared.look().test.cuts_watches = true;
    }

    /// Watches of pods stay open and pass nothing on, as behind a broken proxy. Lists and reads still work.
    pub fn stall_pod_watches(&self, stalled: bool) {
        // A new revision wakes the watches.
        self.shared.act(|world| (world.test.stalls_pod_watches, world.revision) = (stalled, world.revision + 1));
    }

    /// The next write whose `METHOD /path` contains `part` takes effect, and its answer never arrives.
    pub fn lose_answer(&self, part: &str) {
        self.shared.look().test.lost_answers.push((part.into(), 1));
    }

    /// The next `times` requests whose `METHOD /path?query` contains `part` get this status.
    pub fn refuse(&self, part: &str, code: u16, times: usize) {
        self.shared.look().test.refusals.push((part.into(), code, times));
    }

    /// Each request whose `METHOD /path` contains `part` is this long on its way, and is dropped if its sender gives
    /// up.
    pub fn delay(&self, part: &str, delay: Duration) {
        self.shared.look().test.delays.push((part.into(), delay));
    }

    /// Access reviews deny this verb on this resource, as in `create` on `pods/eviction`.
    pub fn deny(&self, verb: &str, resource: &str) {
        self.shared.look().test.denied.push((verb.into(), resource.into()));
    }

    /// Each call scripts one more attempt at the node's step. Later attempts work.
    pub fn script(&self, node: &str, script: Script) {
        self.shared.look().test.scripts.entry(node.into()).or_default().push_back(script);
    }

    pub fn set_preflight(&self, findings: Vec<crate::checks::Finding>) {
        self.shared.look().test.preflight = findings;
    }

    /// Calls `observer` after every change. It must not call the rehearsal.
    pub fn observe(&self, observer: impl FnMut(&Snapshot) + Send + 'static) {
        self.shared.look().test.observers.push(Box::new(observer));
    }

    pub fn writes(&self) -> Vec<Write> {
        self.shared.look().test.writes.clone()
    }

    /// Every request that reached the server, as `METHOD /path?query`.
    pub fn requests(&self) -> Vec<String> {
        self.shared.look().test.requests.clone()
    }

    /// Every call of the driver's `start`, those that only attached to a claimed id too.
    pub fn starts(&self) -> Vec<Task> {
        self.shared.look().test.starts.clone()
    }

    /// The nodes whose step really ran, in order, once for each time that it did.
    pub fn acts(&self) -> Vec<String> {
        let mut claimed = std::collections::BTreeSet::new();
        let acts = self.starts().into_iter().filter(|task| task.stage == Stage::Act && claimed.insert(task.id.clone()));
        acts.filter_map(|task| Some(task.step.node?.name.to_string())).collect()
    }
}

pub async fn thawed(shared: &Shared) {
    let mut changes = shared.changes();
    while shared.look().api == ApiState::Hanging {
        changes.changed().await.ok();
    }
}

pub async fn delayed(shared: &Shared, line: String) {
    let delay = shared.look().test.delays.iter().rfind(|(part, _)| line.contains(part)).map(|(_, delay)| *delay);
    if let Some(delay) = delay {
        tokio::time::sleep(delay).await;
    }
}

fn strike(times: &mut usize) -> bool {
    times.checked_sub(1).map(|left| *times = left).is_some()
}

impl World {
    pub fn tell_observers(&mut self) {
        self.test.observers.iter_mut().for_each(|observer| observer(&self.state));
    }

    pub fn intercept<T>(
        &mut self,
        call: &Call,
        serve: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> io::Result<Result<T, Refusal>> {
        let line = format!("{} {}?{}", call.method, call.path, call.query);
        self.test.requests.push(line.clone());
        if call.path.ends_with("accessreviews") {
            let asked = |field: &str| call.body["spec"]["resourceAttributes"][field].as_str().unwrap_or_default();
            let resource = format!("{}/{}", asked("resource"), asked("subresource")).trim_end_matches('/').to_owned();
            let denied = self.test.denied.contains(&(asked("verb").into(), resource));
            return Ok(if denied {
                Err(Refusal(json!({"code": 201, "status": {"allowed": false}})))
            } else {
                serve(self)
            });
        }
        let mut refusals = self.test.refusals.iter_mut();
        let reply =
            match refusals.find_map(|(part, code, times)| (line.contains(&**part) && strike(times)).then_some(*code)) {
                Some(code) => Err(refuse(code, "refused by the test")),
                None => serve(self),
            };
        if call.method != http::Method::GET {
            let code = reply.as_ref().map_or_else(|refusal| refusal.0["code"].as_u64().unwrap() as u16, |_| 200);
            let (method, path, body) = (call.method.to_string(), call.path.into(), call.body.clone());
            self.test.writes.push(Write { at: Instant::now(), method, path, body, code });
            if self.test.lost_answers.iter_mut().any(|(part, times)| line.contains(&**part) && strike(times)) {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
        }
        Ok(reply)
    }

    fn crashloop(&mut self, node: &str) -> Key {
        let (key, now) = (network_pod(&self.state, node).unwrap().metadata.key(), self.state.now);
        self.state.logs.insert(key.clone(), LogTail::Lines(vec!["error: no route to the pod network".into()].into()));
        self.edit_pod(&key, |pod| pod.status = crashlooping(pod, now).unwrap());
        key
    }

    /// Returns whether the task had a script.
    pub fn follow_script(&mut self, task: &Task) -> bool {
        let Some(node) = task.step.node.clone().filter(|_| task.stage == Stage::Act) else { return false };
        let Some(script) = self.test.scripts.get_mut(&node.name).and_then(VecDeque::pop_front) else { return false };
        let task = task.clone();
        let delay = if let Script::Slow(delay) = script { delay } else { Duration::from_secs(1) };
        self.after(delay, move |world| match script {
            Script::Fail(status) => {
                world.say(&task.id, "the step failed".into());
                world.finish(&task.id, TaskState::Exited(status));
            }
            Script::DoNothing => world.finish(&task.id, TaskState::Exited(0)),
            Script::Crashloop => {
                world.boot(&node.name, task.step.to.as_ref());
                world.crashloop(&node.name);
                world.finish(&task.id, TaskState::Exited(0));
            }
            Script::StayDown(status) => {
                world.shut_down(&node.name);
                world.finish(&task.id, TaskState::Exited(status));
            }
            Script::Slow(_) => world.perform(task),
            Script::Vanish => world.finish(&task.id, TaskState::Vanished("its process is gone".into())),
        });
        true
    }
}
