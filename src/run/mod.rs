//! The run: its pure engine, and the session that performs the engine's effects. It never touches the terminal.
#![allow(unused_variables, clippy::todo)] // SKELETON

mod command;
mod event;
mod settings;
mod view;

pub use command::*;
pub use event::*;
pub use settings::*;
pub use view::*;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use crate::cluster::Cluster;
use crate::drivers::Driver;

pub struct Setup {
    pub cluster: Cluster,
    /// To resume with the first command's flags, start from [`stored_settings`].
    pub settings: Settings,
    pub venue: Venue,
    pub read_only: bool,
}

pub enum Venue {
    /// With this operator's state folder.
    Real(PathBuf),
    /// With the simulated driver. Nothing is stored.
    Rehearsal(Arc<dyn Driver>),
}

/// A front end's handle on a cluster and its run.
pub struct Session {
    pub commands: mpsc::UnboundedSender<Command>,
    /// Changes when there is something new to show, and once a second while a run is on.
    pub views: watch::Receiver<Arc<View>>,
    /// An event is sent before the view that reflects it. The channel closes when the session has ended.
    pub events: mpsc::UnboundedReceiver<Event>,
    /// For logs and logging in again. Front ends write nothing through it.
    pub cluster: Cluster,
}

impl Session {
    pub fn start(setup: Setup) -> Self {
        todo!()
    }
}

/// The settings of this operator's unfinished run on the cluster, if there is one. It needs no API server.
pub fn stored_settings(state: &Path, identity: &crate::cluster::Identity) -> anyhow::Result<Option<Settings>> {
    todo!()
}

/// The id and events of a stored run. Without an id it is the latest, on this cluster if one is given.
pub fn history(
    state: &Path,
    identity: Option<&crate::cluster::Identity>,
    run: Option<&str>,
) -> anyhow::Result<(crate::model::Text, Vec<Event>)> {
    todo!()
}
