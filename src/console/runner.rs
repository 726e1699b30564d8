//! The loop that does the console's IO: it gathers inputs, performs effects and writes frames.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::StreamExt;
use ratatui::buffer::Buffer;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::app::App;
use super::effect::{LogUpdate, UiEffect};
use super::facts::Facts;
use super::input::UiInput;
use super::keys::Key;
use super::options::{Exit, Options};
use super::theme::{Depth, Themes};
use super::tty::{self, Charset, Keyboard, Painter, Tty, Typed};
use super::{feeds, shell};
use crate::drivers::Machines;
use crate::model::{Node, Text};
use crate::run::Alert;
use crate::run::{Command, Ending, Session};

/// How long the session gets to write down where it stands.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// After a signal the process ends by then, even if a stalled terminal blocks a write.
const EXIT_DEADLINE: Duration = Duration::from_millis(4500);
const RECEIPT_WAIT: Duration = Duration::from_secs(1);
const SIGNAL_LAG: Duration = Duration::from_millis(100);
/// A flood of output is taken in by this many events, so that keys come in between.
const EVENTS_AT_ONCE: usize = 500;

/// Runs until the operator quits or a signal comes.
pub async fn run(mut session: Session, options: Options) -> anyhow::Result<Exit> {
    let outcome = open(&mut session, options).await;
    let _ = session.commands.send(Command::Quit);
    let _ = timeout(SHUTDOWN_GRACE, async { while session.events.recv().await.is_some() {} }).await;
    let view = session.views.borrow().clone();
    let left = view.run.as_ref().filter(|run| !view.rehearsal && matches!(run.ending, None | Some(Ending::HopDone)));
    if let Some(run) = left {
        let state = run.if_left.as_ref().map(|state| format!(": {}", Text::new(state))).unwrap_or_default();
        let _ = tty::write(&format!("The run is unfinished{state}. `upkeel` or `upkeel resume` continues it.\n"));
    }
    Ok(Exit { ending: view.run.as_ref().and_then(|run| run.ending.clone()), next_context: outcome? })
}

async fn open(session: &mut Session, options: Options) -> anyhow::Result<Option<Text>> {
    tty::require()?;
    let variable = |name: &str| std::env::var(name).ok();
    let themes = Themes::load(options.theme_directory.as_deref(), Depth::detect(variable));
    let view = session.views.borrow().clone();
    let app = App::new(Facts::new(options, themes, view, Tty::size())).map_err(anyhow::Error::msg)?;

    let (sender, inputs) = mpsc::channel(16);
    let signalled = CancellationToken::new();
    let mut tasks = JoinSet::new();
    let is_lent = watch::Sender::new(false);
    tasks.spawn(watch_signals(session.commands.clone(), signalled.clone(), is_lent.subscribe())?);
    tasks.spawn(feeds::views(session.views.clone(), sender.clone()));
    let charset = Charset::detect(variable);
    let tty = Tty::take().context("could not take over the terminal")?;
    let keyboard = Keyboard::listen();
    let painter = Painter::new(charset);
    let mut runner = Runner { app, session, tty, keyboard, painter, charset, sender, signalled, is_lent, log: None };
    let outcome = runner.serve(inputs).await;
    runner.keyboard.stop().await;
    match outcome {
        Ok(next_context) => Ok(next_context),
        Err(_) if Tty::has_hung_up() => Ok(None),
        Err(error) => Err(error),
    }
}

struct Runner<'a> {
    app: App,
    session: &'a mut Session,
    tty: Tty,
    keyboard: Keyboard,
    painter: Painter,
    charset: Charset,
    sender: mpsc::Sender<UiInput>,
    signalled: CancellationToken,
    /// Whether a shell has the terminal, so that Ctrl-C is meant for it.
    is_lent: watch::Sender<bool>,
    log: Option<futures::stream::BoxStream<'static, LogUpdate>>,
}

impl Runner<'_> {
    /// It returns the context that the operator picked, if that is why it ended.
    async fn serve(&mut self, mut inputs: mpsc::Receiver<UiInput>) -> anyhow::Result<Option<Text>> {
        let mut continued = signal(SignalKind::from_raw(Signal::CONT.as_raw()))?;
        let mut resized = signal(SignalKind::window_change())?;
        let mut ticks = interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let (mut needs_a_frame, mut has_had_a_view) = (true, false);
        loop {
            if std::mem::replace(&mut needs_a_frame, true) {
                self.draw()?;
            }
            let mut batch = Vec::new();
            let key_is_due = self.app.key_due();
            // Not `biased`: where a frame takes longer than views are apart, they would starve events and logs.
            tokio::select! {
                () = self.signalled.cancelled() => return Ok(None),
                typed = self.keyboard.next() => {
                    let Some((typed, at)) = typed else { return Ok(None) };
                    translate(typed, at, &mut batch);
                }
                () = sleep_until(key_is_due.unwrap_or_else(Instant::now).into()), if key_is_due.is_some() => {}
                _ = resized.recv() => batch.push(UiInput::Resize(Tty::size())),
                _ = continued.recv() => self.take_terminal_again()?,
                _ = ticks.tick() => {
                    anyhow::ensure!(!Tty::has_hung_up(), "the terminal has hung up");
                    let cluster = &self.session.cluster;
                    let (facts, link, size) = (self.app.facts(), cluster.link(), Tty::size());
                    // Frames are half of an idle console's work, and a view's frame has moved the clocks already.
                    needs_a_frame = !std::mem::take(&mut has_had_a_view)
                        || size != facts.size
                        || link.is_live() != facts.link.is_live();
                    batch.extend([UiInput::Tick(link, cluster.snapshot().now), UiInput::Resize(size)]);
                    if cluster.needs_terminal() && !self.app.has_own_error() {
                        needs_a_frame = true;
                        batch.extend(self.log_in().await?);
                    }
                }
                Some(input) = inputs.recv() => {
                    has_had_a_view |= matches!(input, UiInput::View(..));
                    batch.push(input);
                }
                event = self.session.events.recv() => {
                    let first = event.context("the session ended by itself; the run, if any, can be resumed")?;
                    let rest = std::iter::from_fn(|| self.session.events.try_recv().ok()).take(EVENTS_AT_ONCE);
                    batch.extend(std::iter::once(first).chain(rest).map(UiInput::Event));
                }
                Some(lines) = async { self.log.as_mut()?.next().await } => batch.push(UiInput::Log(lines)),
            }
            let now = Instant::now();
            // Whatever woke the loop, no key waits for a second frame.
            while let Some((typed, at)) = self.keyboard.ready() {
                translate(typed, at, &mut batch);
                needs_a_frame = true;
            }
            needs_a_frame |= key_is_due.is_some();
            batch.extend(key_is_due.map(|_| UiInput::KeyIsolation(now)));
            for input in batch {
                for effect in self.app.update(input) {
                    match effect {
                        UiEffect::Quit { next_context } => return Ok(next_context),
                        UiEffect::Shell(node) => self.open_shell(&node).await?,
                        UiEffect::Suspend => self.suspend().await?,
                        effect => self.perform(effect)?,
                    }
                }
            }
        }
    }

    fn draw(&mut self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.tty.is_lost(), "upkeel hit a fault of its own; the run, if any, can be resumed");
        let mut frame = Buffer::empty(self.app.facts().area());
        let drawn = self.app.draw(&mut frame);
        self.tty.write(&self.painter.paint(frame))?;
        self.give(UiInput::Drawn(drawn, Instant::now()))
    }

    /// For an input that cannot end the console.
    fn give(&mut self, input: UiInput) -> anyhow::Result<()> {
        self.app.update(input).into_iter().try_for_each(|effect| self.perform(effect))
    }

    fn perform(&mut self, effect: UiEffect) -> anyhow::Result<()> {
        match effect {
            UiEffect::Send(command) => drop(self.session.commands.send(command)),
            UiEffect::FollowLog(request) => {
                self.log = request.map(|request| feeds::log(self.session.cluster.follow_logs(&request)))
            }
            UiEffect::FollowJournal(node, service) => {
                self.log = Some(feeds::log(match self.machine(&node) {
                    Ok((machines, node)) => machines.journal(&node, service),
                    Err(error) => futures::stream::iter([Err(error)]).boxed(),
                }))
            }
            UiEffect::LookUp(lookup) => {
                let (view, cluster) = (self.app.facts().view.clone(), self.session.cluster.clone());
                tokio::spawn(feeds::look_up(lookup, view, cluster, self.sender.clone()));
            }
            UiEffect::Copy(text) => self.tty.write(&tty::copy(&text))?,
            UiEffect::Title(text) => self.tty.write(&tty::title(&text, self.charset))?,
            UiEffect::Bell => self.tty.write(tty::BELL)?,
            UiEffect::AskForReceipt => self.tty.write(tty::ASK_FOR_RECEIPT)?,
            UiEffect::Notify(alert) => self.notify(alert),
            UiEffect::Redraw => self.painter.forget(),
            UiEffect::Quit { .. } | UiEffect::Shell(_) | UiEffect::Suspend => {}
        }
        Ok(())
    }

    fn notify(&self, alert: Alert) {
        let Some(line) = self.app.facts().options.settings.notify.clone() else { return };
        let context = self.app.facts().view.identity.context.clone();
        let sender = self.sender.clone();
        tokio::spawn(async move {
            if let Err(error) = crate::run::notify(&line, &context, &alert).await {
                let _ = sender.send(UiInput::Failed(format!("The notify hook failed: {error:#}"))).await;
            }
        });
    }

    async fn suspend(&mut self) -> anyhow::Result<()> {
        // A receipt that is still on its way would be typed into the operator's shell.
        while self.app.awaits_a_receipt() {
            match timeout(RECEIPT_WAIT, self.keyboard.next()).await {
                Ok(Some((Typed::Receipt, _))) => self.give(UiInput::Receipt)?,
                _ => break,
            }
        }
        tty::give_back();
        // The whole job stops, as it would for the terminal's own Ctrl-Z. Without a shell this does nothing.
        rustix::process::kill_current_process_group(Signal::TSTP)?;
        self.take_terminal_again()
    }

    fn take_terminal_again(&mut self) -> anyhow::Result<()> {
        self.tty.take_again()?;
        self.painter.forget();
        self.give(UiInput::TerminalRetaken)
    }

    fn machine(&self, name: &Text) -> anyhow::Result<(Arc<dyn Machines>, Node)> {
        let view = &self.app.facts().view;
        let machines = view.machines.clone().context("the run has ended")?;
        // With the API down since the start, only the run knows the node.
        let mut node = view.snapshot.node(name).cloned().unwrap_or_default();
        node.metadata.name = name.clone();
        Ok((machines, node))
    }

    /// The session goes on meanwhile, and keeps its Lease.
    async fn open_shell(&mut self, name: &Text) -> anyhow::Result<()> {
        let visit = async {
            let (machines, node) = self.machine(name)?;
            let logins = machines.shells(&node).await?;
            self.keyboard.stop().await;
            self.is_lent.send_replace(true);
            tty::give_back();
            let outcome = self.signalled.run_until_cancelled(shell::visit(name, &logins)).await;
            self.take_terminal_again()?;
            self.keyboard = Keyboard::listen();
            // The signal that ended the shell may not have been heard of here yet.
            sleep(SIGNAL_LAG).await;
            self.is_lent.send_replace(false);
            outcome.unwrap_or(Ok(()))
        };
        match visit.await {
            Ok(()) => Ok(()),
            Err(error) => self.give(UiInput::Failed(format!("No shell: {error:#}."))),
        }
    }

    /// Hands the terminal to the credential plugin. The session goes on meanwhile.
    async fn log_in(&mut self) -> anyhow::Result<Option<UiInput>> {
        self.keyboard.stop().await;
        self.give(UiInput::LoginExpired)?;
        tty::give_back();
        tty::write(&format!(
            "upkeel: the login to {} has expired. Logging in again.\n",
            self.app.facts().view.identity.context
        ))?;
        let lent = tty::NoSuspending::begin();
        let outcome = self.signalled.run_until_cancelled(self.session.cluster.log_in_again()).await;
        drop(lent);
        self.take_terminal_again()?;
        self.keyboard = Keyboard::listen();
        let failure = outcome.and_then(Result::err);
        Ok(failure.map(|error| UiInput::Failed(format!("Could not log in: {error:#}\nDismiss this to try again."))))
    }
}

fn translate(typed: Typed, at: Instant, inputs: &mut Vec<UiInput>) {
    match typed {
        Typed::Key(event) => inputs.extend(Key::pressed(event).map(|key| UiInput::Key(key, at))),
        Typed::Paste(text) => inputs.push(UiInput::Paste(text, at)),
        Typed::Receipt => inputs.push(UiInput::Receipt),
    }
}

fn watch_signals(
    commands: mpsc::UnboundedSender<Command>,
    signalled: CancellationToken,
    is_lent: watch::Receiver<bool>,
) -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut quit = signal(SignalKind::quit())?;
    Ok(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = quit.recv() => {}
                _ = terminate.recv() => break,
                _ = hang_up.recv() => break,
            }
            if !*is_lent.borrow() {
                break;
            }
        }
        let _ = commands.send(Command::Quit);
        signalled.cancel();
        std::thread::spawn(|| {
            std::thread::sleep(EXIT_DEADLINE);
            let _ = crossterm::terminal::disable_raw_mode();
            std::process::exit(1);
        });
    })
}
