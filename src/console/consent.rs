//! Whether a deliberate key answers the run's question: it must have been in sight, with every loss that it lists.

use super::facts::Facts;
use super::key_guard::{KeyPress, SeenQuestion};
use super::screen::Intent;
use crate::run::Answer;

/// Why a key is no answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoConsent {
    QuestionChanged,
    QuestionUnseen,
    LossesUnseen,
}

impl NoConsent {
    pub fn message(self) -> &'static str {
        match self {
            Self::QuestionChanged => "What is asked has changed. Press Esc and read it again.",
            Self::QuestionUnseen => "That came before the question did. Read it, then press the key again.",
            Self::LossesUnseen => "The approval prompt lists more losses. Read on, then press it again.",
        }
    }

    /// What brings the operator nearer to a key that counts.
    pub fn remedy(self) -> Option<Intent> {
        match self {
            Self::QuestionChanged => None,
            Self::QuestionUnseen => Some(Intent::AskForReceiptAgain),
            Self::LossesUnseen => Some(Intent::ShowMoreLosses),
        }
    }
}

pub fn saw_question(question: u64, press: KeyPress) -> Result<SeenQuestion, NoConsent> {
    press.saw.filter(|seen| seen.question == question).ok_or(NoConsent::QuestionUnseen)
}

pub fn saw_all_losses(facts: &Facts, question: u64, press: KeyPress) -> Result<(), NoConsent> {
    if facts.question().is_none_or(|open| open.id != question) {
        Err(NoConsent::QuestionChanged)
    } else if saw_question(question, press)?.all_losses_seen {
        Ok(())
    } else {
        Err(NoConsent::LossesUnseen)
    }
}

/// For an answer that lets something happen to a node.
pub fn give(facts: &Facts, question: u64, answer: Answer, press: KeyPress) -> Result<Intent, NoConsent> {
    saw_all_losses(facts, question, press).map(|()| Intent::Consent(question, answer))
}
