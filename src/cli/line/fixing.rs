//! Choosing and applying a fix in line mode: `upkeel fix`, and the word `fix` at a run's questions.

use std::sync::Arc;

use super::pages;
use super::session_io::{EarlyExit, SessionIo};
use crate::checks::{Severity, Waiver};
use crate::cli::args::FixArgs;
use crate::cli::print::{Colours, safe};
use crate::fixes::{AppliedFix, FixResult, Preview};
use crate::model::text::nearest;
use crate::run::{Command, FixChoice, FixCommand, FixOffer, FixStage, View};

/// A fix or an undo that can be chosen, with its line in a list.
type Entry = (FixChoice, String);

pub fn has_any(view: &View) -> bool {
    view.fix_offers().iter().any(|offer| offer.is_for_the_hold || offer.finding.severity > Severity::Info)
}

fn offered(offer: &FixOffer) -> Entry {
    (offer.choice(), format!("{} [{}]", offer.remedy.title, offer.finding.id))
}

fn undos(view: &View) -> impl Iterator<Item = Entry> {
    AppliedFix::undoable(&view.applied_fixes)
        .map(|fix| (FixChoice::Undo(fix.id.clone()), format!("Undo: {} [{}]", fix.title, fix.id)))
}

/// Whether it did what was asked.
pub async fn command(io: &mut SessionIo, args: &FixArgs, login_flags: &str) -> Result<bool, EarlyExit> {
    // Any command will do: the view that reflects it has the diagnosis.
    let view = io.send(Command::Withdraw).await?;
    io.say(&pages::heading(&view, io.colours))?;
    let line = format!("upkeel fix {login_flags}");
    let line = line.trim_end();
    let choice = match (&args.finding, &args.undo) {
        (None, None) => return io.say(&listing(&view, line)).map(|()| true),
        (Some(wanted), _) => choose(io, for_finding(&view, wanted)?).await?,
        (_, Some(id)) => {
            let is_meant =
                |choice: &FixChoice| id.as_ref().is_none_or(|id| *choice == FixChoice::Undo(id.as_str().into()));
            let found = undos(&view).map(|(choice, _)| choice).find(is_meant);
            found.ok_or_else(|| {
                EarlyExit::Refused("there is no such fix to undo. `upkeel fix` lists those that can be.".into())
            })?
        }
    };
    let has_worked = apply(io, choice, args.dry_run).await?;
    let after = io.view()?;
    let applied = after.applied_fixes.get(view.applied_fixes.len()).filter(|_| !after.rehearsal);
    if let Some(fix) = applied.filter(|fix| AppliedFix::undoable(&after.applied_fixes).next() == Some(fix)) {
        io.say(&format!("To undo it: {line} --undo {}\n", fix.id))?;
    }
    Ok(has_worked)
}

fn listing(view: &View, command: &str) -> String {
    let (offers, mut page) = (view.fix_offers(), String::new());
    for of_one in offers.chunk_by(|a, b| std::ptr::eq(a.finding, b.finding)) {
        let Some(FixOffer { finding, .. }) = of_one.first() else { continue };
        page += &format!("\n{:<9}{}\n", finding.severity, safe(&finding.title, 9));
        page.extend(of_one.iter().map(|offer| format!("         - {}\n", safe(&offer.remedy.title, 11))));
        page += &format!("         {command} {}\n", finding.id);
    }
    if offers.is_empty() {
        page += "\nNo finding has a fix that upkeel can apply. `upkeel check` gives the steps for the others.\n";
    }
    for fix in AppliedFix::undoable(&view.applied_fixes) {
        page += &format!("\napplied  {}\n         {command} --undo {}\n", fix.title, fix.id);
    }
    page
}

fn for_finding(view: &View, wanted: &Waiver) -> Result<Vec<Entry>, EarlyExit> {
    let is_meant = |offer: &&FixOffer| {
        let mut objects = offer.remedy.targets.iter().flat_map(|target| [&target.subject, &target.object]);
        objects.any(|object| wanted.covers(&offer.finding.id, object, view.snapshot.now))
    };
    let entries = Vec::from_iter(view.fix_offers().iter().filter(is_meant).map(offered));
    let (id, findings) = (&wanted.id, &view.diagnosis.findings);
    match findings.iter().find(|finding| finding.id == *id) {
        _ if !entries.is_empty() => Ok(entries),
        Some(finding) if finding.remedies.is_empty() => Err(EarlyExit::Refused(format!(
            "upkeel cannot apply the fix of {id}. These are its steps:\n{}",
            finding.fix
        ))),
        Some(_) => Err(EarlyExit::Refused(format!("no fix of {id} is for that object. `upkeel fix` lists them."))),
        None => {
            let near = nearest(id.as_str(), findings.iter().map(|finding| finding.id.as_str()));
            let hint = near.map_or("`upkeel fix` lists the fixes.".into(), |near| format!("Did you mean {near}?"));
            Err(EarlyExit::Refused(format!("this cluster has no finding {id}. {hint}")))
        }
    }
}

async fn choose(io: &mut SessionIo, mut entries: Vec<Entry>) -> Result<FixChoice, EarlyExit> {
    let mut number = Some(1);
    if entries.len() > 1 {
        let list: String =
            entries.iter().zip(1..).map(|((_, line), number)| format!("  {number}. {}\n", safe(line, 5))).collect();
        io.say(&list)?;
        number = io.ask("Which number? ", |_| true).await?.and_then(|typed| typed.trim().parse::<usize>().ok());
    }
    let index = number.and_then(|number| number.checked_sub(1)).filter(|index| *index < entries.len());
    index.map(|index| entries.swap_remove(index).0).ok_or_else(|| EarlyExit::Refused("no fix was chosen.".into()))
}

/// At a terminal, a refusal leads back to the question. From a pipe, the answers that follow were meant for a fix.
pub async fn during_a_run(io: &mut SessionIo) -> Result<(), EarlyExit> {
    let view = io.view()?;
    let entries = view.fix_offers().iter().map(offered).chain(undos(&view)).collect();
    let outcome = async {
        let choice = choose(io, entries).await?;
        apply(io, choice, false).await
    };
    match outcome.await {
        Err(EarlyExit::Refused(why)) if io.is_attended() => io.say(&format!("Refused: {}\n", safe(&why, 2))),
        Err(EarlyExit::Refused(why)) => Err(EarlyExit::Left(format!("Refused: {why}"))),
        outcome => outcome.map(drop),
    }
}

async fn apply(io: &mut SessionIo, choice: FixChoice, is_dry_run: bool) -> Result<bool, EarlyExit> {
    let before = carry_out(io, FixCommand::Preview(choice)).await?;
    let Some(FixStage::Ready(preview)) = &before.fix else { return Ok(false) };
    io.say(&page(preview, io.colours))?;
    if is_dry_run {
        return io.say("That was a dry run. Nothing was changed.\n").map(|()| true);
    }
    let typed = io.type_name(&before.identity.context, "apply it").await?;
    let after = carry_out(io, FixCommand::Apply { typed }).await?;
    let Some(FixStage::Done(result, outcome)) = &after.fix else { return Ok(false) };
    // The outcome of one that is on record has been printed as an event.
    if after.applied_fixes.len() == before.applied_fixes.len() {
        outcome.iter().try_for_each(|line| io.say(&format!("{line}\n")))?;
    }
    Ok(*result == FixResult::Worked)
}

/// Gives the view in which the command's work is over.
async fn carry_out(io: &mut SessionIo, command: FixCommand) -> Result<Arc<View>, EarlyExit> {
    let (mut view, mut said) = (io.send(Command::Fix(command)).await?, None);
    loop {
        match (&view.error, &view.fix) {
            (Some(error), _) => return Err(EarlyExit::Refused(error.clone())),
            (_, Some(FixStage::Refused(why))) => return Err(EarlyExit::Refused(format!("{why}."))),
            (_, Some(FixStage::Applying(what))) if said.replace(what.clone()).as_ref() != Some(what) => {
                io.say(&format!("Waiting for {what}...\n"))?;
            }
            (_, Some(FixStage::Trying | FixStage::Applying(_))) => io.news().await?,
            _ => return Ok(view),
        }
        view = io.view()?;
    }
}

fn page(preview: &Preview, colours: Colours) -> String {
    let mut page = format!("\n{}\n", colours.bold(&preview.title));
    for change in &preview.changes {
        page += &format!("\n{}\n", safe(&change.what(), 0));
        page.extend(change.diff.iter().map(|line| format!("  {line}\n")));
    }
    page += "\nThe API server has accepted a dry run of this.\n";
    page.extend(
        preview.cautions.iter().map(|caution| format!("{} {caution}\n", colours.severity(Severity::Warning, "Note:"))),
    );
    page + &format!("{}\n", safe(&preview.undoing(), 0))
}
