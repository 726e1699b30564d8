//! The cluster's Lease: one run at a time, and a record from which another operator can go on.
//!
//! Every write of it is a compare-and-swap, and no other write is made unless it has just been renewed.

mod claim;

#[cfg(any(test, fuzzing))]
pub use claim::fuzz;
pub use claim::{LeaseContents, Summary};

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::engine::Record;
use crate::cluster::{ApiError, ApiPath, Cluster};
use crate::model::{Kind, Lease, RUN_LEASE, Text};

const RENEW_EVERY: Duration = Duration::from_secs(5);
/// A live holder has put a deleted Lease back within this time.
pub const RESTORED_WITHIN: Duration = RENEW_EVERY.saturating_add(Duration::from_secs(3));
/// How old a renewal may be and still cover a write.
const COVERS: Duration = Duration::from_secs(2);

/// The Lease as the server has it now.
pub struct StoredLease {
    pub claim: LeaseContents,
    lease: Value,
}

impl StoredLease {
    pub async fn read(cluster: &Cluster) -> Result<Option<Self>, ApiError> {
        Ok(cluster.get(&ApiPath::run_lease()).await?.map(|lease| {
            let claim = LeaseContents::of(&Lease::deserialize(&lease).unwrap_or_default(), cluster.snapshot().now);
            Self { claim, lease }
        }))
    }

    pub fn record(&self) -> Result<Record> {
        claim::record(&self.lease, &self.claim.summary)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("{0} holds this cluster")]
    Lost(Text),
    #[error("the Lease cannot be renewed: {0}")]
    Failed(Text),
}

impl From<ApiError> for LockError {
    fn from(error: ApiError) -> Self {
        Self::Failed(error.to_string().into())
    }
}

pub struct Lock {
    cluster: Cluster,
    draft: watch::Sender<(Summary, Record)>,
    grip: Mutex<LeaseHandle>,
}

struct LeaseHandle {
    /// The version to swap. `None` after a lost answer, when the Lease must be read first.
    version: Option<Text>,
    /// When the last renewal was sent, by two clocks: the steady one stands still while a laptop sleeps.
    renewed: Option<(Instant, SystemTime)>,
    written: watch::Receiver<(Summary, Record)>,
    may_create: bool,
}

impl LeaseHandle {
    fn renewed_within(&self, limit: Duration) -> bool {
        self.renewed
            .is_some_and(|(steady, wall)| steady.elapsed() < limit && wall.elapsed().is_ok_and(|age| age < limit))
    }
}

/// How a run comes by the Lease.
pub enum Acquisition {
    /// There is none, or a vacant one.
    Create,
    /// It replaces this very version.
    Swap(Text),
    /// It should be ours already.
    Return,
}

impl Lock {
    pub fn new(cluster: Cluster, summary: Summary, record: Record, entry: Acquisition) -> Self {
        let (draft, written) = watch::channel((summary, record));
        let may_create = matches!(entry, Acquisition::Create);
        let version = if let Acquisition::Swap(version) = entry { Some(version) } else { None };
        Self { cluster, draft, grip: Mutex::new(LeaseHandle { version, renewed: None, written, may_create }) }
    }

    /// Sets what the next renewal writes.
    pub fn publish(&self, summary: Summary, record: &Record) {
        if self.draft.borrow().0 != summary || self.draft.borrow().1 != *record {
            self.draft.send_replace((summary, record.clone()));
        }
    }

    /// Returns once the Lease is ours, freshly renewed, and holds the latest record.
    pub async fn confirm(&self) -> Result<(), LockError> {
        let mut grip = self.grip.lock().await;
        // The process may have been frozen while the renewal was on its way, so its age is looked at afterwards.
        let mut up_to_date = !grip.written.has_changed().unwrap_or(true);
        for _ in 0..3 {
            if up_to_date && grip.version.is_some() && grip.renewed_within(COVERS) {
                return Ok(());
            }
            self.write(&mut grip, true).await?;
            up_to_date = true;
        }
        // A server that is merely slow has still said, well within the Lease's life, that it is ours.
        if grip.renewed_within(claim::LEASE_DURATION / 2) {
            Ok(())
        } else {
            Err(LockError::Failed("the server is too slow".into()))
        }
    }

    async fn write(&self, grip: &mut LeaseHandle, holding: bool) -> Result<(), LockError> {
        for _ in 0..3 {
            let (summary, record) = grip.written.borrow_and_update().clone();
            let version = match grip.version.take() {
                Some(version) => Some(version),
                None => self.find(grip, &summary).await?,
            };
            let sent = (Instant::now(), SystemTime::now());
            let renewed = holding.then(|| self.cluster.snapshot().now);
            let lease = claim::lease(&summary, &record, renewed, version.as_ref());
            let lease = lease.map_err(|error| LockError::Failed(error.to_string().into()))?;
            let answer = match version {
                Some(_) => self.cluster.replace(&ApiPath::run_lease(), &lease).await,
                None => self.cluster.create(&ApiPath::collection(Kind::Lease, RUN_LEASE.0), &lease).await,
            };
            match answer {
                Ok(stored) => {
                    grip.version = stored["metadata"]["resourceVersion"].as_str().map(Text::new);
                    grip.renewed = Some(sent);
                    grip.may_create = false;
                    return Ok(());
                }
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(LockError::Failed("something else keeps writing to it".into()))
    }

    /// The version of our Lease, or `None` if it is ours to create.
    async fn find(&self, grip: &LeaseHandle, ours: &Summary) -> Result<Option<Text>, LockError> {
        match StoredLease::read(&self.cluster).await?.map(|found| found.claim) {
            Some(claim) if claim.is(ours) => Ok(Some(claim.version)),
            Some(claim) if !claim.is_vacant() => Err(LockError::Lost(claim.summary.operator)),
            vacant if grip.may_create || grip.renewed_within(claim::LEASE_DURATION) => {
                Ok(vacant.map(|claim| claim.version))
            }
            // It lapsed and is gone, so whoever took the run over has ended it.
            _ => Err(LockError::Lost("another operator".into())),
        }
    }

    /// Renews the Lease, and writes each new record, until it is lost. It returns the new holder.
    pub async fn keep(&self) -> Text {
        let mut drafts = self.draft.subscribe();
        loop {
            match self.confirm().await {
                Err(LockError::Lost(to)) => return to,
                Err(LockError::Failed(why)) => {
                    tracing::debug!("the Lease was not renewed: {why}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Ok(()) => drop(tokio::time::timeout(RENEW_EVERY, drafts.changed()).await),
            }
        }
    }

    /// Leaves the record for whoever resumes, with no holder.
    pub async fn free(&self) -> Result<()> {
        Ok(self.write(&mut *self.grip.lock().await, false).await?)
    }

    pub async fn delete(&self) -> Result<()> {
        let _grip = self.grip.lock().await;
        let ours = self.draft.borrow().0.clone();
        match StoredLease::read(&self.cluster).await? {
            Some(found) if found.claim.is(&ours) => {
                let options = json!({"preconditions": {"resourceVersion": found.claim.version}});
                self.cluster.delete(&ApiPath::run_lease(), &options).await.context("the Lease cannot be deleted")
            }
            Some(found) => bail!(LockError::Lost(found.claim.summary.operator)),
            None => Ok(()),
        }
    }
}
