//! What a client is told when its request fails.

use axum::extract::rejection::QueryRejection;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use slatemill_store::Error;

/// An answer that is not a success. Its body is `{"error": ...}`.
#[derive(Clone, Debug)]
pub struct HttpError {
    pub status: StatusCode,
    message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// For a name that is not among `known`.
    pub fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let known = Vec::from_iter(known).join(", ");
        Self::new(StatusCode::NOT_FOUND, format!("the job has no {what} {name:?}; it has [{known}]"))
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let mut response = json_response(self.status, serde_json::json!({"error": self.message}).to_string());
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

pub fn json_response(status: StatusCode, body: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body + "\n").into_response()
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid { .. } => Self::new(StatusCode::BAD_REQUEST, error),
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

impl From<QueryRejection> for HttpError {
    fn from(error: QueryRejection) -> Self {
        Self::new(error.status(), error.body_text())
    }
}

pub fn busy() -> HttpError {
    HttpError::new(
        StatusCode::TOO_MANY_REQUESTS,
        "the job is behind, and took none of the events; send them again later",
    )
}

pub fn in_doubt() -> HttpError {
    let message = "the events may or may not count; a retry is safe only with the same Idempotency-Key";
    HttpError::new(StatusCode::GATEWAY_TIMEOUT, message)
}
