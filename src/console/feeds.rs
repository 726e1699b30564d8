//! Brings views and logs to the drawing task, at a pace and in a form that cost it little.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::derived::Derived;
use super::effect::LogUpdate;
use super::input::UiInput;
use crate::cluster::{Cluster, LogRequest};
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
        sleep(spacing).await;
        // The screen has let go of it by now. Freeing a large plan takes longer than a frame may.
        drop(replaced);
        if views.changed().await.is_err() {
            return;
        }
    }
}

pub fn log(cluster: &Cluster, request: &LogRequest) -> BoxStream<'static, LogUpdate> {
    let batches = cluster.follow_logs(request).ready_chunks(1000).flat_map(|batch| {
        let failure =
            batch.iter().find_map(|line| line.as_ref().err()).map(|error| LogUpdate::Failed(error.to_string()));
        futures::stream::iter([LogUpdate::Lines(batch.into_iter().flatten().collect())].into_iter().chain(failure))
    });
    batches.chain(futures::stream::iter([LogUpdate::Ended])).fuse().boxed()
}
