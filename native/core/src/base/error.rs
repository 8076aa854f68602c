//! One error type, whose kind crosses the boundary with it.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt::Display;

use lance_namespace::error::{ErrorCode, NamespaceError};
use parking_lot::Mutex;

use crate::proto::Failure;
pub use crate::proto::failure::Kind;

pub type Result<T> = std::result::Result<T, Error>;

/// How an error says that a change's fate is unknown.
pub const MAY_HAVE_BEEN_APPLIED: &str =
    "may or may not have been applied; look before running the statement again";

/// The secrets that were last used, newest first.
static SECRETS: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());
const MAX_SECRETS: usize = 256;
/// A shorter one may well be an ordinary word of a message.
const MIN_SECRET_BYTES: usize = 8;

/// Keeps `secret` out of the errors to come.
pub fn hide(secret: &str) {
    if secret.len() >= MIN_SECRET_BYTES {
        let mut secrets = SECRETS.lock();
        secrets.retain(|known| known != secret);
        secrets.push_front(secret.to_string());
        secrets.truncate(MAX_SECRETS);
    }
}

fn without_secrets(mut message: String) -> String {
    for secret in SECRETS.lock().iter() {
        // As it stands, and as a message quotes it.
        for form in [secret.as_str(), format!("{secret:?}").trim_matches('"')] {
            if !form.is_empty() && message.contains(form) {
                message = message.replace(form, "(hidden)");
            }
        }
    }
    message
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

impl Error {
    pub fn new(kind: Kind, message: impl Display) -> Self {
        Self { kind, message: without_secrets(message.to_string()) }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(Kind::Invalid, message)
    }

    pub fn unsupported(message: impl Display) -> Self {
        Self::new(Kind::Unsupported, message)
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(Kind::Conflict, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(Kind::Internal, message)
    }

    pub fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let cause = panic.downcast_ref::<String>().map(String::as_str);
        let cause = cause.or_else(|| panic.downcast_ref::<&str>().copied());
        Self::internal(format!("native code panicked: {}", cause.unwrap_or("no message")))
    }

    /// Says what was being done.
    pub fn context(self, doing: impl Display) -> Self {
        Self::new(self.kind, format!("{doing}: {}", self.message))
    }
}

/// Protobuf has no required fields, so each use of one is checked.
pub fn required<T>(field: Option<T>) -> Result<T> {
    field.ok_or_else(|| Error::internal("a message lacks a required field"))
}

impl Kind {
    pub fn of(error: &lance::Error) -> Self {
        use lance::Error::*;
        match error {
            _ if error.is_commit_status_unknown() => Kind::CommitUnknown,
            Shared { source } => Self::of(source),
            DatasetNotFound { .. } => Kind::NoTable,
            DatasetAlreadyExists { .. } => Kind::TableExists,
            NotSupported { .. } => Kind::Unsupported,
            CommitConflict { .. }
            | RetryableCommitConflict { .. }
            | IncompatibleTransaction { .. }
            | TooMuchWriteContention { .. } => Kind::Conflict,
            InvalidInput { .. }
            | SchemaMismatch { .. }
            | Schema { .. }
            | FieldNotFound { .. }
            | IndexNotFound { .. }
            | InvalidRef { .. }
            | RefConflict { .. }
            | RefNotFound { .. }
            | VersionNotFound { .. } => Kind::Invalid,
            IO { .. } | NotFound { .. } | CorruptFile { .. } => Kind::Storage,
            Namespace { source, .. } => {
                match source.downcast_ref::<NamespaceError>().map(NamespaceError::code) {
                    Some(ErrorCode::TableNotFound) => Kind::NoTable,
                    Some(ErrorCode::TableAlreadyExists) => Kind::TableExists,
                    Some(ErrorCode::NamespaceNotFound) => Kind::NoNamespace,
                    Some(ErrorCode::NamespaceAlreadyExists) => Kind::NamespaceExists,
                    Some(ErrorCode::NamespaceNotEmpty) => Kind::NamespaceNotEmpty,
                    Some(ErrorCode::Unsupported) => Kind::Unsupported,
                    Some(ErrorCode::InvalidInput) => Kind::Invalid,
                    Some(ErrorCode::ConcurrentModification) => Kind::Conflict,
                    _ => Kind::Storage,
                }
            }
            _ => Kind::Internal,
        }
    }
}

/// Lance ends its messages with source positions on the machine that built it.
fn without_source_positions(message: &str) -> String {
    let is_position = |piece: &str| {
        let piece = piece.trim_start_matches("location: ");
        !piece.contains(' ') && piece.contains(".rs:")
    };
    message.split(", ").filter(|piece| !is_position(piece)).collect::<Vec<_>>().join(", ")
}

/// Lance takes a commit for failed if it does not find the manifest, but a store can still be working
/// on a request that it did not refuse. Only the message tells such a request from others.
fn is_unanswered_commit(message: &str) -> bool {
    message.contains("Error performing PUT")
        && message.contains(".manifest")
        && !message.contains("status code: 4")
}

impl From<lance::Error> for Error {
    fn from(error: lance::Error) -> Self {
        let (kind, message) = (Kind::of(&error), without_source_positions(&error.to_string()));
        if message.contains(MAY_HAVE_BEEN_APPLIED) {
            return Self::new(Kind::CommitUnknown, message);
        }
        if kind == Kind::Storage && is_unanswered_commit(&message) {
            let advice = "the commit may or may not have been applied; look at the table before running the statement again";
            return Self::new(Kind::CommitUnknown, format!("{advice}: {message}"));
        }
        Self::new(kind, message)
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        lance::Error::from(error).into()
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::invalid(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        error.try_into_panic().map_or_else(|error| Self::new(Kind::Cancelled, error), Self::from_panic)
    }
}

macro_rules! internal_errors {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::internal(error)
            }
        }
    )*};
}
internal_errors!(bytes::TryGetError, prost::DecodeError, serde_json::Error, std::io::Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: error.kind.into(), message: error.message }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind(), failure.message)
    }
}
