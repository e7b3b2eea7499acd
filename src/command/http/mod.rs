//! An aggregate over HTTP, as an axum router. `lambda_http::run` serves the same router on Lambda.
//!
//! | Route | Does |
//! |---|---|
//! | `POST /{id}/{command}` | Executes the variant of that name, with the JSON body as its fields. `?wait_for=NAME` waits for a projection |
//! | `GET /{id}` | Gives `state` and `version`, now or with `?version=N` then |
//! | `GET /{id}/events` | Gives a page of `events`, and the `after` for the `next`. It takes `after`, `limit`, `type`, `from`, `before` and `order` |
//! | `GET /openapi.json` | Describes these, [if you ask for that](Routes::openapi) |
//!
//! Versions are ETags, which `If-Match` pins. `Idempotency-Key` is the command's id.

mod headers;
#[cfg(feature = "schemars")]
mod openapi;
mod problem;
mod query;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::rejection::PathRejection;
use axum::extract::{NestedPath, Path, Request as Incoming, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use problem::Problem;

use super::repository::Repository;
use super::{Aggregate, Concurrency, EventPage, Executed, Loaded, Request, stream_of};
use crate::projection::TAGS;
use crate::value::{from_variant, names_of, to_value};
use crate::{Engine, Event, Item, StreamId, Trace, Value};

const DEFAULT_BODY_LIMIT: usize = 256 * 1024;
const DEFAULT_PATIENCE: Duration = Duration::from_secs(5);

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
    patience: Duration,
    shows_tags: bool,
    description: Option<serde_json::Value>,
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
        Self {
            engine,
            aggregate,
            authorizer,
            body_limit: DEFAULT_BODY_LIMIT,
            patience: DEFAULT_PATIENCE,
            shows_tags: false,
            description: None,
        }
    }

    /// The most bytes in a command's body: 256 KB by default.
    pub fn body_limit(self, bytes: usize) -> Self {
        Self { body_limit: bytes, ..self }
    }

    /// For how long a command with `?wait_for=` waits: 5 seconds by default. After that its answer is 202.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Has events show their [tags](Trace::tags) with their other metadata. Those often say who has asked, so by
    /// default they are left out.
    pub fn show_tags(self) -> Self {
        Self { shows_tags: true, ..self }
    }

    fn shown(&self, events: Vec<Event>) -> Vec<Value> {
        let without_tags = |mut event: Event| {
            if !self.shows_tags {
                event.meta.remove(TAGS);
            }
            shown(&event)
        };
        events.into_iter().map(without_tags).collect()
    }

    /// Serves a description of the routes at `GET /openapi.json`, to anyone. That path then reads no stream.
    #[cfg(feature = "schemars")]
    pub fn openapi(self) -> Self
    where
        A: Aggregate<Command: schemars::JsonSchema, State: schemars::JsonSchema>,
    {
        Self { description: Some(openapi::describe::<A>(&self.aggregate.spec())), ..self }
    }

    /// The router.
    pub fn into_router(mut self) -> Router {
        let mut router = Router::new();
        if let Some(description) = self.description.take() {
            router = router
                .route("/openapi.json", get(async move |request: Parts| described(description, &request)));
        }
        (router.route("/{id}", get(Self::state)).route("/{id}/{name}", get(Self::events).post(Self::command)))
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
        let Loaded { state, version } = match query::read::<query::OfState>(&request)?.version {
            Some(version) => routes.engine.load_at(&routes.aggregate, &id, version).await?,
            None => routes.engine.load(&routes.aggregate, &id).await?,
        };
        Ok(versioned(version, Item::new().with("state", to_value(&state)?)))
    }

    async fn events(
        State(routes): State<Arc<Self>>,
        path: Result<Path<(String, String)>, PathRejection>,
        request: Parts,
    ) -> Answer {
        let Path((id, name)) = path.map_err(Problem::bad_request)?;
        let (stream, _) = routes.authorize(&request, &id, None).await?;
        let repository = Repository::new(&routes.engine, &routes.aggregate)?;
        if name != "events" || repository.spec.is_state_stored() {
            return Err(no_route());
        }
        let query = query::read::<query::OfEvents>(&request)?.into_query()?;
        let EventPage { events, next } = routes.engine.events(&stream, &query).await?;
        Ok(json(Item::new().with("events", routes.shown(events)).with("next", next)))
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
        if request.pinned.is_none()
            && Repository::new(&routes.engine, &routes.aggregate)?.concurrency(&request.command)?
                == Concurrency::Pinned
        {
            let detail = "this command needs If-Match, or `If-None-Match: *` for a new stream";
            return Err(Problem::new(StatusCode::PRECONDITION_REQUIRED, detail));
        }
        let (has_key, awaited) = (request.id.is_some(), routes.awaited(&parts)?);
        let executed = routes.engine.execute(&routes.aggregate, request).await;
        routes.answer(executed.map_err(|error| Problem::of_command(error, has_key))?, awaited).await
    }

    /// The projection to wait for. It is checked before the command is run.
    fn awaited(&self, request: &Parts) -> Result<Option<String>, Problem> {
        let Some(name) = query::read::<query::OfCommand>(request)?.wait_for else { return Ok(None) };
        if self.aggregate.spec().is_state_stored() {
            return Err(Problem::bad_request("no projection takes the events of a state-stored aggregate"));
        }
        self.engine.check_can_wait_for(&name)?;
        Ok(Some(name))
    }

    /// The command is committed, so a wait that fails is no error. That would invite the caller to send it again.
    async fn answer(&self, executed: Executed<A::State>, awaited: Option<String>) -> Answer {
        let mut status = StatusCode::OK;
        if let Some(name) = awaited
            && let Err(error) = self.engine.wait_for(&name, &executed, self.patience).await
        {
            tracing::info!(%error, "a command is answered before its projection has it");
            status = StatusCode::ACCEPTED;
        }
        let Executed { state, version, events, is_duplicate, place } = executed;
        let body = Item::new().with("state", to_value(&state)?).with("events", self.shown(events));
        let body = body.with_present([("position", place.map(|place| place.position()).into())]);
        let mut response = (status, versioned(version, body)).into_response();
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

/// Its paths start where the router has been nested.
fn described(mut description: serde_json::Value, request: &Parts) -> Response {
    let base = request.extensions.get::<NestedPath>().map_or("/", NestedPath::as_str);
    description["servers"] = serde_json::json!([{ "url": base }]);
    ([(header::CONTENT_TYPE, "application/json")], description.to_string()).into_response()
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
    let item = item
        .with("meta", event.meta.clone())
        .with("schema_version", event.schema_version)
        .with("is_erased", event.is_erased);
    let item = item.with("id", event.id.clone()).with("command_id", event.command_id.clone());
    item.with("correlation_id", event.correlation_id.clone()).with("cause_id", event.cause_id.clone()).into()
}
