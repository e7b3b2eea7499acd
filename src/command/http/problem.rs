//! Errors, as `application/problem+json`.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::{Error, ErrorKind};

pub(super) struct Problem(StatusCode, String);

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self(status, detail.to_string())
    }

    /// With no key, a retry after an unknown outcome could apply the command twice, so none is invited.
    pub fn of_command(error: Error, has_key: bool) -> Self {
        match Self::from(error) {
            Self(StatusCode::SERVICE_UNAVAILABLE, _) if !has_key => Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the command may have been applied; with no Idempotency-Key, sending it again could apply it twice",
            ),
            problem => problem,
        }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let hidden = |status, detail| {
            // It may name tables and quote other people's events.
            tracing::error!(%error, "a request failed");
            Self::new(status, detail)
        };
        match error.kind() {
            ErrorKind::Input => Self::bad_request(error),
            ErrorKind::Contended => Self::new(StatusCode::CONFLICT, error),
            ErrorKind::WrongVersion => Self::new(StatusCode::PRECONDITION_FAILED, error),
            ErrorKind::TooLarge => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            ErrorKind::Refused | ErrorKind::Overflow => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
            _ if error.is_transient() => hidden(
                StatusCode::SERVICE_UNAVAILABLE,
                "send the request again, with the same Idempotency-Key if it is a command",
            ),
            _ => hidden(StatusCode::INTERNAL_SERVER_ERROR, "the server's log has the cause"),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let body = serde_json::json!({ "type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail });
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], body.to_string()).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
