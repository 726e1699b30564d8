//! Every command and flag. Help, completions and the man page are made from this one definition.

mod run_flags;
mod until;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, ValueHint};
use clap_complete::Shell;

use crate::checks::Waiver;
use crate::cluster::Login;
use crate::drivers::{DriverKind, quote};
use crate::model::Target;

pub use run_flags::{NodeFlags, PlanFlags, RunFlags};

const EXAMPLES: &str = "\
Examples:
  upkeel --demo                      Try the console on a rehearsal cluster
  upkeel --context prod --read-only  Look at a cluster
  upkeel check --to 1.34             What stands in the way of 1.34?
  upkeel plan --to 1.34 -o markdown  The plan, for a change ticket
  upkeel fix                         What can upkeel put right itself?
  upkeel upgrade --to 1.34.3         Upgrade in line mode, node by node

Exit status:
  0  Done, paused as asked, nothing to resume, or no blocker
  1  A blocker, a refused target, or a run that was refused, held or stopped
  2  Could not run: usage, config, connection or permissions
  3  check and plan: no blocker was found, but not all could be read";

/// Upgrade a Kubernetes cluster one node at a time
///
/// With no command, upkeel opens its full-screen console on the current context. It changes nothing until you arm a
/// run by typing the context's name.
#[derive(Debug, Parser)]
#[command(name = "upkeel", version, after_help = EXAMPLES, max_term_width = 100)]
pub struct Args {
    #[command(flatten)]
    pub console: ConsoleArgs,
    #[command(flatten)]
    pub common: Common,
    #[command(subcommand)]
    pub action: Option<Action>,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Everywhere")]
pub struct Common {
    /// The kubeconfig to use, in place of $KUBECONFIG and ~/.kube/config
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub kubeconfig: Option<OsString>,
    /// The kubeconfig's context to use, in place of its current one
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// upkeel's config file, in place of ~/.config/upkeel/config.toml
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Append what upkeel does to this file, for a bug report
    #[arg(long, global = true, value_name = "FILE")]
    pub debug_log: Option<PathBuf>,
}

impl Common {
    pub fn login(&self) -> Login {
        // kubectl reads an empty value as none, and scripts lean on that.
        let kubeconfig = self.kubeconfig.clone().filter(|path| !path.is_empty()).map(PathBuf::from);
        Login { kubeconfig, context: self.context.clone().filter(|name| !name.is_empty()) }
    }

    /// What leads kubectl, or another upkeel, to the same cluster.
    pub fn login_flags(&self) -> String {
        let Login { kubeconfig, context } = self.login();
        let file = kubeconfig.map(|path| std::path::absolute(&path).unwrap_or(path).display().to_string());
        let flags = [("--kubeconfig", file), ("--context", context)].into_iter();
        Vec::from_iter(flags.filter_map(|(flag, value)| Some(format!("{flag} {}", quote(&value?))))).join(" ")
    }
}

/// With neither of these, the source is the live cluster.
#[derive(Debug, Default, clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "In place of a live cluster")]
pub struct Source {
    /// Use a built-in rehearsal cluster; `upkeel --demo list` names them
    #[arg(long, value_name = "SCENARIO")]
    pub demo: Option<Option<String>>,
    /// Use a snapshot, kubectl's output or a bundle: files, directories, archives, or - for standard input
    #[arg(long, value_name = "PATH", num_args = 1.., value_hint = ValueHint::AnyPath)]
    pub from: Vec<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct ConsoleArgs {
    /// The version to plan for, so that the console need not ask
    #[arg(long, value_name = "VERSION")]
    pub to: Option<Target>,
    /// An approved plan from `plan --save`. What has changed since is shown before arming
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub plan: Option<PathBuf>,
    /// Only look: no run can be armed, and no fix applied
    #[arg(long)]
    pub read_only: bool,
    /// The colours to use
    #[arg(long, value_name = "NAME")]
    pub theme: Option<String>,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub flags: RunFlags,
}

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Print the cluster's findings; exit 1 on a blocker
    #[command(after_help = "Examples:\n  upkeel check --to 1.34\n  upkeel check --from ./snapshot -o json")]
    Check(CheckArgs),
    /// Print the hops to a version, and what each drain will do
    #[command(
        after_help = "Examples:\n  upkeel plan --to 1.34\n  upkeel plan --to 1.34 --preflight --save plan.json -o markdown >ticket.md"
    )]
    Plan(PlanArgs),
    /// Upgrade the cluster in line mode
    #[command(
        after_help = "Examples:\n  upkeel upgrade --to 1.34.3\n  upkeel upgrade --to 1.34.3 --only control-plane\n  \
        upkeel upgrade --to 1.34.3 --command ./upgrade-node.sh --yes --until 6h"
    )]
    Upgrade {
        /// The version to reach: v1.34.3, 1.34.3, or 1.34 for its latest patch
        #[arg(long, value_name = "VERSION", required_unless_present = "plan")]
        to: Option<Target>,
        /// An approved plan from `plan --save`. What has changed since is shown before arming
        #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
        plan: Option<PathBuf>,
        #[command(flatten)]
        line: LineArgs,
        #[command(flatten)]
        source: Source,
    },
    /// Take every node through the same loop with no change of version
    #[command(after_help = "Example:\n  upkeel roll --command 'ssh \"$UPKEEL_NODE\" sudo shutdown -r +1'")]
    Roll {
        #[command(flatten)]
        line: LineArgs,
        #[command(flatten)]
        source: Source,
    },
    /// Carry on with this cluster's unfinished run, or abandon it
    #[command(after_help = "Your own run keeps the flags that it started with, but for --yes.\n\n\
        Examples:\n  upkeel resume\n  upkeel resume --yes --retry\n  upkeel resume --abandon")]
    Resume(ResumeArgs),
    /// Apply the fix of a finding, after a dry run and its diff; or undo one
    #[command(after_help = "It always asks for the context's name.\n\n\
        Examples:\n  upkeel fix\n  upkeel fix duplicate-component\n  upkeel fix --undo")]
    Fix(FixArgs),
    /// Save what the checks read, without secrets, for --from
    #[command(after_help = "Examples:\n  upkeel snapshot prod-eu\n  upkeel plan --from prod-eu --to 1.34")]
    Snapshot {
        /// The directory to write
        #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
        directory: PathBuf,
        /// Also save the last log lines of failing pods, which may hold secrets that no mask knows
        #[arg(long)]
        logs: bool,
    },
    /// Print the record of a run, finished or not
    #[command(after_help = "Examples:\n  upkeel report >record.md\n  upkeel report --context prod -o json")]
    Report(ReportArgs),
    /// Show the settings in effect, and where each came from
    #[command(after_help = "Examples:\n  upkeel config --context prod\n  upkeel config --example")]
    Config {
        /// Print a commented config file to start from
        #[arg(long)]
        example: bool,
        /// Print the built-in data on add-ons, which an add-ons.toml beside the config file extends
        #[arg(long, conflicts_with = "example")]
        add_ons: bool,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  upkeel completions bash >~/.local/share/bash-completion/completions/upkeel")]
    Completions { shell: Shell },
    /// Print the man page
    #[command(after_help = "Example:\n  upkeel man >~/.local/share/man/man1/upkeel.1")]
    Man,
}

#[derive(Debug, clap::Args)]
pub struct CheckArgs {
    /// Also check what an upgrade to this version needs
    #[arg(long, value_name = "VERSION")]
    pub to: Option<Target>,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: CheckFormat,
    /// Also run the driver's checks on the nodes, as over SSH. They change nothing
    #[arg(long, requires = "to", conflicts_with_all = ["demo", "from"])]
    pub preflight: bool,
    /// What would change each node [default: by the cluster]
    #[arg(long, value_name = "NAME")]
    pub driver: Option<DriverKind>,
    #[command(flatten)]
    pub nodes: NodeFlags,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Debug, clap::Args)]
pub struct PlanArgs {
    /// The version to reach: v1.34.3, 1.34.3, or 1.34 for its latest patch
    #[arg(long, value_name = "VERSION", required_unless_present = "plan")]
    pub to: Option<Target>,
    /// Say what has changed since this plan was saved. It gives the target too
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub plan: Option<PathBuf>,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: PlanFormat,
    /// Also run the driver's checks on the nodes, as over SSH. They change nothing
    #[arg(long, conflicts_with_all = ["demo", "from"])]
    pub preflight: bool,
    /// Also save the plan in this file, for the run's --plan
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub save: Option<PathBuf>,
    #[command(flatten)]
    pub flags: PlanFlags,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Debug, clap::Args)]
pub struct FixArgs {
    /// The finding's id, and if need be one of its objects. With none, the fixes are listed
    #[arg(value_name = "ID[:OBJECT]")]
    pub finding: Option<Waiver>,
    /// Undo a fix that was applied from here: this one, or the latest
    #[arg(long, value_name = "FIX", conflicts_with = "finding")]
    pub undo: Option<Option<String>>,
    /// Show the diff, and apply nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Debug, clap::Args)]
pub struct LineArgs {
    /// Arm, approve each node and accept the listed downtime. It waives nothing and agrees to no loss of data
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub flags: RunFlags,
}

#[derive(Debug, clap::Args)]
pub struct ResumeArgs {
    /// Go on only if the run is for this version
    #[arg(long, value_name = "VERSION")]
    pub to: Option<Target>,
    /// If the run is held at a failed step, run that step again
    #[arg(long)]
    pub retry: bool,
    /// Undo what the run has set on the cluster, and end it. Upgraded nodes stay upgraded
    #[arg(long, conflicts_with = "retry")]
    pub abandon: bool,
    #[command(flatten)]
    pub line: LineArgs,
}

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// The run's id; the default is this cluster's latest
    pub run: Option<String>,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "markdown")]
    pub output: ReportFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum CheckFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum PlanFormat {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum ReportFormat {
    Markdown,
    Json,
}

impl Args {
    /// This process's arguments. Help, the version and a usage error end it here.
    pub fn read() -> Self {
        let mut command = Self::command();
        let program = std::env::args_os().next().unwrap_or_default();
        if Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-upkeel") {
            command = command.bin_name("kubectl upkeel");
        }
        let matches = command.get_matches_mut();
        // Dropping such a flag would turn `upkeel --from dir upgrade` from a rehearsal into the real thing.
        let misplaced = command
            .get_arguments()
            .filter(|arg| !arg.is_global_set() && matches.try_contains_id(arg.get_id().as_str()).is_ok())
            .find(|arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine))
            .and_then(|arg| arg.get_long().map(String::from));
        if let (Some(flag), Some(action)) = (misplaced, matches.subcommand_name()) {
            let message = format!("--{flag} before `{action}` is a flag of the console: see `upkeel {action} --help`");
            command.error(ErrorKind::ArgumentConflict, message).exit();
        }
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "upkeel", &mut script);
    script
}

/// One page, with a section for each command.
pub fn manual() -> std::io::Result<Vec<u8>> {
    let mut page = Vec::new();
    let root = clap_mangen::Man::new(Args::command());
    root.render_title(&mut page)?;
    root.render_name_section(&mut page)?;
    root.render_synopsis_section(&mut page)?;
    root.render_description_section(&mut page)?;
    root.render_options_section(&mut page)?;
    for command in Args::command().get_subcommands() {
        let mut options = Vec::new();
        clap_mangen::Man::new(command.clone().disable_help_flag(true)).render_options_section(&mut options)?;
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let options = String::from_utf8_lossy(&options).replace(".SH ", ".SS ");
        page.extend(format!(".SH \"UPKEEL {}\"\n{about}.\n{options}", command.get_name().to_uppercase()).bytes());
        page.extend(verbatim(&command.get_after_help().map(ToString::to_string).unwrap_or_default()).bytes());
    }
    page.extend(format!(".SH NOTES\n{}", verbatim(EXAMPLES)).bytes());
    Ok(page)
}

/// roff would turn these into typographers' signs, which a shell does not take.
fn verbatim(text: &str) -> String {
    format!(".PP\n.nf\n{}\n.fi\n", text.replace('-', "\\-").replace('\'', "\\(aq").replace('~', "\\(ti"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Args::command().debug_assert();
    }

    #[test]
    fn every_example_in_the_help_parses() {
        let root = Args::command();
        let helps = root.get_subcommands().chain([&root]).filter_map(|command| command.get_after_help());
        let text = helps.map(|help| format!("{help}\n")).collect::<String>();
        let examples = text.lines().map(str::trim).filter(|line| line.starts_with("upkeel "));
        let commands: Vec<&str> = examples.filter_map(|line| line.split("  ").next()?.split(" >").next()).collect();
        assert!(root.get_subcommands().all(|command| command.get_after_help().is_some()) && commands.len() > 10);
        for command in commands {
            assert!(Args::try_parse_from(shlex::split(command).unwrap()).is_ok(), "{command}");
        }
    }
}
