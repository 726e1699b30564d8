//! Reading what a run prints, and answering it.

use crate::support::{Cluster, Finished, Operator, PATIENCE, Running, poll};

/// The last hold that was printed.
pub struct Hold {
    pub title: String,
    /// With all that follows it.
    pub text: String,
}

impl Hold {
    #[track_caller]
    pub fn of(output: &str) -> Self {
        let (_, text) = output.rsplit_once("HELD: ").unwrap_or_else(|| panic!("the run did not hold:\n{output}"));
        Self { title: text.lines().next().unwrap_or_default().to_owned(), text: text.to_owned() }
    }

    #[track_caller]
    pub fn blames(self, names: &[&str]) -> Self {
        assert!(names.iter().all(|name| self.title.contains(name)), "{names:?} is not the cause:\n{}", self.text);
        self
    }
}

/// Waits for a run's end, and fails at once if `harm` gives a reason first.
#[track_caller]
pub fn finish_unless(mut running: Running, mut harm: impl FnMut() -> Option<String>) -> Finished {
    let outcome = poll(PATIENCE * 3, || {
        let (has_ended, harm) = (running.has_ended(), harm());
        (has_ended || harm.is_some()).then_some(harm)
    });
    if let Some(harm) = outcome.flatten() {
        panic!("{harm}. The output:\n{}", running.output());
    }
    running.finish_within(std::time::Duration::ZERO)
}

/// The run ends with status 1, and only these steps have run.
#[track_caller]
pub fn stops_after(cluster: &Cluster, running: Running, steps: &[&str]) -> Finished {
    let too_many = || Some(cluster.kubelets.stepped()).filter(|all| all.len() > steps.len());
    let ended = finish_unless(running, || too_many().map(|all| format!("the run went on: steps ran on {all:?}")));
    assert_eq!(cluster.kubelets.stepped(), steps, "{}", ended.output());
    ended.exits(1)
}

#[track_caller]
pub fn holds_after(cluster: &Cluster, running: Running, steps: &[&str]) -> Hold {
    Hold::of(&stops_after(cluster, running, steps).output())
}

/// For several situations in one cluster: each that goes wrong is reported, and not only the first.
#[derive(Default)]
pub struct Expectations(Vec<String>);

impl Expectations {
    pub fn that(&mut self, holds: bool, otherwise: impl Into<String>) {
        self.0.extend((!holds).then(|| otherwise.into()));
    }

    #[track_caller]
    pub fn are_met(self, output: &str) {
        assert!(self.0.is_empty(), "{}\nThe output:\n{output}", self.0.join("\n"));
    }
}

/// A run in line mode, with someone at its questions.
pub struct Dialogue {
    pub running: Running,
    /// How much had been printed at the last answer.
    answered: usize,
}

/// All that was printed since the last answer. Its last line is the menu.
pub struct Question(pub String);

impl Question {
    pub fn offers(&self, word: &str) -> bool {
        self.0.lines().last().unwrap_or_default().replace(['[', ']'], "").contains(word)
    }

    pub fn is_hold(&self) -> bool {
        self.offers("check")
    }
}

impl Dialogue {
    pub fn new(running: Running) -> Self {
        Self { running, answered: 0 }
    }

    pub fn arm(operator: &Operator, arguments: &[&str]) -> Self {
        let mut running = operator.spawn(arguments);
        running.send(&format!("{}\n", Cluster::CONTEXT));
        Self::new(running)
    }

    /// The next question, or `None` if the run ends first.
    #[track_caller]
    pub fn question(&mut self) -> Option<Question> {
        let next = poll(PATIENCE * 2, || {
            let news = self.running.stdout().split_off(self.answered);
            let is_asked = news.ends_with("[q]uit? ");
            (is_asked || self.running.has_ended()).then(|| is_asked.then_some(Question(news)))
        });
        next.unwrap_or_else(|| panic!("no question came. The output:\n{}", self.running.output()))
    }

    /// Waits until the answer is taken, since a question is printed again after each piece of news.
    #[track_caller]
    pub fn answer(&mut self, line: &str) {
        let before = self.running.stdout().len();
        self.running.send(&format!("{line}\n"));
        let taken = |running: &Running| {
            let news = running.stdout().split_off(before);
            [" approved", " chose to ", " waived ", " resumed ", "asked again"].iter().find_map(|word| news.find(word))
        };
        self.running.wait_until(&format!("the answer `{line}` to be taken"), |running| taken(running).is_some());
        self.answered = before + taken(&self.running).unwrap();
    }

    /// The next question, which must be a node's approval prompt.
    #[track_caller]
    pub fn approval(&mut self) -> Question {
        let approval = self.question().filter(|question| !question.is_hold());
        approval.unwrap_or_else(|| panic!("no approval prompt came. The output:\n{}", self.running.output()))
    }

    #[track_caller]
    pub fn approve(&mut self) {
        self.approval();
        self.answer("y");
    }

    /// Approves each approval prompt until the run holds.
    #[track_caller]
    pub fn hold(&mut self) -> Question {
        loop {
            match self.question() {
                Some(question) if question.is_hold() => return question,
                Some(_) => self.answer("y"),
                None => panic!("the run ended with no hold. The output:\n{}", self.running.output()),
            }
        }
    }
}
