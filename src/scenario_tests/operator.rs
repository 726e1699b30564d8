//! An operator for scenario tests: it sends commands, and waits for what a screen would show.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;

use crate::checks;
use crate::cluster::WatchOptions;
use crate::model::{Key, Mark, Snapshot};
use crate::rehearsal::testing::{Sample, TestCluster};
use crate::run::*;

pub const OLD: &str = "v1.33.4";
pub const NEW: &str = "v1.34.3";
/// Time is paused, so a long wait costs only its turns.
const PATIENCE: Duration = Duration::from_secs(900);

pub fn seconds(n: u64) -> Duration {
    Duration::from_secs(n)
}

pub async fn pass(n: u64) {
    tokio::time::sleep(seconds(n)).await;
}

pub fn start(sample: Sample) -> TestCluster {
    TestCluster::start(sample.build().unwrap())
}

/// One server that is done, and workers still at the old version.
pub fn workers_to_do(workers: usize) -> Sample {
    (1..=workers).fold(Sample::kubeadm(1, workers, NEW), |sample, n| sample.kubelet(&format!("worker-{n}"), OLD))
}

pub fn lines(notices: &[impl ToString]) -> String {
    notices.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

pub fn brisk() -> Settings {
    let policy =
        RunPolicy { soak: seconds(3), drain_timeout: seconds(30), verify_timeout: seconds(40), ..RunPolicy::default() };
    Settings { policy, ..Settings::default() }
}

/// The least or greatest value that a measure of the cluster takes from now on.
pub fn extreme(
    cluster: &TestCluster,
    pick: fn(usize, usize) -> usize,
    measure: impl Fn(&Snapshot) -> usize + Send + 'static,
) -> impl Fn() -> usize {
    let value = Arc::new(Mutex::new(measure(&cluster.state())));
    let seen = value.clone();
    cluster.observe(move |state| {
        let mut seen = seen.lock().unwrap();
        *seen = pick(*seen, measure(state));
    });
    move || *value.lock().unwrap()
}

pub fn cordoned(state: &Snapshot) -> Vec<String> {
    state.nodes.iter().filter(|node| node.is_cordoned()).map(|node| node.name().to_string()).collect()
}

pub fn marked(state: &Snapshot) -> Vec<String> {
    let ours =
        state.nodes.iter().filter(|node| Mark::ALL.iter().any(|mark| mark.is_ours(node)) || Mark::Avoid.is_on(node));
    ours.map(|node| node.name().to_string()).collect()
}

/// The pods whose eviction has been asked for, in order.
pub fn evictions(cluster: &TestCluster) -> Vec<String> {
    let paths = cluster.writes().into_iter().map(|write| write.path);
    paths.filter_map(|path| Some(path.strip_suffix("/eviction")?.rsplit('/').next()?.to_owned())).collect()
}

/// A write to a pod other than the probe's own.
pub fn touches_a_pod(path: &str) -> bool {
    path.contains("/pods/") && !path.contains("/pods/upkeel-probe-")
}

pub fn serving(state: &Snapshot, app: &str) -> usize {
    state.pods.iter().filter(|pod| pod.metadata.labels.is("app", app) && pod.is_serving()).count()
}

pub fn pod_of(state: &Snapshot, app: &str) -> Key {
    state.pods.iter().find(|pod| pod.metadata.labels.is("app", app)).unwrap().metadata.key()
}

pub struct Operator {
    session: Session,
    sent: u64,
    heard: Vec<Event>,
    pub home: Arc<TempDir>,
    cluster: TestCluster,
    settings: SessionSettings,
}

impl Operator {
    pub async fn new(cluster: &TestCluster, settings: impl Into<SessionSettings>) -> Self {
        Self::at(Arc::new(TempDir::new().unwrap()), cluster, settings, false).await
    }

    pub async fn at(
        home: Arc<TempDir>,
        cluster: &TestCluster,
        settings: impl Into<SessionSettings>,
        read_only: bool,
    ) -> Self {
        let settings = settings.into();
        let connection =
            cluster.connect(WatchOptions { custom: checks::custom_kinds(&settings.checks), ..WatchOptions::default() });
        // With the API unreachable this fails, and the session opens on the journal alone.
        let _ = connection.loaded().await;
        let backend = Backend::Simulated { driver: cluster.driver(), state: Some(home.path().into()) };
        let session = Session::start(Setup { cluster: connection, settings: settings.clone(), backend, read_only });
        let mut operator = Self { session, sent: 0, heard: Vec::new(), home, cluster: cluster.clone(), settings };
        operator.send(Command::Withdraw).await;
        operator
    }

    /// The process ends with no more than a kill leaves, and the same operator starts another.
    pub async fn restart(mut self) -> Self {
        self.quit().await;
        Self::at(self.home, &self.cluster, self.settings, false).await
    }

    pub async fn quit(&mut self) {
        self.session.commands.send(Command::Quit).unwrap();
        while self.session.events.recv().await.is_some() {}
    }

    pub fn view(&self) -> Arc<View> {
        self.session.views.borrow().clone()
    }

    pub fn log(&mut self) -> String {
        self.heard.extend(std::iter::from_fn(|| self.session.events.try_recv().ok()));
        self.heard.iter().map(|event| format!("{event}\n")).collect()
    }

    pub async fn until<T>(&mut self, what: &str, found: impl Fn(&View) -> Option<T>) -> T {
        let mut views = self.session.views.clone();
        let seen = tokio::time::timeout(PATIENCE, views.wait_for(|view| found(view).is_some())).await;
        let view = seen.ok().and_then(|view| Some(view.ok()?.clone()));
        let view = view.unwrap_or_else(|| panic!("never saw {what}; error: {:?}\n{}", self.view().error, self.log()));
        found(&view).unwrap()
    }

    pub async fn send(&mut self, command: Command) -> Arc<View> {
        self.session.commands.send(command).unwrap();
        self.sent += 1;
        let sent = self.sent;
        self.until("the command taken", |view| (view.commands_seen >= sent).then_some(())).await;
        self.view()
    }

    /// Sends a command that must be refused, and gives the reason.
    pub async fn refused(&mut self, command: Command) -> String {
        let error = self.send(command).await.error.clone().expect("it was not refused");
        self.send(Command::Dismiss).await;
        error
    }

    pub async fn proposal(&mut self) -> Arc<Proposal> {
        self.until("a proposal", |view| match &view.proposal {
            Some(Proposing::Ready(proposal)) => Some(proposal.clone()),
            _ => None,
        })
        .await
    }

    pub async fn propose(&mut self, target: &str) -> Arc<Proposal> {
        self.send(Command::Propose(Some(target.parse().unwrap()))).await;
        self.proposal().await
    }

    pub async fn arm(&mut self) {
        assert_eq!(self.send(Command::Arm { typed: "rehearsal".into() }).await.error, None);
    }

    pub async fn armed(cluster: &TestCluster, settings: Settings) -> Self {
        let mut operator = Self::new(cluster, settings).await;
        operator.propose(NEW).await;
        operator.arm().await;
        operator
    }

    /// The titles of the fixes on offer.
    pub fn fixes(&self) -> Vec<String> {
        self.view().fix_offers().iter().map(|offer| offer.remedy.title.clone()).collect()
    }

    pub async fn fix_stage(&mut self, command: FixCommand) -> FixStage {
        assert_eq!(self.send(Command::Fix(command)).await.error, None);
        let at_rest = |stage: &FixStage| !matches!(stage, FixStage::Trying | FixStage::Applying(_));
        self.until("the fix", |view| view.fix.clone().filter(at_rest)).await
    }

    /// Of the first fix whose title has these words.
    pub async fn preview(&mut self, words: &str) -> FixStage {
        let is_it = |offer: &&FixOffer| offer.remedy.title.contains(words);
        let choice = self.until(words, |view| view.fix_offers().iter().find(is_it).map(FixOffer::choice)).await;
        self.fix_stage(FixCommand::Preview(choice)).await
    }

    /// Applies what was previewed, and gives the outcome in words.
    pub async fn apply(&mut self) -> String {
        format!("{:?}", self.fix_stage(FixCommand::Apply { typed: self.view().identity.context.to_string() }).await)
    }

    pub async fn fix(&mut self, words: &str) -> String {
        let stage = self.preview(words).await;
        assert!(matches!(stage, FixStage::Ready(_)), "{stage:?}");
        self.apply().await
    }

    pub async fn resume(&mut self) {
        assert_eq!(self.send(Command::Resume { typed: "rehearsal".into() }).await.error, None);
    }

    /// The next question, or the ending if that comes first.
    async fn next(&mut self) -> Result<Question, Ending> {
        self.until("a question or an ending", |view| {
            let run = view.run.as_ref()?;
            let answerable = |q: &Question| matches!(q.about, Asked::Hold(_)) || q.choices.contains(&Choice::Approve);
            run.ending.clone().map(Err).or(run.question.clone().filter(answerable).map(Ok))
        })
        .await
    }

    pub async fn approval(&mut self) -> Box<ApprovalPrompt> {
        match self.next().await.map(|question| question.about) {
            Ok(Asked::Approval(approval)) => approval,
            other => panic!("expected an approval prompt: {other:?}\n{}", self.log()),
        }
    }

    pub fn question(&self) -> Question {
        self.view().run.as_ref().and_then(|run| run.question.clone()).expect("nothing is asked")
    }

    pub async fn answer(&mut self, answer: Answer) {
        let question = self.question().id;
        assert_eq!(self.send(Command::Answer { question, answer }).await.error, None);
    }

    /// Approves the next approval prompt, and gives its node.
    pub async fn approve(&mut self) -> String {
        let node = self.approval().await.step.node.unwrap().name.to_string();
        self.answer(Answer::Approve).await;
        node
    }

    async fn approve_all(&mut self) -> Result<Hold, Ending> {
        loop {
            match self.next().await?.about {
                Asked::Approval(_) => self.answer(Answer::Approve).await,
                Asked::Hold(hold) => return Ok(hold),
            }
        }
    }

    /// Approves every approval prompt until the run holds, and gives all that the hold says.
    pub async fn hold(&mut self) -> String {
        let hold = self.approve_all().await.unwrap_or_else(|ending| panic!("no hold before {ending}\n{}", self.log()));
        format!("{}\n{}", hold.title, hold.lines().collect::<Vec<_>>().join("\n"))
    }

    /// Approves every approval prompt until the run ends.
    pub async fn ending(&mut self) -> Ending {
        self.approve_all().await.err().unwrap_or_else(|| panic!("the run held\n{}", self.log()))
    }

    pub async fn waits_for(&mut self, words: &str) -> Wait {
        self.until(words, |view| view.run.as_ref()?.wait.clone().filter(|wait| wait.what.contains(words))).await
    }
}

#[track_caller]
pub fn says(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "`{word}` is not in:\n{text}"));
}
