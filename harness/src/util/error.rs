//! Errors that carry a hint: a mistake of the user's, or any other fault.

use std::fmt;
use std::sync::Arc;

/// A mistake in a file or flag. It ends the command with exit status 2.
#[derive(Clone, Debug)]
pub struct BadInput {
    pub message: String,
    pub hint: Option<String>,
}

impl BadInput {
    pub fn new(message: impl Into<String>) -> Self {
        BadInput { message: message.into(), hint: None }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.hint {
            Some(hint) => write!(f, "\nhint: {hint}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for BadInput {}

/// A fault that is not the user's input, with what to do about it. Context may be added to it as to any error.
#[derive(Clone, Debug)]
pub struct Hinted {
    pub message: String,
    /// The most specific comes first.
    pub hints: Vec<String>,
    /// The error whose words `message` holds.
    cause: Option<Arc<anyhow::Error>>,
}

impl Hinted {
    pub fn new(message: impl Into<String>) -> Hinted {
        Hinted { message: message.into(), hints: Vec::new(), cause: None }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Hinted {
        self.hints.push(hint.into());
        self
    }

    /// The words of an error and all its context, apart from its hints.
    pub fn of(error: &anyhow::Error) -> Hinted {
        let (mut messages, mut hints) = (Vec::new(), Vec::new());
        for link in error.chain() {
            if let Some(hinted) = link.downcast_ref::<Hinted>() {
                messages.push(hinted.message.clone());
                hints.extend_from_slice(&hinted.hints);
            } else if let Some(bad) = link.downcast_ref::<BadInput>() {
                messages.push(bad.message.clone());
                hints.extend(bad.hint.clone());
            } else {
                messages.push(link.to_string());
            }
        }
        let cause = error.downcast_ref::<Hinted>().and_then(|hinted| hinted.cause.clone());
        Hinted { hints, cause, ..Hinted::new(messages.join(": ")) }
    }

    /// The same, and [`find`] still finds the error's type.
    pub fn wrap(error: anyhow::Error) -> Hinted {
        let words = Hinted::of(&error);
        Hinted { cause: Some(Arc::new(error)), ..words }
    }

    /// Two faults as one, each shown with its own hints.
    pub fn followed_by(mut self, next: Hinted) -> Hinted {
        *self.hints.last_mut().unwrap_or(&mut self.message) += &format!("\n{}", next.message);
        self.hints.extend(next.hints);
        self
    }
}

impl fmt::Display for Hinted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hints.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Hinted {}

/// Like `downcast_ref`, but also looks under a hint that was added later.
pub fn find<E: std::error::Error + Send + Sync + 'static>(error: &anyhow::Error) -> Option<&E> {
    error.downcast_ref().or_else(|| find(error.downcast_ref::<Hinted>()?.cause.as_deref()?))
}

/// Turns a panic into an error, for work whose failure must not stop the rest of a run.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> anyhow::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|panic| {
        let words =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Hinted::new(format!("gfxmatrix itself failed: {}", words.unwrap_or("a panic")))
            .hint("this is a bug in gfxmatrix, and says nothing of the software under test; please report it")
            .into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_are_shown_last_and_can_be_had_apart() {
        let inner = anyhow::Error::new(Hinted::new("no network").hint("connect")).context("cannot fetch");
        let outer = anyhow::Error::new(Hinted::wrap(inner).hint("or use your own")).context("cannot run");
        assert_eq!(
            format!("{outer:#}"),
            "cannot run: cannot fetch: no network\nhint: connect\nhint: or use your own"
        );
        let parts = Hinted::of(&outer);
        assert_eq!(parts.message, "cannot run: cannot fetch: no network");
        assert_eq!(parts.hints, ["connect", "or use your own"]);
    }

    #[test]
    fn a_hint_does_not_hide_an_errors_type() {
        let error = anyhow::Error::new(Hinted::wrap(fmt::Error.into()).hint("try again")).context("outer");
        assert!(find::<fmt::Error>(&error).is_some() && find::<BadInput>(&error).is_none());
    }
}
