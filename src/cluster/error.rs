//! Why a request failed, in words that are fit to show.

use std::error::Error;
use std::io;
use std::time::Duration;

use http::StatusCode;
use rustls::{AlertDescription, CertificateError};
use serde_json::Value;
use tower::BoxError;

use crate::model::Text;
use crate::model::time::brief;

/// After any but `Status`, a write may or may not have happened.
#[derive(Clone, Debug, PartialEq, serde::Serialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum ApiError {
    /// The connection failed, or what came over it was no answer.
    #[error("{0}")]
    NoAnswer(Text),
    /// Our deadline passed.
    #[error("{0}")]
    TimedOut(Text),
    /// One side refused the other's certificate.
    #[error("{0}")]
    Certificate(Text),
    #[error("{message} (HTTP {code})")]
    Status { code: u16, message: Text },
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::NoAnswer(_) | Self::TimedOut(_) | Self::Certificate(_) => None,
            Self::Status { code, .. } => Some(*code),
        }
    }
}

/// Marks a failure to get through a proxy, since hyper-util keeps the types of those errors private.
#[derive(Debug, thiserror::Error)]
#[error("proxy")]
pub struct ProxyError(#[source] BoxError);

impl ProxyError {
    pub fn boxed(error: impl Into<BoxError>) -> BoxError {
        Box::new(Self(error.into()))
    }
}

/// Only the message of a `Status` is quoted. Any other body is a proxy's page, which may echo the request's headers.
pub fn refusal(status: StatusCode, body: &str) -> ApiError {
    let body: Value = serde_json::from_str(body).unwrap_or_default();
    let message = body["message"].as_str().or(status.canonical_reason()).unwrap_or("refused");
    ApiError::Status { code: status.as_u16(), message: Text::redacted(message) }
}

pub async fn within<T>(deadline: Duration, work: impl Future<Output = T>) -> Result<T, ApiError> {
    tokio::time::timeout(deadline, work).await.map_err(|_| timed_out(deadline))
}

pub fn timed_out(deadline: Duration) -> ApiError {
    ApiError::TimedOut(format!("no answer in {}", brief(deadline)).into())
}

pub fn not_kubernetes() -> ApiError {
    ApiError::NoAnswer("the answer is not that of a Kubernetes API server".into())
}

pub fn too_large(limit: usize) -> ApiError {
    ApiError::NoAnswer(format!("the server sent an object of more than {} MiB", limit >> 20).into())
}

pub fn no_answer(error: &(dyn Error + 'static)) -> ApiError {
    connection_failure(error, "the kubeconfig's authority")
}

/// The innermost cause says what happened; the outer ones only name layers of the client. `authority` names what
/// should have signed the server's certificate.
pub fn connection_failure(error: &(dyn Error + 'static), authority: &str) -> ApiError {
    if let Some(kube::Error::Auth(_)) = error.downcast_ref() {
        // Its text may quote what the provider answered.
        return ApiError::Status { code: 401, message: "the auth provider could not renew the token".into() };
    }
    let tls = causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>());
    let io = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()).last().map(io::Error::kind);
    let what = match (tls, io) {
        (Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)), _) => {
            format!("its certificate is not signed by {authority}")
        }
        (_, Some(io::ErrorKind::UnexpectedEof)) => "the connection was cut".into(),
        (_, Some(io::ErrorKind::ConnectionRefused)) => "connection refused".into(),
        _ => without_errno(&causes(error).last().unwrap_or(error).to_string()).into(),
    };
    let at_proxy = causes(error).any(|cause| cause.is::<ProxyError>());
    let message = Text::redacted(if at_proxy { format!("proxy: {what}") } else { what });
    if tls.is_some_and(is_about_certificates) { ApiError::Certificate(message) } else { ApiError::NoAnswer(message) }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| {
        // The `source` of an `io::Error` skips the error that it wraps, which is where rustls puts its own.
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
            None => error.source(),
        }
    })
}

fn without_errno(message: &str) -> &str {
    message.split(" (os error").next().unwrap_or(message)
}

fn is_about_certificates(error: &rustls::Error) -> bool {
    use AlertDescription::*;
    matches!(
        error,
        rustls::Error::InvalidCertificate(_)
            | rustls::Error::NoCertificatesPresented
            | rustls::Error::AlertReceived(
                BadCertificate
                    | CertificateExpired
                    | CertificateRequired
                    | CertificateRevoked
                    | CertificateUnknown
                    | NoCertificate
                    | UnsupportedCertificate
            )
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As hyper-rustls hands one over.
    fn wrapped(error: rustls::Error) -> io::Error {
        io::Error::other(io::Error::new(io::ErrorKind::InvalidData, error))
    }

    #[test]
    fn a_failure_is_known_by_its_type_and_not_by_its_words() {
        let unknown = || wrapped(CertificateError::UnknownIssuer.into());
        let unsigned = "its certificate is not signed by the kubeconfig's authority";
        assert_eq!(no_answer(&unknown()), ApiError::Certificate(unsigned.into()));
        assert_eq!(no_answer(&*ProxyError::boxed(unknown())).to_string(), format!("proxy: {unsigned}"));
        let expired = wrapped(rustls::Error::AlertReceived(AlertDescription::CertificateExpired));
        assert!(matches!(no_answer(&expired), ApiError::Certificate(_)));
        let lookalike = "SOCKS certificate UnknownIssuer close_notify";
        assert_eq!(no_answer(&io::Error::other(lookalike)), ApiError::NoAnswer(lookalike.into()));
    }
}
