//! Brings views and logs to the drawing task, at a pace and in a form that cost it little.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::app::{Input, LogNews};
use super::digest::Digest;
use crate::cluster::{Cluster, LogRequest};
use crate::run::View;

/// A cluster in churn is drawn no more often than this. A large one waits longer, to take a tenth of a core.
const LEAST_SPACING: Duration = Duration::from_millis(100);
const MOST_SPACING: Duration = Duration::from_millis(500);

pub async fn views(mut views: watch::Receiver<Arc<View>>, inputs: mpsc::Sender<Input>) {
    let mut last: Option<(Arc<View>, Arc<Digest>)> = None;
    loop {
        let (view, earlier, started) = (views.borrow_and_update().clone(), last.clone(), Instant::now());
        let digesting = tokio::task::spawn_blocking(move || {
            let digest = Digest::of(&view, earlier.as_ref().map(|(view, digest)| (&**view, &**digest)));
            (view, Arc::new(digest))
        });
        let Ok((view, digest)) = digesting.await else { return };
        let spacing = (started.elapsed() * 10).clamp(LEAST_SPACING, MOST_SPACING);
        let replaced = last.replace((view.clone(), digest.clone()));
        if inputs.send(Input::View(view, digest)).await.is_err() {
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

pub fn log(cluster: &Cluster, request: &LogRequest) -> BoxStream<'static, LogNews> {
    let batches = cluster.follow_logs(request).ready_chunks(1000).flat_map(|batch| {
        let failure = batch.iter().find_map(|line| line.as_ref().err()).map(|error| LogNews::Failed(error.to_string()));
        futures::stream::iter([LogNews::Lines(batch.into_iter().flatten().collect())].into_iter().chain(failure))
    });
    batches.chain(futures::stream::iter([LogNews::Ended])).fuse().boxed()
}
