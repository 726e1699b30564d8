//! Brings views, logs and lookups to the drawing task, at a pace and in a form that cost it little.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::derived::Derived;
use super::effect::LogUpdate;
use super::input::UiInput;
use super::lookups::{self, Found, Lookup};
use crate::cluster::Cluster;
use crate::model::Text;
use crate::run::View;

/// A cluster in churn is drawn no more often than this. A large one waits longer, to take a tenth of a core.
const LEAST_SPACING: Duration = Duration::from_millis(100);
const MOST_SPACING: Duration = Duration::from_millis(500);

pub async fn views(mut views: watch::Receiver<Arc<View>>, inputs: mpsc::Sender<UiInput>) {
    let mut last: Option<(Arc<View>, Arc<Derived>)> = None;
    loop {
        let view = views.borrow_and_update().clone();
        let earlier = last.clone();
        let started = Instant::now();
        let deriving = tokio::task::spawn_blocking(move || {
            let derived = Derived::of(&view, earlier.as_ref().map(|(view, derived)| (&**view, &**derived)));
            (view, Arc::new(derived))
        });
        let Ok((view, derived)) = deriving.await else { return };
        let spacing = (started.elapsed() * 10).clamp(LEAST_SPACING, MOST_SPACING);
        let replaced = last.replace((view.clone(), derived.clone()));
        if inputs.send(UiInput::View(view, derived)).await.is_err() {
            return;
        }
        // The first view may be from before the first diagnosis, which must not wait.
        if let Some(replaced) = replaced {
            sleep(spacing).await;
            // The screen has let go of it by now. Freeing a large plan takes longer than a frame may.
            drop(replaced);
        }
        if views.changed().await.is_err() {
            return;
        }
    }
}

pub fn log(lines: BoxStream<'static, Result<Text, impl Display + Send + 'static>>) -> BoxStream<'static, LogUpdate> {
    let batches = lines.ready_chunks(1000).flat_map(|batch| {
        let failure =
            batch.iter().find_map(|line| line.as_ref().err()).map(|error| LogUpdate::Failed(format!("{error:#}")));
        futures::stream::iter([LogUpdate::Lines(batch.into_iter().flatten().collect())].into_iter().chain(failure))
    });
    batches.chain(futures::stream::iter([LogUpdate::Ended])).fuse().boxed()
}

pub async fn look_up(lookup: Lookup, view: Arc<View>, cluster: Cluster, inputs: mpsc::Sender<UiInput>) {
    let started = Instant::now();
    let found = match lookup.clone() {
        Lookup::Events(object) => Found::Events(cluster.events_of(&object).await.map_err(|error| error.to_string())),
        forecast => match tokio::task::spawn_blocking(move || lookups::forecast(&forecast, &view)).await {
            Ok(found) => found,
            Err(_) => return,
        },
    };
    let _ = inputs.send(UiInput::Found(lookup, found, started.elapsed())).await;
}
