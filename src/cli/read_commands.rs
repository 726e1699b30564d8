//! `snapshot`, `report` and `config`, which change nothing.

use std::path::Path;

use anyhow::Result;

use super::args::{Common, ReportArgs, ReportFormat, Source};
use super::config::ConfigFile;
use super::print::{self, Report, json, report_page};
use super::{Exit, start};
use crate::cluster;
use crate::console;
use crate::model::text::count;
use crate::run::{self, Settings};

pub async fn snapshot(common: &Common, directory: &Path, with_logs: bool) -> Result<Exit> {
    let live = Source::default();
    let (mut snapshot, _) = start::read(common, &live, &start::config(common, &live)?.settings(), true).await?;
    if !with_logs {
        snapshot.logs.clear();
    }
    cluster::write_files(&snapshot, directory)?;
    let (nodes, pods) = (count(snapshot.nodes.len(), "node"), count(snapshot.pods.len(), "pod"));
    print::page(&format!(
        "Saved {nodes} and {pods} in {0}. To read it: upkeel check --from {0}\n",
        directory.display()
    ))?;
    Ok(Exit::Fine)
}

pub fn report(common: &Common, args: &ReportArgs) -> Result<Exit> {
    let identity = match cluster::identify(&common.login()) {
        _ if args.run.is_some() => None,
        Ok(identity) => Some(identity),
        Err(error) if common.context.is_some() || common.kubeconfig.is_some() => return Err(error),
        // The record outlives the cluster's kubeconfig.
        Err(_) => None,
    };
    let (id, events) = run::history(&start::state_directory()?, identity.as_ref(), args.run.as_deref())?;
    let report = Report::of(id, events);
    match args.output {
        ReportFormat::Markdown => print::page(&report_page::page(&report))?,
        ReportFormat::Json => print::json(&json::versioned(&report))?,
    }
    Ok(Exit::Fine)
}

pub fn config(common: &Common) -> Result<Exit> {
    let file = ConfigFile::read(common.config.as_deref())?;
    let current = || cluster::identify(&common.login()).ok().map(|identity| identity.context.to_string());
    let context = common.login().context.or_else(current);
    print::page(&file.explain(context.as_deref())?)?;
    let config = file.for_context(context.as_deref())?;
    start::warn(&config, &Settings::default());
    let console =
        console::Options { settings: config.console, theme_directory: start::theme_directory(), ..Default::default() };
    if let Err(error) = console.check() {
        print::remark(&format!("upkeel: warning: {error}"));
    }
    Ok(Exit::Fine)
}
