//! The words that answer an approval prompt or a hold.

use crate::run::{Answer, Choice, ChoiceSpec, RequiredInput};

/// It answers nothing, and leads to the fixes.
pub const FIX: &str = "fix";

/// What follows the word.
fn argument(needs: RequiredInput) -> Option<&'static str> {
    match needs {
        RequiredInput::Nothing | RequiredInput::Consent | RequiredInput::SpellingOut(_) => None,
        RequiredInput::Count => Some("COUNT"),
        RequiredInput::Reason => Some("REASON"),
        RequiredInput::Selector => Some("SELECTOR"),
        RequiredInput::NodeName(_) => Some("NODE"),
    }
}

fn initial(spec: &ChoiceSpec) -> Option<&'static str> {
    spec.word.get(..1).filter(|_| spec.has_initial)
}

fn with_argument(word: &str, spec: &ChoiceSpec) -> String {
    argument(spec.needs).map_or_else(|| word.to_owned(), |argument| format!("{word} {argument}"))
}

#[derive(Debug, PartialEq)]
pub enum TypedAnswer {
    Answer(Answer),
    /// Leave the run as it is, to be resumed.
    Quit,
}

/// As in `[y]es, [a]head COUNT, [d]efer, [q]uit`.
pub fn menu(choices: &[Choice], has_fixes: bool) -> String {
    let entry = |spec: ChoiceSpec| match initial(&spec) {
        Some(initial) => with_argument(&spec.word.replacen(initial, &format!("[{initial}]"), 1), &spec),
        None => with_argument(spec.word, &spec),
    };
    let others = has_fixes.then(|| FIX.into()).into_iter().chain(["[q]uit".into()]);
    choices.iter().map(|choice| entry(choice.spec())).chain(others).collect::<Vec<_>>().join(", ")
}

/// An error says what is wrong with the line.
pub fn parse(line: &str, choices: &[Choice]) -> Result<TypedAnswer, String> {
    let (word, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
    let word = word.to_lowercase();
    if word == "q" || word == "quit" {
        return Ok(TypedAnswer::Quit);
    }
    let word = if word == "n" || word == "no" { "stop" } else { &word };
    let is_meant = |choice: &&Choice| word == choice.spec().word || Some(word) == initial(&choice.spec());
    let choice = *choices.iter().find(is_meant).ok_or("That is not one of the answers.")?;
    let spec = choice.spec();
    let usage = format!("Write it as `{}`.", with_argument(spec.word, &spec));
    if rest.trim().is_empty() != argument(spec.needs).is_none() {
        return Err(usage);
    }
    choice
        .answer(rest)
        .map(TypedAnswer::Answer)
        .map_err(|why| if spec.needs == RequiredInput::Count { usage } else { why })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const APPROVAL: [Choice; 4] = [Choice::Approve, Choice::ApproveNext, Choice::Defer, Choice::Stop];

    #[test]
    fn only_what_is_offered_is_taken() {
        assert_eq!(menu(&APPROVAL, false), "[y]es, [a]head COUNT, [d]efer, [s]top, [q]uit");
        assert_eq!(parse(" Y ", &APPROVAL), Ok(TypedAnswer::Answer(Answer::Approve)));
        assert_eq!(parse("a 5", &APPROVAL), Ok(TypedAnswer::Answer(Answer::ApproveNext(5))));
        assert_eq!(parse("no", &APPROVAL), Ok(TypedAnswer::Answer(Answer::Stop)));
        for line in ["", "yyyy", "y y", "a", "a 0", "retry"] {
            assert!(parse(line, &APPROVAL).is_err(), "{line}");
        }
        let hold = [Choice::Waive, Choice::Park];
        assert_eq!(
            parse("waive known bug", &hold),
            Ok(TypedAnswer::Answer(Answer::Waive { reason: "known bug".into() }))
        );
        assert!(["y", "waive", "w -h", ""].iter().all(|line| parse(line, &hold).is_err()));
    }

    proptest! {
        #[test]
        fn nothing_but_a_yes_approves(line in "[yYesn a1\t]{0,6}") {
            let approves = parse(&line, &APPROVAL) == Ok(TypedAnswer::Answer(Answer::Approve));
            prop_assert_eq!(approves, ["y", "yes"].contains(&line.trim().to_lowercase().as_str()));
        }
    }
}
