//! Serves the page on loopback, to whoever has its address.
//!
//! Other users of the machine can reach loopback, so every path starts with a secret token. Any web site can
//! have a browser send requests there under its own name, so the Host header must be ours.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use super::site::Site;
use super::{api, assets};
use crate::cli::session::Session;
use crate::{Error, ErrorKind, Item, Result};

/// Even if an item's text did become markup, it could run nothing and reach nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(crate) struct Server {
    listener: TcpListener,
    gate: Arc<Gate>,
}

struct Gate {
    site: Arc<Site>,
    port: u16,
    token: String,
}

impl Server {
    /// Port 0 is any that is free.
    pub async fn bind(site: Arc<Site>, port: u16) -> Result<Self> {
        let refuse = |error| {
            Error::misuse(format_args!("cannot listen on port {port}: {error}; pick another with --port"))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(refuse)?;
        let (port, mut bytes) = (listener.local_addr().map_err(refuse)?.port(), [0; 16]);
        getrandom::fill(&mut bytes).map_err(|error| Error::misuse(format_args!("no randomness: {error}")))?;
        let token = format!("{:032x}", u128::from_le_bytes(bytes));
        Ok(Self { listener, gate: Gate { site, port, token }.into() })
    }

    pub fn announce(&self, session: &Session) -> Result<()> {
        let url = format!("http://127.0.0.1:{}/{}/", self.gate.port, self.gate.token);
        session.say(Item::new().with("url", &url), format_args!("The page is at {url} (Ctrl-C stops it)"));
        session.out.finish()
    }

    pub async fn serve(self) -> Result<()> {
        let router = axum::Router::new().fallback(answer).with_state(self.gate);
        axum::serve(self.listener, router).await.map_err(Error::unavailable)
    }
}

async fn answer(State(gate): State<Arc<Gate>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let host = request.headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // A tunnel may put another port in front of ours, and no web site can have one of these names.
    let is_ours = ["127.0.0.1", "localhost"].contains(&host.rsplit_once(':').map_or(host, |(name, _)| name));
    let path = request.uri.path().strip_prefix('/').unwrap_or_default();
    let (token, rest) = path.split_once('/').map_or((path, None), |(token, rest)| (token, Some(rest)));
    // Hashes take as long to compare however much of the token is right.
    let has_token = Sha256::digest(token) == Sha256::digest(&gate.token);
    let mut response = match rest {
        _ if !is_ours => {
            (StatusCode::FORBIDDEN, "This page is served only as 127.0.0.1 or localhost.\n").into_response()
        }
        _ if !has_token => {
            (StatusCode::FORBIDDEN, "Open the whole address that rowfold has printed.\n").into_response()
        }
        _ if request.method != Method::GET => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        None => Redirect::temporary(&format!("/{}/", gate.token)).into_response(),
        Some(rest) => match (rest.strip_prefix("api/"), assets::find(rest)) {
            (Some(question), _) => json(Box::pin(api::answer(&gate.site, question, &request.uri)).await),
            (None, Some((kind, text))) => ([(header::CONTENT_TYPE, kind)], text).into_response(),
            (None, None) => StatusCode::NOT_FOUND.into_response(),
        },
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn json(answer: Result<String>) -> Response {
    let (status, body) = answer.map(|body| (StatusCode::OK, body)).unwrap_or_else(|error| {
        let is_the_requests = matches!(error.kind(), ErrorKind::Misuse | ErrorKind::Input);
        let status =
            if is_the_requests { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR };
        (status, Item::new().with("error", error.to_string()).to_string())
    });
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}
