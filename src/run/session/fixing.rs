//! One fix at a time: its preview, its writes in the background, and the check of whether its finding went.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{SessionContext, SessionLoop};
use crate::checks::{Diagnosis, Finding, Id, Severity};
use crate::fixes::{self, AppliedFix, FixResult, Preview};
use crate::model::{ObjectRef, Text};
use crate::run::engine::Input;
use crate::run::{FixChoice, FixCommand, FixStage, FixSummary, Ownership, Steering};

/// Controllers and watches get this long to show that a finding has gone.
const GONE_WITHIN: Duration = Duration::from_secs(20);
/// Long enough for the watches to show a write.
const SHOWN_WITHIN: Duration = Duration::from_secs(2);
const MOST_NAMED: usize = 3;

pub(super) struct Fixer {
    pub stage: Option<FixStage>,
    pub applied: Arc<[AppliedFix]>,
    work: Option<(JoinSet<()>, mpsc::UnboundedReceiver<Progress>)>,
    applying: Option<Applying>,
}

struct Applying {
    preview: Arc<Preview>,
    before: Arc<Diagnosis>,
    stop: CancellationToken,
    /// Once its writes are over, with when that was.
    written: Option<(AppliedFix, Instant)>,
}

enum Progress {
    Tried(Result<Preview>),
    Awaits(String),
    Written(AppliedFix),
}

impl Fixer {
    pub fn new(context: &SessionContext) -> Self {
        let applied = context.backend.directory().map(|directory| directory.fixes(context.cluster.identity()));
        Self { stage: None, applied: applied.unwrap_or_default().into(), work: None, applying: None }
    }

    /// A run does not go on while a fix is replacing pods.
    pub fn ensure_idle(&self) -> Result<()> {
        match &self.applying {
            Some(applying) => bail!("a fix is under way ({}): wait for it, or stop it", applying.preview.title),
            None => Ok(()),
        }
    }

    fn start<Work>(&mut self, stage: FixStage, work: impl FnOnce(mpsc::UnboundedSender<Progress>) -> Work)
    where
        Work: Future<Output = Progress> + Send + 'static,
    {
        let ((sender, inbox), mut task) = (mpsc::unbounded_channel(), JoinSet::new());
        let work = work(sender.clone());
        task.spawn(async move { drop(sender.send(work.await)) });
        (self.stage, self.work) = (Some(stage), Some((task, inbox)));
    }

    /// Returns when there is news.
    pub async fn progress(&mut self) {
        let Some((_, inbox)) = &mut self.work else { return std::future::pending().await };
        self.stage = Some(match inbox.recv().await {
            Some(Progress::Awaits(what)) => return self.stage = Some(FixStage::Applying(what.into())),
            Some(Progress::Tried(Ok(preview))) => FixStage::Ready(Arc::new(preview)),
            Some(Progress::Tried(Err(error))) => refused(&error),
            Some(Progress::Written(fix)) => {
                self.applying.iter_mut().for_each(|it| it.written = Some((fix.clone(), Instant::now())));
                FixStage::Applying("the checks to run again".into())
            }
            None => {
                self.applying = None;
                FixStage::Done(FixResult::Unchecked, vec!["It was cut short by a fault of upkeel's own.".into()])
            }
        });
        self.work = None;
    }

    /// Ends a fix whose writes are over, once the checks have had their say.
    pub fn check(&mut self, context: &SessionContext) {
        let Some(Applying { preview, before, written: Some((fix, since)), .. }) = &self.applying else { return };
        let (analysis, mut fix) = (&context.analysis, fix.clone());
        let remains = preview.finding.as_ref().is_some_and(|id| stands(id, preview, &analysis.diagnosis));
        let is_failed = fix.result == FixResult::Failed;
        let wait = if (remains || !analysis.link.is_live()) && !is_failed { GONE_WITHIN } else { SHOWN_WITHIN };
        if fix.has_changed_something() {
            if since.elapsed() < wait {
                return;
            }
            let new = new_findings(before, &analysis.diagnosis);
            let (result, words) = match &preview.finding {
                _ if !analysis.link.is_live() => {
                    (FixResult::Unchecked, "The API server is unreachable, so the result is not known.".into())
                }
                Some(id) if remains => (FixResult::NotEnough, format!("The finding {id} is still there.")),
                Some(id) if new.iter().any(|it| it.severity == Severity::Blocker) => {
                    (FixResult::NotEnough, format!("The finding {id} is gone."))
                }
                Some(id) => (FixResult::Worked, format!("The finding {id} is gone.")),
                None => (FixResult::Worked, "It is undone.".into()),
            };
            if !is_failed {
                fix.result = result;
            }
            // A new pod that has not had time to fail is no cure.
            fix.outcome.extend((!is_failed || remains).then(|| words.into()));
            fix.outcome.extend(new.iter().map(|it| format!("New {}: {}.", it.severity, it.title).into()));
        } else {
            fix.outcome.push("Nothing was changed.".into());
        }
        if !fix.changes.is_empty() {
            let stored =
                context.backend.directory().map(|it| it.store_fix(&fix, context.cluster.identity())).transpose();
            fix.outcome.extend(stored.err().map(|error| format!("This outcome is not on record: {error:#}.").into()));
            context.tell(FixSummary::of(&fix).into_event());
            self.applied = self.applied.iter().cloned().chain([fix.clone()]).collect();
        }
        (self.stage, self.applying) = (Some(FixStage::Done(fix.result, fix.outcome)), None);
    }
}

fn refused(error: &anyhow::Error) -> FixStage {
    FixStage::Refused(Text::redacted(format!("{error:#}")))
}

/// It may have become the symptom of another finding, and is then known by its fault.
fn stands(id: &Id, preview: &Preview, diagnosis: &Diagnosis) -> bool {
    preview.changes.iter().any(|change| {
        diagnosis.faults.iter().any(|fault| fault.key.id == *id && fault.key.subject == change.subject)
            || diagnosis.findings.iter().any(|finding| finding.id == *id && finding.objects.contains(&change.subject))
    })
}

fn new_findings<'a>(before: &Diagnosis, now: &'a Diagnosis) -> Vec<&'a Finding> {
    let grave = now.findings.iter().filter(|finding| finding.severity >= Severity::Warning);
    let new = grave.filter(|finding| {
        !before.findings.iter().any(|known| {
            known.id == finding.id && known.objects.iter().take(50).any(|it| finding.objects.contains(it))
                || known.title == finding.title
        })
    });
    new.take(MOST_NAMED).collect()
}

impl SessionLoop {
    pub(super) async fn fix(&mut self, command: FixCommand) -> Result<()> {
        let outcome = match command {
            FixCommand::Stop => {
                self.fixer.applying.iter().for_each(|applying| applying.stop.cancel());
                Ok(())
            }
            FixCommand::Preview(choice) => {
                self.fixer.ensure_idle()?;
                self.fixer.work = None;
                self.preview_fix(choice)
            }
            FixCommand::Apply { typed } => {
                self.context.check_typed_name(&typed)?;
                let Some(FixStage::Ready(preview)) = self.fixer.stage.clone() else {
                    bail!("no fix is ready to apply")
                };
                self.apply_fix(preview).await
            }
        };
        if let Err(error) = outcome {
            self.fixer.stage = Some(refused(&error));
        }
        Ok(())
    }

    /// A dry run is a write too, to an audit log and to a webhook.
    fn ensure_may_fix(&self) -> Result<()> {
        ensure!(!self.read_only, "upkeel is read-only here");
        ensure!(self.context.analysis.link.is_live(), "the API server is unreachable");
        match self.unfinished.shown.as_ref().filter(|run| self.executor.is_none() && run.ownership == Ownership::Held) {
            Some(run) => bail!("{} is driving a run on this cluster, and fixes are applied from there", run.operator),
            None => Ok(()),
        }
    }

    fn preview_fix(&mut self, choice: FixChoice) -> Result<()> {
        self.ensure_may_fix()?;
        let (cluster, view) = (self.context.cluster.clone(), self.view());
        if let FixChoice::Undo(id) = &choice {
            let fix = AppliedFix::undoable(&view.applied_fixes).find(|fix| fix.id == *id);
            let fix = fix.context("there is no such fix to undo")?.clone();
            self.fixer
                .start(FixStage::Trying, |_| async move { Progress::Tried(fixes::preview_undo(&cluster, &fix).await) });
            return Ok(());
        }
        let offer =
            view.fix_offers().into_iter().find(|offer| offer.choice() == choice).context("its finding has gone")?;
        let (id, remedy) = (offer.finding.id.clone(), offer.remedy.clone());
        let node = view.live_run().and_then(|run| run.current_step()?.node.clone());
        self.fixer.start(FixStage::Trying, |_| async move {
            Progress::Tried(fixes::preview(&cluster, id, &remedy, node.as_ref()).await)
        });
        Ok(())
    }

    async fn apply_fix(&mut self, preview: Arc<Preview>) -> Result<()> {
        self.ensure_may_fix()?;
        if let Some(finding) = preview.finding.clone() {
            // A node that was gone may be back, and its pods must then not be deleted by force.
            let (view, choice) = (self.view(), FixChoice::Remedy { finding, title: preview.title.to_string() });
            let offer = view.fix_offers().into_iter().find(|offer| offer.choice() == choice);
            let is_due = |object: &ObjectRef| {
                offer.is_some_and(|it| it.remedy.targets.iter().any(|target| target.object == *object))
            };
            ensure!(
                preview.changes.iter().all(|change| is_due(&change.object)),
                "its finding has changed since the diff was made"
            );
        }
        if let Some(relief) = preview.relief.clone() {
            self.fixer.stage = Some(FixStage::Done(FixResult::Worked, vec![format!("Agreed: {relief}.").into()]));
            match &mut self.proposer {
                Some(proposer) => proposer.ease(relief),
                None => self.drive(Input::Steer(Steering::Ease(relief))).await,
            }
            return Ok(());
        }
        self.drive(Input::Steer(Steering::WithdrawAdvanceApproval)).await;

        let (context, at) = (&self.context, self.context.wall());
        let run =
            self.executor.as_ref().map(|it| &it.record().id).or(self.unfinished.shown.as_ref().map(|run| &run.id));
        let fix = AppliedFix {
            id: format!("{}-{:04x}", at.strftime("%Y%m%d-%H%M%S"), fastrand::u16(..)).into(),
            at,
            by: context.operator.clone(),
            run: run.filter(|_| self.executor.is_some() || self.proposer.is_none()).cloned(),
            title: preview.title.clone(),
            finding: preview.finding.clone(),
            undoes: preview.undoes.clone(),
            changes: Vec::new(),
            result: FixResult::Unchecked,
            outcome: Vec::new(),
        };
        let (cluster, directory, stop) =
            (context.cluster.clone(), context.backend.directory(), CancellationToken::new());
        let before = context.analysis.diagnosis.clone();
        self.fixer.applying = Some(Applying { preview: preview.clone(), before, stop: stop.clone(), written: None });
        self.fixer.start(FixStage::Applying("the API server".into()), |news| async move {
            let store = |fix: &AppliedFix| directory.iter().try_for_each(|it| it.store_fix(fix, cluster.identity()));
            let say = |what| drop(news.send(Progress::Awaits(what)));
            Progress::Written(fixes::apply(&cluster, &preview, fix, store, say, stop).await)
        });
        Ok(())
    }
}
