//! The connection to a cluster: login, watches, freshness, writes with deadlines, and snapshot files.

mod api;
mod dry_run;
mod error;
mod events;
mod files;
mod health;
mod lines;
mod log_sampler;
mod login;
mod logs;
mod objects;
mod path;
mod store;
pub mod text_file;
mod traffic;
mod types;
mod usage;
mod watch;
mod writes;
mod yaml;

pub use error::ApiError;
#[cfg(test)]
pub use files::packing;
#[cfg(any(test, fuzzing))]
pub use files::{Limits, read_bytes};
pub use files::{STANDARD_INPUT, custom_to_json, read_files, write_files};
pub use lines::Lines;
pub use login::{contexts, download, identify};
pub use logs::Redactor;
pub use objects::{Found, Write};
pub use path::ApiPath;
pub use types::*;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::model::{Kind, ReadState, Snapshot};
use api::Api;
use login::Authenticator;
use store::{Store, StoreState};

/// How long findings wait for logs. A dead kubelet must not hold them up.
const LOG_PATIENCE: Duration = Duration::from_secs(8);

/// A handle on one cluster. The watches run until the last copy is dropped. Every call has a deadline.
#[derive(Clone)]
pub struct Cluster {
    api: Api,
    identity: Arc<Identity>,
    _tasks: Arc<JoinSet<()>>,
}

impl Cluster {
    /// Logs in and starts the watches. It does not wait for the server, which may be down.
    /// A credential plugin may use the terminal, so call this before raw mode.
    pub async fn open(login: &Login, options: WatchOptions) -> anyhow::Result<Self> {
        let (auth, identity) = Authenticator::open(login).await?;
        Ok(Self::start(auth, identity, options))
    }

    /// The same over a client that needs no login.
    pub fn over(client: kube::Client, identity: Identity, options: WatchOptions) -> Self {
        Self::start(Authenticator::fixed(client), identity, options)
    }

    /// For a cluster that is served from files, which no request can tell.
    pub fn served_from(self, Snapshot { origin, gaps, input, .. }: Snapshot) -> Self {
        self.api
            .store
            .change(|state| (state.snapshot.origin, state.snapshot.gaps, state.snapshot.input) = (origin, gaps, input));
        self
    }

    fn start(auth: Authenticator, identity: Identity, options: WatchOptions) -> Self {
        let api = Api { auth: Arc::new(auth), store: Arc::new(Store::new(&options.custom)) };
        let mut tasks = JoinSet::new();
        tasks.spawn(health::run(api.clone()));
        tasks.spawn(watch::run(api.clone(), options.custom));
        tasks.spawn(log_sampler::run(api.clone(), options.system_namespaces, options.is_add_on));
        tasks.spawn(Arc::clone(&api.auth).keep_fresh());
        Self { api, identity: Arc::new(identity), _tasks: Arc::new(tasks) }
    }

    /// Waits until nodes and pods are listed. It fails quickly, with the cause and the next step, if they cannot be.
    pub async fn reachable(&self) -> anyhow::Result<()> {
        self.wait_for(|state| state.snapshot.nodes.is_complete() && state.snapshot.pods.is_complete()).await
    }

    /// [`Self::reachable`], but content with the nodes and the pods of `kube-system`: enough for a first screen.
    pub async fn first_rows(&self) -> anyhow::Result<()> {
        self.wait_for(|state| state.snapshot.nodes.is_complete() && state.pods_are_coming).await
    }

    /// [`Self::reachable`], then waits until no kind is loading and the failing pods' logs are sampled.
    pub async fn loaded(&self) -> anyhow::Result<()> {
        self.reachable().await?;
        self.wait_for(|state| !state.is_loading()).await?;
        timeout(LOG_PATIENCE, self.wait_for(|state| state.logs_sampled)).await.unwrap_or(Ok(()))
    }

    async fn wait_for(&self, done: impl Fn(&StoreState) -> bool) -> anyhow::Result<()> {
        let outcome = |state: &StoreState| match self.obstacle(state) {
            _ if done(state) => Some(Ok(())),
            obstacle => obstacle.err().map(Err),
        };
        self.api.store.until(outcome).await
    }

    fn obstacle(&self, state: &StoreState) -> anyhow::Result<()> {
        let Identity { context, server, user, .. } = &*self.identity;
        match state.lasting_failure() {
            Some(error) if error.code() == Some(401) => {
                bail!("{server} does not accept the credentials of context {context}: {error}. Log in again")
            }
            Some(error) => bail!(
                "cannot reach the API server of context {context} at {server}: {error}. \
                 Check that it is up, and your VPN, tunnel or proxy"
            ),
            None => {}
        }
        [Kind::Node, Kind::Pod].into_iter().try_for_each(|kind| {
            let plural = kind.resource().plural;
            match &state.snapshot.status(kind).state {
                ReadState::Forbidden => Err(anyhow!(
                    "user {user} of context {context} is forbidden to list {plural} across the cluster. \
                     Ask for the viewer's role, assets/rbac/look.yaml, or pick another --context"
                )),
                ReadState::NotServed | ReadState::NotCollected => {
                    Err(anyhow!("{server} serves no {plural}. Check that context {context} names an API server"))
                }
                ReadState::Failed(why) => Err(anyhow!("cannot list {plural} at {server}: {why}")),
                ReadState::Loading | ReadState::Live | ReadState::Stale => Ok(()),
            }
        })
    }

    /// Reads what only the checks of a target need: the deprecated-API metric and Helm's releases.
    pub async fn read_api_usage(&self) {
        usage::read(&self.api).await;
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The cluster now, with `now` set by the server's clock.
    pub fn snapshot(&self) -> Snapshot {
        self.api.store.snapshot()
    }

    pub fn link(&self) -> ConnectionState {
        self.api.store.read(StoreState::link)
    }

    /// Wakes when the snapshot changes, or the link goes between live and stale.
    pub fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.api.store.changes()
    }

    /// Whether a credential plugin is waiting for the terminal.
    pub fn needs_terminal(&self) -> bool {
        self.api.auth.needs_terminal()
    }

    /// Logs in again with the terminal handed to the plugin.
    pub async fn log_in_again(&self) -> anyhow::Result<()> {
        self.api.auth.log_in_again().await?;
        self.api.store.ask_for_health_check();
        Ok(())
    }
}
