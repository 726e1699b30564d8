//! Logging in as kubectl does, and again whenever the credentials run out.
//!
//! kube's client keeps the credentials that it was built with, so each login makes a new one.

mod kubeconfig;
mod oidc;
mod p521;
mod plugin;
mod proxy;
mod tls;
mod token_file;
mod transport;
mod web;

pub use kubeconfig::contexts;
pub use web::download;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context as _, bail};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

use super::api::Client;
use super::{Identity, Login};
use crate::model::Text;
use kubeconfig::LoadedContext;
use plugin::Terminal;

/// The least time between two logins that nobody asked for. Every watch meets a 401 at the same moment.
const PACE: Duration = Duration::from_secs(2);
const PACE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub struct Authenticator {
    /// `None` for a client that needs no login.
    origin: Option<(Login, Identity)>,
    current: watch::Sender<LoggedIn>,
    /// Held for the length of a login.
    last_attempt: Mutex<Option<Attempt>>,
    oidc: Mutex<oidc::Tokens>,
    needs_terminal: AtomicBool,
}

struct LoggedIn {
    client: Arc<Client>,
    renew_at: Option<Instant>,
}

struct Attempt {
    at: Instant,
    failure: Option<Text>,
}

/// Whom a login names, by the kubeconfig alone: no plugin runs and no connection is made.
pub fn identify(login: &Login) -> anyhow::Result<Identity> {
    Ok(kubeconfig::load(login)?.identity)
}

impl Authenticator {
    pub async fn open(login: &Login) -> anyhow::Result<(Self, Identity)> {
        let context = kubeconfig::load(login)?;
        let identity = context.identity.clone();
        let mut tokens = oidc::Tokens::default();
        let current = connect(context, Terminal::Offered, &mut tokens).await?;
        // `current-context` may be switched in another window while a run goes on.
        let login = Login { context: Some(identity.context.to_string()), ..login.clone() };
        Ok((Self { oidc: tokens.into(), ..Self::new(Some((login, identity.clone())), current) }, identity))
    }

    pub fn fixed(kube: kube::Client) -> Self {
        Self::new(None, LoggedIn { client: Arc::new(Client { kube, may_compress: false }), renew_at: None })
    }

    fn new(origin: Option<(Login, Identity)>, current: LoggedIn) -> Self {
        Self {
            origin,
            current: watch::Sender::new(current),
            last_attempt: Mutex::default(),
            oidc: Mutex::default(),
            needs_terminal: AtomicBool::new(false),
        }
    }

    pub fn client(&self) -> Arc<Client> {
        Arc::clone(&self.current.borrow().client)
    }

    pub fn needs_terminal(&self) -> bool {
        self.needs_terminal.load(Ordering::Relaxed)
    }

    /// A newer client than the one that was refused, if there can be one just now.
    pub async fn renew(self: &Arc<Self>, refused: &Arc<Client>) -> Result<Option<Arc<Client>>, Text> {
        let (auth, refused) = (Arc::clone(self), Arc::clone(refused));
        // In a task of its own, so that a caller's deadline does not cut a slow plugin off again and again.
        tokio::spawn(async move { auth.replace(&refused).await }).await.unwrap_or(Ok(None))
    }

    async fn replace(&self, old: &Arc<Client>) -> Result<Option<Arc<Client>>, Text> {
        let mut last_attempt = self.last_attempt.lock().await;
        match &*last_attempt {
            _ if !Arc::ptr_eq(old, &self.client()) => return Ok(Some(self.client())),
            Some(Attempt { at, failure: Some(why) }) if at.elapsed() < PACE_AFTER_FAILURE => return Err(why.clone()),
            Some(Attempt { at, .. }) if at.elapsed() < PACE => return Ok(None),
            _ => {}
        }
        let outcome = self.log_in(Terminal::Withheld).await;
        let wants_terminal = outcome.as_ref().is_err_and(|error| error.is::<plugin::MayNeedTerminal>());
        self.needs_terminal.store(wants_terminal, Ordering::Relaxed);
        let failure = outcome.err().map(|error| Text::new(format!("{error:#}")));
        *last_attempt = Some(Attempt { at: Instant::now(), failure: failure.clone() });
        failure.map_or_else(|| Ok(Some(self.client())), Err)
    }

    pub async fn log_in_again(&self) -> anyhow::Result<()> {
        let mut last_attempt = self.last_attempt.lock().await;
        let outcome = self.log_in(Terminal::Offered).await;
        self.needs_terminal.store(outcome.is_err(), Ordering::Relaxed);
        let failure = outcome.as_ref().err().map(|error| Text::new(format!("{error:#}")));
        *last_attempt = Some(Attempt { at: Instant::now(), failure });
        outcome
    }

    /// Reads every file afresh, since any of them may have been rotated.
    async fn log_in(&self, terminal: Terminal) -> anyhow::Result<()> {
        let Some((login, identity)) = &self.origin else { return Ok(()) };
        let context = kubeconfig::load(login)?;
        if context.identity.server != identity.server {
            bail!("context {} now names another server, {}", identity.context, context.identity.server);
        }
        self.current.send_replace(connect(context, terminal, &mut *self.oidc.lock().await).await?);
        Ok(())
    }

    /// Renews credentials shortly before they run out. If that fails, the first 401 tries again.
    pub async fn keep_fresh(self: Arc<Self>) {
        let mut current = self.current.subscribe();
        loop {
            let renew_at = current.borrow_and_update().renew_at;
            if let Some(at) = renew_at {
                tokio::select! {
                    () = sleep_until(at) => drop(self.replace(&self.client()).await),
                    _ = current.changed() => continue,
                }
            }
            current.changed().await.ok();
        }
    }
}

async fn connect(context: LoadedContext, terminal: Terminal, tokens: &mut oidc::Tokens) -> anyhow::Result<LoggedIn> {
    let LoadedContext { identity, mut config, cluster, user_file } = context;
    let mut lifetime = None;
    // kubectl runs no plugin for a user who has other credentials.
    let user = &config.auth_info;
    let has_certificate = user.client_certificate_data.is_some() && user.client_key_data.is_some();
    let has_credentials = user.token.is_some() || user.username.is_some() || has_certificate;
    // kube would run the plugin three times, with no deadline, and quote its output in errors.
    if let Some(exec) = config.auth_info.exec.take()
        && !has_credentials
    {
        lifetime = plugin::run(&exec, &cluster, terminal).await?.give_to(&mut config.auth_info);
    }
    if let Some(provider) = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc") {
        let token = tokens.next(&provider.config, &user_file).await?;
        lifetime = oidc::lifetime(&token);
        config.auth_info.token = Some(token.into());
    }
    // If it seems to have run out already, our clock is off, and only the server can tell.
    let renew_at = lifetime.filter(|left| !left.is_zero()).and_then(|left| Instant::now().checked_add(renewal(left)));
    let may_compress = !config.disable_compression;
    let kube = transport::client(config)
        .with_context(|| format!("cannot log in as user {} of context {}", identity.user, identity.context))?;
    Ok(LoggedIn { client: Arc::new(Client { kube, may_compress }), renew_at })
}

/// Plugins hand out a cached credential until it has nearly run out, so asking much earlier gains nothing.
fn renewal(lifetime: Duration) -> Duration {
    lifetime.saturating_sub(Duration::from_secs(10)).max(Duration::from_secs(5))
}
