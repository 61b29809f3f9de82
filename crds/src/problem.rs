//! What validation finds.

/// A fault in a job file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Problem {
    /// The path of the field, such as `spec.input.paths[0]`.
    pub field: String,
    /// The cause and the fix.
    pub message: String,
}

impl Problem {
    /// Each rule has the name of a field under `field`, whether it is broken, and what to say then.
    pub(crate) fn of_rules<'a>(
        field: &str,
        rules: impl IntoIterator<Item = (&'a str, bool, &'a str)>,
    ) -> impl Iterator<Item = Self> {
        let broken = rules.into_iter().filter(|(_, is_broken, _)| *is_broken);
        broken.map(move |(name, _, message)| Self::new(format!("{field}.{name}"), message))
    }

    /// A fault in `field`.
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}
