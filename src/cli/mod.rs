//! The command line: arguments, the config file, start-up, line mode, and text, JSON and Markdown output.

mod args;
mod config;
mod debug_log;
mod line;
mod plan_commands;
mod print;
mod read_commands;
mod run_commands;
mod start;

use std::process::ExitCode;

use anyhow::Result;

use args::{Action, Args};

/// How a command that could run ended. One that could not is an error, and exit status 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    /// Done, paused as asked, nothing to do, or no blocker.
    Fine,
    /// A blocker, a refused target, or a run that was refused, held or stopped.
    Trouble,
    /// No blocker was found, but something that a check needs could not be read.
    Unread,
}

impl Exit {
    fn fine_if(fine: bool) -> Self {
        if fine { Self::Fine } else { Self::Trouble }
    }
}

pub fn main() -> ExitCode {
    match run(Args::read()) {
        Ok(Exit::Fine) => ExitCode::SUCCESS,
        Ok(Exit::Trouble) => ExitCode::from(1),
        Ok(Exit::Unread) => ExitCode::from(3),
        Err(error) => {
            tracing::error!("{error:#}");
            print::remark(&format!("upkeel: {error:#}"));
            ExitCode::from(2)
        }
    }
}

fn run(args: Args) -> Result<Exit> {
    if let Some(file) = &args.common.debug_log {
        debug_log::start(file)?;
    }
    // A bastion may have a hundred cores, and each thread costs memory.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let exit = runtime.block_on(dispatch(args));
    // A credential plugin or a read of the terminal may still be blocking a thread.
    runtime.shutdown_background();
    exit
}

async fn dispatch(Args { common, console, action }: Args) -> Result<Exit> {
    let prints_only = matches!(action, Some(Action::Report(_) | Action::Completions { .. } | Action::Man))
        || matches!(action, Some(Action::Config { example, add_ons }) if example || add_ons);
    if !prints_only {
        config::read_add_ons(common.config.as_deref())?;
    }
    match action {
        None if console.source.demo.as_ref().is_some_and(|name| name.as_deref() == Some("list")) => {
            print::page(&start::demos()).map(|()| Exit::Fine)
        }
        None => run_commands::console(&common, console).await,
        Some(Action::Check(args)) => plan_commands::check(&common, args).await,
        Some(Action::Plan(args)) => plan_commands::plan(&common, args).await,
        Some(Action::Upgrade { to, plan, source, line }) => {
            run_commands::new_run(&common, &source, to, plan.as_deref(), line).await
        }
        Some(Action::Roll { source, line }) => run_commands::new_run(&common, &source, None, None, line).await,
        Some(Action::Fix(args)) => run_commands::fix(&common, args).await,
        Some(Action::Resume(args)) => run_commands::resume(&common, args).await,
        Some(Action::Snapshot { directory, logs }) => read_commands::snapshot(&common, &directory, logs).await,
        Some(Action::Report(args)) => read_commands::report(&common, &args),
        Some(Action::Config { example: true, .. }) => print::page(config::EXAMPLE).map(|()| Exit::Fine),
        Some(Action::Config { add_ons: true, .. }) => {
            print::page(crate::checks::add_ons::BUILT_IN).map(|()| Exit::Fine)
        }
        Some(Action::Config { .. }) => read_commands::config(&common),
        Some(Action::Completions { shell }) => print::bytes(&args::completions(shell)).map(|()| Exit::Fine),
        Some(Action::Man) => print::bytes(&args::manual()?).map(|()| Exit::Fine),
    }
}
