//! The words that answer an approval prompt or a hold.

use crate::run::{Answer, Choice};

/// The word, its short form, and what follows it.
fn spelling(choice: Choice) -> (&'static str, &'static str, &'static str) {
    match choice {
        Choice::Approve => ("yes", "y", ""),
        Choice::ApproveNext => ("ahead", "a", "COUNT"),
        Choice::Defer => ("defer", "d", ""),
        Choice::Stop => ("stop", "s", ""),
        Choice::CheckAgain => ("check", "c", ""),
        Choice::Retry => ("retry", "r", ""),
        Choice::RetryBlind => ("retry", "r", "NODE"),
        Choice::RollBack => ("rollback", "", "NODE"),
        // `w` is a shell command, and anything would pass for its reason.
        Choice::Waive => ("waive", "", "REASON"),
        Choice::Park => ("park", "", "NODE"),
        Choice::SkipDrain => ("nodrain", "", ""),
        Choice::Keep => ("keep", "", "SELECTOR"),
    }
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Answer(Answer),
    /// Leave the run as it is, to be resumed.
    Quit,
}

/// As in `[y]es, [a]head COUNT, [d]efer, [q]uit`.
pub fn menu(choices: &[Choice]) -> String {
    let entry = |(word, short, argument): (&str, &str, &str)| {
        let word = if short.is_empty() { word.to_owned() } else { word.replacen(short, &format!("[{short}]"), 1) };
        format!("{word} {argument}").trim_end().to_owned()
    };
    choices.iter().map(|choice| spelling(*choice)).chain([("quit", "q", "")]).map(entry).collect::<Vec<_>>().join(", ")
}

/// An error says what is wrong with the line.
pub fn parse(line: &str, choices: &[Choice]) -> Result<Reply, String> {
    let (word, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
    let (word, rest) = (word.to_lowercase(), rest.trim().to_owned());
    if word == "q" || word == "quit" {
        return Ok(Reply::Quit);
    }
    let word = if word == "n" || word == "no" { "stop" } else { &word };
    let is_meant = |choice: &&Choice| {
        let (long, short, _) = spelling(**choice);
        !word.is_empty() && (word == long || word == short)
    };
    let choice = *choices.iter().find(is_meant).ok_or("That is not one of the answers.")?;
    let (long, _, argument) = spelling(choice);
    let usage = || format!("Write it as `{}`.", format!("{long} {argument}").trim_end());
    if rest.is_empty() != argument.is_empty() {
        return Err(usage());
    }
    Ok(Reply::Answer(match choice {
        Choice::Approve => Answer::Approve,
        Choice::ApproveNext => Answer::ApproveNext(rest.parse().ok().filter(|count| *count > 0).ok_or_else(usage)?),
        Choice::Defer => Answer::Defer,
        Choice::Stop => Answer::Stop,
        Choice::CheckAgain => Answer::CheckAgain,
        Choice::Retry | Choice::RetryBlind => Answer::Retry { typed: rest },
        Choice::RollBack => Answer::RollBack { typed: rest },
        Choice::Waive => Answer::Waive { reason: rest },
        Choice::Park => Answer::Park { typed: rest },
        Choice::SkipDrain => Answer::SkipDrain,
        Choice::Keep => Answer::keep(&rest)?,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const APPROVAL: [Choice; 4] = [Choice::Approve, Choice::ApproveNext, Choice::Defer, Choice::Stop];

    #[test]
    fn only_what_is_offered_is_taken() {
        assert_eq!(menu(&APPROVAL), "[y]es, [a]head COUNT, [d]efer, [s]top, [q]uit");
        assert_eq!(parse(" Y ", &APPROVAL), Ok(Reply::Answer(Answer::Approve)));
        assert_eq!(parse("a 5", &APPROVAL), Ok(Reply::Answer(Answer::ApproveNext(5))));
        assert_eq!(parse("no", &APPROVAL), Ok(Reply::Answer(Answer::Stop)));
        for line in ["", "yyyy", "y y", "a", "a 0", "retry"] {
            assert!(parse(line, &APPROVAL).is_err(), "{line}");
        }
        let hold = [Choice::Waive, Choice::Park];
        assert_eq!(parse("waive known bug", &hold), Ok(Reply::Answer(Answer::Waive { reason: "known bug".into() })));
        assert!(["y", "waive", "w -h", ""].iter().all(|line| parse(line, &hold).is_err()));
    }

    proptest! {
        #[test]
        fn nothing_but_a_yes_approves(line in "[yYesn a1\t]{0,6}") {
            let approves = parse(&line, &APPROVAL) == Ok(Reply::Answer(Answer::Approve));
            prop_assert_eq!(approves, ["y", "yes"].contains(&line.trim().to_lowercase().as_str()));
        }
    }
}
