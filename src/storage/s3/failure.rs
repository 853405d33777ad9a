//! Sorts what can go wrong with a request by what should happen next. No text here can hold a secret.

use std::error::Error;
use std::iter::successors;
use std::time::Duration;

use object_store::path::Error as KeyError;

use crate::storage::{Location, StorageError};

const CHECK_KEYS: &str = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN";
const MAX_WORD_BYTES: usize = 40;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum S3Failure {
    #[error("{0}")]
    Unavailable(String),
    #[error("no such object")]
    NotFound,
    #[error("the object changed")]
    Changed,
    /// The keys may be good for other prefixes. The text is the status and the code.
    #[error(
        "S3 denied access ({0}); graphfeed needs s3:ListBucket and s3:GetObject there; if the keys should have them, \
         {CHECK_KEYS}"
    )]
    Denied(String),
    #[error("the key {0:?} has `//`, a `.` or `..` part, or a control character, so it names no file; rename it")]
    OddKey(String),
    #[error("{0}")]
    Refused(String),
}

impl S3Failure {
    pub fn silent_for(limit: Duration) -> Self {
        Self::Unavailable(format!("no answer in {}", humantime::format_duration(limit)))
    }

    /// Only the code is taken from the body, whose other parts may repeat the token and the signature. The answer to
    /// a HEAD request has no body.
    pub fn from_answer(status: u16, body: &[u8], region: Option<&str>) -> Self {
        let body = String::from_utf8_lossy(body);
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
        let code = code.map(|(code, _)| code).filter(|code| is_word(code)).unwrap_or_default();
        let said = format!("HTTP {status} {code}").trim_end().to_owned();
        let refused = |advice: &str| Self::Refused(format!("S3 refused ({said}); {advice}"));
        match (status, code) {
            (_, "NoSuchBucket") => refused("there is no such bucket; check its name and AWS_ENDPOINT_URL"),
            (404, _) => Self::NotFound,
            (412 | 416, _) => Self::Changed,
            (408 | 429 | 500 | 502.., _) | (_, "SlowDown" | "RequestTimeout") => Self::Unavailable(said),
            (301 | 307, _) | (_, "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException") => {
                let region = region.filter(|region| is_word(region)).unwrap_or("the bucket's region");
                refused(&format!("set AWS_REGION to {region}"))
            }
            (_, "RequestTimeTooSkewed") => refused("this host's clock is wrong; set it"),
            (_, "ExpiredToken") => refused("AWS_SESSION_TOKEN has expired; start again with new keys"),
            (_, "InvalidObjectState") => refused("the object is archived; restore it"),
            (403, "AccessDenied" | "") => Self::Denied(said),
            (400 | 401 | 403, _) => refused(CHECK_KEYS),
            _ => refused("check that AWS_ENDPOINT_URL is the address of an S3 service"),
        }
    }

    /// The same failure, met while asking for temporary keys.
    pub fn of_credentials(self) -> Self {
        let explain = |cause: &str| {
            format!(
                "found no keys ({cause}); set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, since graphfeed reads no \
                 profile, or for a public bucket AWS_SKIP_SIGNATURE=true"
            )
        };
        match self {
            Self::Unavailable(cause) => Self::Unavailable(explain(&cause)),
            Self::Denied(said) => Self::Refused(explain(&said)),
            Self::Refused(cause) => Self::Refused(explain(cause.split(';').next().unwrap_or_default())),
            _ => Self::Refused(explain("this host has no role")),
        }
    }

    pub fn at(self, at: &Location) -> StorageError {
        let at = at.clone();
        match self {
            Self::Unavailable(reason) => StorageError::Unavailable { at, reason },
            Self::NotFound => StorageError::NotFound { at },
            Self::Changed => StorageError::Changed { at },
            refusal => StorageError::Refused { at, reason: refusal.to_string() },
        }
    }
}

impl From<object_store::Error> for S3Failure {
    fn from(error: object_store::Error) -> Self {
        if let object_store::Error::InvalidPath {
            source: KeyError::EmptySegment { path } | KeyError::BadSegment { path, .. },
        } = error
        {
            return Self::OddKey(path);
        }
        let known = causes(&error).find_map(|cause| cause.downcast_ref::<Self>()).cloned();
        known.unwrap_or_else(|| Self::Refused(format!("the request failed: {}", root_cause(&error))))
    }
}

/// The outer errors would add the URL, whose query may hold a token.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

fn is_word(text: &str) -> bool {
    (1..=MAX_WORD_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
