//! What the doctor has to say.

use crate::Error;

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// It was checked, and is as it should be.
    Ok,
    /// It is worth knowing, or could not be checked.
    Note,
    /// It costs speed, availability, or a safeguard.
    Warning,
    /// Locks would not work here, or could get two holders.
    Failure,
}

impl Severity {
    /// In lower case.
    pub fn name(self) -> &'static str {
        match self {
            Severity::Ok => "ok",
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Failure => "failure",
        }
    }
}

/// One result of one check. Its texts are single lines, with users' text escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Which check, such as `direct-io`. One may have several findings.
    pub check: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub text: String,
    /// What to change.
    pub help: Option<String>,
}

/// Makes the findings of one check.
#[derive(Clone, Copy)]
pub(super) struct Check(pub &'static str);

impl Check {
    pub fn ok(self, text: impl Into<String>) -> Finding {
        Finding { check: self.0, severity: Severity::Ok, text: text.into(), help: None }
    }

    pub fn note(self, text: impl Into<String>, help: impl Into<String>) -> Finding {
        Finding { severity: Severity::Note, help: Some(help.into()), ..self.ok(text) }
    }

    pub fn warning(self, text: impl Into<String>, help: impl Into<String>) -> Finding {
        Finding { severity: Severity::Warning, ..self.note(text, help) }
    }

    pub fn failure(self, text: impl Into<String>, help: impl Into<String>) -> Finding {
        Finding { severity: Severity::Failure, ..self.note(text, help) }
    }

    pub fn error(self, error: &Error) -> Finding {
        let message = error.to_string();
        let (text, help) = message.split_once("\nhelp: ").unwrap_or((&message, "try again"));
        self.failure(text, help)
    }
}
