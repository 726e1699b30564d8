//! The flags that shape a plan and a run. Each overrides the config file.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};

use crate::checks::Waiver;
use crate::drivers::{self, DriverKind, quote};
use crate::model::time::parse_duration;
use crate::model::{Selector, Text, Timestamp};
use crate::plan::DrainMode;
use crate::run::{DrainFlags, NodeScope, Only, ProbeMode, SessionSettings, Settings, StoredSettings, probe_image};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "The plan")]
pub struct PlanFlags {
    /// What changes each node [default: by the
    /// cluster]
    #[arg(long, value_name = "NAME")]
    driver: Option<DriverKind>,
    /// The command driver's shell line. It gets UPKEEL_NODE, _ROLE, _ADDRESS, _FROM, _TO and _FIRST
    #[arg(long, value_name = "LINE", value_parser = NonEmptyStringValueParser::new())]
    command: Option<String>,
    /// `none` leaves pods running through an in-place step [default: full]
    #[arg(long, value_name = "MODE", value_parser = PossibleValuesParser::new(["full", "none"]).map(drain_mode))]
    drain: Option<DrainMode>,
    /// Leave the pods with these labels running (repeatable)
    #[arg(long, value_name = "SELECTOR")]
    keep: Vec<Selector>,
    /// Go on in spite of a finding that is there at arming (repeatable)
    #[arg(long, value_name = "ID[:OBJECT]", value_parser = waiver)]
    waive: Vec<Waiver>,
    /// Take the control plane through as many hops as skew allows, and drain each worker once
    #[arg(long)]
    workers_once: bool,
    /// Test DNS, a Service and a pod on another node, from short-lived pods on each node [default: on]
    #[arg(long, value_name = "on|off")]
    #[arg(value_parser = PossibleValuesParser::new(["on", "off"]).try_map(|word| ProbeMode::try_from(Text::new(word))))]
    probe: Option<ProbeMode>,
    /// The busybox image of the probe's pods [default: busybox:1.37.0]
    #[arg(long, value_name = "IMAGE", value_parser = probe_image)]
    probe_image: Option<Text>,
    /// How long all must stay healthy after each node, as in 90s, 5m or 1h30m [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    soak: Option<Duration>,
    #[command(flatten)]
    nodes: NodeFlags,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct NodeFlags {
    /// The file that ssh reads in place of ~/.ssh/config
    #[arg(long, value_name = "FILE", value_parser = existing, value_hint = ValueHint::FilePath, help_heading = "Over SSH")]
    ssh_config: Option<PathBuf>,
    /// Release files to copy to the nodes, in place of downloading them
    #[arg(long, value_name = "DIR", value_parser = existing, value_hint = ValueHint::DirPath, help_heading = "Over SSH")]
    artifacts: Option<PathBuf>,
}

impl NodeFlags {
    pub fn apply(self, drivers: &mut drivers::Settings) {
        drivers.ssh_config = self.ssh_config.or(drivers.ssh_config.take());
        drivers.artifacts = self.artifacts.or(drivers.artifacts.take());
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    plan: PlanFlags,
    /// Agree to evict pods whose emptyDir data is then lost
    #[arg(long, help_heading = "The run")]
    delete_emptydir_data: bool,
    /// Agree to evict pods that no controller will bring back
    #[arg(long, help_heading = "The run")]
    evict_unmanaged: bool,
    /// Agree to evict a Job's pod on its last try, and pods with safe-to-evict: "false"
    #[arg(long, help_heading = "The run")]
    evict_protected: bool,
    /// Agree to replace machines that hold local volumes or hostPath data, which is then lost
    #[arg(long, help_heading = "The run")]
    delete_local_volumes: bool,
    /// How long a drain may take before the run holds [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = timeout, help_heading = "The run")]
    drain_timeout: Option<Duration>,
    /// How long each wait after the step may take before the run holds [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = timeout, help_heading = "The run")]
    verify_timeout: Option<Duration>,
    /// Do only these nodes now, then pause: etcd, control-plane, worker, or a label selector (repeatable)
    #[arg(long, value_name = "ROLE|SELECTOR", help_heading = "The run")]
    only: Vec<Only>,
    /// Leave this node for later (repeatable)
    #[arg(long, value_name = "NODE", value_delimiter = ',', help_heading = "The run")]
    skip: Vec<String>,
    /// Start no node that is unlikely to be done by then: 05:00, 2027-01-09T05:00Z, or 4h from now
    #[arg(long, value_name = "TIME", value_parser = super::until::parse, help_heading = "The run")]
    until: Option<Timestamp>,
}

impl PlanFlags {
    pub fn drain_flags(&self) -> DrainFlags {
        DrainFlags { mode: self.drain, keep: self.keep.clone() }
    }

    /// As they were given, for the run that is to follow a plan.
    pub fn words(&self) -> Vec<String> {
        let Self { driver, command, drain, keep, waive, workers_once, probe, probe_image, soak, nodes } = self;
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let word = |value: serde_json::Value| value.as_str().map(String::from);
        let single = [
            ("--driver", driver.map(|driver| Text::from(driver).to_string())),
            ("--command", command.clone()),
            ("--drain", word(serde_json::json!(drain))),
            ("--probe", word(serde_json::json!(probe))),
            ("--probe-image", probe_image.as_ref().map(Text::to_string)),
            ("--soak", soak.map(|soak| format!("{}s", soak.as_secs()))),
            ("--ssh-config", path(&nodes.ssh_config)),
            ("--artifacts", path(&nodes.artifacts)),
        ];
        let waived =
            waive.iter().map(|it| it.object.as_ref().map_or(it.id.to_string(), |object| format!("{}:{object}", it.id)));
        let repeated =
            keep.iter().map(|it| ("--keep", Some(it.to_string()))).chain(waived.map(|it| ("--waive", Some(it))));
        let valued =
            single.into_iter().chain(repeated).filter_map(|(flag, value)| Some(format!("{flag} {}", quote(&value?))));
        valued.chain(workers_once.then(|| "--workers-once".into())).collect()
    }

    pub fn apply(self, Settings { policy, drivers, .. }: &mut Settings) {
        // A line given here means the command driver, whatever the config names; and the reverse.
        match (self.driver, self.command) {
            (None, None) => {}
            (Some(driver), None) => {
                drivers.command = drivers.command.take().filter(|_| driver == DriverKind::Command);
                drivers.driver = Some(driver);
            }
            (driver, line @ Some(_)) => {
                drivers.driver = driver.or(Some(DriverKind::Command));
                drivers.command = line;
            }
        }
        policy.drain.mode = self.drain.unwrap_or(policy.drain.mode);
        add_new(&mut policy.drain.keep, self.keep);
        add_new(&mut policy.waivers, self.waive);
        policy.soak = self.soak.unwrap_or(policy.soak);
        self.nodes.apply(drivers);
        policy.workers_once |= self.workers_once;
        policy.probe = self.probe.unwrap_or(policy.probe);
        policy.probe_image = self.probe_image.unwrap_or_else(|| policy.probe_image.clone());
    }
}

impl RunFlags {
    /// The flags over the config, and over an unfinished run's settings if there is one.
    pub fn resolve(&self, mut own: Settings, mut stored: Option<StoredSettings>) -> SessionSettings {
        self.clone().apply(&mut own);
        if let Some(stored) = &mut stored {
            self.clone().apply(&mut stored.settings);
        }
        SessionSettings::new(own, stored, self.plan.drain_flags())
    }

    fn apply(self, settings: &mut Settings) {
        self.plan.apply(settings);
        let policy = &mut settings.policy;
        policy.delete_emptydir_data |= self.delete_emptydir_data;
        policy.evict_unmanaged |= self.evict_unmanaged;
        policy.evict_protected |= self.evict_protected;
        policy.delete_local_volumes |= self.delete_local_volumes;
        policy.drain_timeout = self.drain_timeout.unwrap_or(policy.drain_timeout);
        policy.verify_timeout = self.verify_timeout.unwrap_or(policy.verify_timeout);
        let skip = self.skip.iter().map(Text::new).collect();
        policy.scope.override_with(NodeScope { only: self.only, skip, until: self.until });
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

fn drain_mode(name: String) -> DrainMode {
    if name == "none" { DrainMode::None } else { DrainMode::Full }
}

fn waiver(text: &str) -> Result<Waiver, String> {
    let waiver: Waiver = text.parse()?;
    if !waiver.id.is_waivable() {
        return Err("this finding guards the order of an upgrade, and cannot be waived".into());
    }
    Ok(waiver)
}

/// kubectl reads a zero timeout as none, while here it would hold the run at once.
fn timeout(text: &str) -> anyhow::Result<Duration> {
    let duration = parse_duration(text)?;
    anyhow::ensure!(!duration.is_zero(), "every wait has a deadline: give a long one, such as 12h");
    Ok(duration)
}

/// Absolute, since a resumed run may start in another directory.
fn existing(text: &str) -> std::io::Result<PathBuf> {
    std::fs::metadata(text)?;
    std::path::absolute(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::args::Args;
    use clap::Parser;

    #[test]
    fn a_flag_that_is_given_again_overrides_itself_alone() {
        let mut settings = Settings::default();
        for flags in ["--skip db-1,db-2 --only worker --until 1h", "--until 2099-01-01T00:00Z"] {
            Args::parse_from(["upkeel"].into_iter().chain(flags.split(' '))).console.flags.apply(&mut settings);
        }
        let (only, skip) = (vec!["worker".parse().unwrap()], vec!["db-1".into(), "db-2".into()]);
        assert_eq!(settings.policy.scope, NodeScope { only, skip, until: "2099-01-01T00:00Z".parse().ok() });
    }
}
