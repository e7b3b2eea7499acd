//! An aggregate over HTTP, as an axum router. `lambda_http::run` serves the same router on Lambda.
//!
//! | Route | Does |
//! |---|---|
//! | `POST /{id}/{command}` | Executes the variant of that name, with the JSON body as its fields |
//! | `GET /{id}` | Gives `state` and `version` |
//! | `GET /{id}/events?after=N&limit=N` | Gives a page of `events`, and the `after` for the `next` |
//!
//! Versions are ETags, which `If-Match` pins. `Idempotency-Key` is the command's id.

mod headers;
mod problem;

use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Query, Request as Incoming, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use problem::Problem;

use super::repository::Repository;
use super::{Aggregate, Executed, Loaded, Request, stream_of};
use crate::value::{from_variant, names_of, to_value};
use crate::{Engine, Event, Item, StreamId, Trace, Value};

const DEFAULT_BODY_LIMIT: usize = 256 * 1024;
const LONGEST_PAGE: u64 = 1000;

/// What an authorizer is asked about.
#[derive(Debug)]
#[non_exhaustive]
pub struct Access {
    /// The request, without its body.
    pub request: Parts,
    /// The stream that it is for.
    pub stream: StreamId,
    /// The name of its command's variant, or `None` for a read.
    pub command: Option<String>,
}

/// What an authorizer answers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// Go on, with these [tags](Trace::tags), such as who is asking.
    Granted(Item),
    /// 401: the caller is unknown.
    Unauthenticated,
    /// 403: the caller may not do this.
    Forbidden,
}

type Authorizer = Box<dyn Fn(Access) -> BoxFuture<'static, Permission> + Send + Sync>;

/// The routes of one aggregate. Nest the [router](Self::into_router) under a path of your choice.
#[must_use]
pub struct Routes<A> {
    engine: Arc<Engine>,
    aggregate: A,
    authorizer: Authorizer,
    body_limit: usize,
}

type Answer = Result<Response, Problem>;

impl<A: Aggregate> Routes<A> {
    /// The authorizer is asked about every request, before its body is read.
    pub fn new<F>(
        engine: Arc<Engine>,
        aggregate: A,
        authorizer: impl Fn(Access) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Permission> + Send + 'static,
    {
        let authorizer = Box::new(move |access| Box::pin(authorizer(access)) as BoxFuture<'_, _>);
        Self { engine, aggregate, authorizer, body_limit: DEFAULT_BODY_LIMIT }
    }

    /// The most bytes in a command's body: 256 KB by default.
    pub fn body_limit(self, bytes: usize) -> Self {
        Self { body_limit: bytes, ..self }
    }

    /// The router.
    pub fn into_router(self) -> Router {
        (Router::new()
            .route("/{id}", get(Self::state))
            .route("/{id}/{name}", get(Self::events).post(Self::command)))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "commands are POST, and reads are GET")
        })
        .fallback(async || no_route())
        .with_state(Arc::new(self))
    }

    async fn authorize(
        &self,
        request: &Parts,
        id: &str,
        command: Option<&str>,
    ) -> Result<(StreamId, Item), Problem> {
        let stream = stream_of(&self.aggregate.spec().kind, id)?;
        let access =
            Access { request: request.clone(), stream: stream.clone(), command: command.map(String::from) };
        match (self.authorizer)(access).await {
            Permission::Granted(tags) => Ok((stream, tags)),
            Permission::Unauthenticated => {
                Err(Problem::new(StatusCode::UNAUTHORIZED, "the credentials are missing or wrong"))
            }
            Permission::Forbidden => Err(Problem::new(StatusCode::FORBIDDEN, "this caller may not do that")),
        }
    }

    async fn state(
        State(routes): State<Arc<Self>>,
        path: Result<Path<String>, PathRejection>,
        request: Parts,
    ) -> Answer {
        let Path(id) = path.map_err(Problem::bad_request)?;
        routes.authorize(&request, &id, None).await?;
        let Loaded { state, version } = routes.engine.load(&routes.aggregate, &id).await?;
        Ok(versioned(version, Item::new().with("state", to_value(&state)?)))
    }

    async fn events(
        State(routes): State<Arc<Self>>,
        path: Result<Path<(String, String)>, PathRejection>,
        request: Parts,
    ) -> Answer {
        #[derive(serde::Deserialize)]
        struct Paging {
            after: Option<u64>,
            limit: Option<u64>,
        }
        let Path((id, name)) = path.map_err(Problem::bad_request)?;
        let (stream, _) = routes.authorize(&request, &id, None).await?;
        let repository = Repository::new(&routes.engine, &routes.aggregate)?;
        if name != "events" || repository.spec.is_state_stored() {
            return Err(no_route());
        }
        let Query(Paging { after, limit }) =
            Query::try_from_uri(&request.uri).map_err(Problem::bad_request)?;
        let (after, limit) = (after.unwrap_or(0).min(i64::MAX as u64), limit.unwrap_or(100));
        if !(1..=LONGEST_PAGE).contains(&limit) {
            return Err(Problem::bad_request(format_args!("limit is 1 to {LONGEST_PAGE}")));
        }
        let page = repository.page(&stream, after, after + limit).await?;
        let end = after + page.len() as u64;
        let next = (end < repository.count(&stream).await?).then_some(end);
        let shown = page.iter().map(|event| routes.engine.app.shapes.lift(event).map(|event| shown(&event)));
        Ok(json(Item::new().with("events", shown.collect::<crate::Result<Vec<_>>>()?).with("next", next)))
    }

    async fn command(
        State(routes): State<Arc<Self>>,
        path: Result<Path<(String, String)>, PathRejection>,
        incoming: Incoming,
    ) -> Answer {
        let (Path((id, name)), (parts, body)) = (path.map_err(Problem::bad_request)?, incoming.into_parts());
        let plain = |name: &str| name.replace(['-', '_'], "").to_lowercase();
        let variants = names_of::<A::Command>().variants.unwrap_or_default().iter().copied();
        let variant =
            variants.filter(|known| plain(known) == plain(&name)).max_by_key(|known| *known == name);
        let (_, tags) = routes.authorize(&parts, &id, Some(variant.unwrap_or(&name))).await?;
        let variant =
            variant.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such command"))?;
        headers::require_json(&parts.headers)?;
        let fields = routes.read(body).await?;
        let command = from_variant(variant, &fields);
        let command = command.map_err(|error| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, error))?;

        let correlation_id = headers::single(&parts.headers, "X-Correlation-Id")?.map(Into::into);
        let request = Request {
            id: headers::single(&parts.headers, "Idempotency-Key")?.map(Into::into),
            as_sent: Some(Item::new().with(variant, fields).into()),
            pinned: headers::pinned_version(&parts.headers)?,
            ..Request::new(id, command).trace(Trace { correlation_id, cause_id: None, tags })
        };
        let has_key = request.id.is_some();
        let executed = routes.engine.execute(&routes.aggregate, request).await;
        let Executed { state, version, events, is_duplicate } =
            executed.map_err(|error| Problem::of_command(error, has_key))?;
        let events: Vec<_> = events.iter().map(shown).collect();
        let mut response =
            versioned(version, Item::new().with("state", to_value(&state)?).with("events", events));
        if is_duplicate {
            response.headers_mut().insert("idempotent-replayed", HeaderValue::from_static("true"));
        }
        Ok(response)
    }

    /// Numbers keep all their digits.
    async fn read(&self, body: axum::body::Body) -> Result<Value, Problem> {
        let (mut chunks, mut bytes, limit) = (body.into_data_stream(), Vec::new(), self.body_limit);
        while let Some(chunk) = chunks.next().await {
            bytes.extend_from_slice(&chunk.map_err(Problem::bad_request)?);
            if bytes.len() > limit {
                return Err(Problem::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format_args!("a body is at most {limit} bytes"),
                ));
            }
        }
        match str::from_utf8(&bytes).map_err(Problem::bad_request)?.trim_start_matches('\u{feff}').trim() {
            "" => Ok(Item::new().into()),
            text => Value::from_json(text)
                .map_err(|error| Problem::bad_request(format_args!("the body is no JSON: {error}"))),
        }
    }
}

fn no_route() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "there is no such route")
}

fn json(body: Item) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

fn versioned(version: u64, body: Item) -> Response {
    ([(header::ETAG, format!("\"{version}\""))], json(body.with("version", version))).into_response()
}

fn shown(event: &Event) -> Value {
    let item = Item::new().with("stream", event.stream.to_text()).with("version", event.version);
    let item = item
        .with("type", &*event.event_type)
        .with("data", event.data.clone())
        .with("at", event.at.map(|at| at.to_string()));
    let item = item.with("id", event.id.clone()).with("command_id", event.command_id.clone());
    item.with("correlation_id", event.correlation_id.clone()).with("cause_id", event.cause_id.clone()).into()
}
