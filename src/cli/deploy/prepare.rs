//! All that a deploy finds out before it changes anything.

use std::collections::BTreeSet;

use super::code::{Code, Place};
use super::problem::{Problems, Result};
use super::stack::Stack;
use super::streams::{self, Stream};
use super::template::{Parameters, Template, members};
use super::{keys, postgres, sinks};
use crate::cli::args::{Deploy, Options};
use crate::cli::check::{self, Checked};
use crate::cli::session::{Session, Tables};
use crate::config::Url;
use crate::store::state_table;
use crate::{App, aws};

pub(super) struct Deployment {
    /// It has the settings that the function will have.
    pub session: Session,
    pub checked: Checked,
    /// False for a database that only the function can reach.
    pub reaches_store: bool,
    pub stack: Stack,
    pub template: Template,
    pub streams: Vec<Stream>,
    pub code: Code,
    pub place: Place,
    /// Empty if there is no stack yet.
    pub previous: Parameters,
    /// All but the streams' ARNs.
    parameters: Parameters,
}

/// An option that is left out must not turn a stack to other tables, such as another stage's.
fn with_bindings_kept(mut options: Options, stack: &str, previous: &Parameters) -> Options {
    let url = |table: &str| format!("dynamodb://{table}");
    let given = |option: Option<String>| option.filter(|text| !text.trim().is_empty());
    options.store = given(options.store).or(store_of(previous)).or(Some(url(stack)));
    options.events = given(options.events).or(members(previous, "EventsTable").next().map(url));
    if options.source.iter().all(|binding| binding.trim().is_empty()) {
        options.source = members(previous, "Sources").map(Into::into).collect();
    }
    options
}

/// The store that a stack fills, as a URL.
pub(super) fn store_of(parameters: &Parameters) -> Option<String> {
    let postgres = parameters.get("PostgresUrl").filter(|url| !url.is_empty()).cloned();
    postgres.or(parameters.get("Store").map(|table| format!("dynamodb://{table}")))
}

impl Deployment {
    pub async fn prepare(options: &Options, app: App, deploy: &Deploy) -> Result<Self> {
        if options.no_publish {
            return Err(Problems::new(
                "the function publishes whatever its views say, so --no-publish cannot apply",
            ));
        }
        let (template, stack) = (Template::new()?, Stack::new(&aws::config().await?, &deploy.stack));
        let previous = stack.parameters().await?;
        let session = Session::new(with_bindings_kept(options.clone(), &stack.name, &previous))?;
        let config = &session.config;
        let not_a_table = |option: &str| Problems::new(format_args!("{option}: expected dynamodb://TABLE"));
        let (table, credentials) = match &config.store {
            Url::DynamoDb(table) => (Some(table), None),
            Url::Postgres(postgres) => (None, Some(postgres.credentials())),
            _ => return Err(Problems::new("--store: expected dynamodb://TABLE or postgres://...")),
        };
        let events = config
            .events
            .as_ref()
            .map(|url| url.table().ok_or_else(|| not_a_table("--events")))
            .transpose()?;
        // A database may move to another host, and only its owner knows whether it is still the same.
        let is_same = |own: &String| own.strip_prefix("dynamodb://") == table.map(String::as_str);
        if let Some(own) = store_of(&previous).filter(|own| !is_same(own)) {
            let name = &stack.name;
            return Err(Problems::new(format_args!(
                "stack `{name}` fills {own}; a new store needs a new stack"
            )));
        }
        let on_poison = options.on_poison.as_ref().map(|policy| policy.trim().to_lowercase());
        let on_poison =
            on_poison.filter(|policy| !policy.is_empty()).map(|policy| ("OnPoison".into(), policy));
        let mut parameters =
            template.settings(&Vec::from_iter(deploy.set.iter().cloned().chain(on_poison)), &previous)?;
        let architecture = previous.get("Architecture").map_or("x86_64", String::as_str);
        let mut code = Code::for_app(&app, options, &deploy.function, architecture)?;
        credentials.map_or(Ok(()), |credentials| postgres::pack(credentials, &mut code))?;
        parameters.extend(postgres::network(deploy, &previous)?);

        let app = session.with_views(app)?;
        let found = postgres::store_exists(config, &parameters).await?;
        let checked = check::check_on(&session, app, Tables::Needed, found == Some(true)).await?;
        let (Checked { engine, store_exists, feeds }, clients) = (&checked, config.aws().await?);
        let streams = streams::find(&clients.1, feeds, events).await?;
        // Jobs outlive the view that made them, so a stack keeps the sweep and the sinks that it has had.
        let mut sinks = Vec::from_iter(members(&previous, "SinkArns").map(|arn| Ok(arn.to_owned())));
        for target in BTreeSet::from_iter(engine.app.views.iter().filter_map(|view| view.publish.as_deref()))
        {
            sinks.push(sinks::arn_of(&clients.0, target).await);
        }
        let has_jobs = engine.app.has_jobs() || previous.get("RunsJobs").is_some_and(|had| had == "true");
        let is_viewed =
            |stream: &&Stream| engine.router.tables.iter().any(|table| table.real_name == stream.table);
        let viewed = streams.iter().filter(is_viewed).filter_map(|stream| stream.description.table_arn());
        let sources = config.sources.iter().map(|(name, table)| format!("{name}={table}"));
        let place = code.place(&clients.0, &stack.name, deploy.bucket.as_deref()).await?;
        let secret = match credentials {
            Some(credentials) => postgres::find_secret(&clients.0, credentials, &previous).await?,
            None => None,
        };
        let creates_store = table.is_some() && !store_exists;
        if creates_store && engine.app.row_layout.is_some() {
            return Err(Problems::new(
                "the app keeps its rows in a table of yours; give that as --store, and run `init` on it first",
            ));
        }
        let derived = [
            ("Architecture", code.architecture.into()),
            ("CodeBucket", place.bucket.clone()),
            ("CodeKey", place.key.clone()),
            // Tables that outlived an earlier stack, or that `init` made, are used as they are.
            ("CreateStore", previous.get("CreateStore").cloned().unwrap_or(creates_store.to_string())),
            ("EventsTable", events.unwrap_or_default().into()),
            ("LeavesPendingWork", engine.router.may_leave_pending_work().to_string()),
            ("PostgresUrl", credentials.and(session.options.store.clone()).unwrap_or_default().trim().into()),
            ("SecretArn", secret.as_ref().map(|(arn, _)| arn.clone()).unwrap_or_default()),
            ("RunsJobs", has_jobs.to_string()),
            ("SinkArns", Vec::from_iter(BTreeSet::from_iter(Problems::gather(sinks)?)).join(",")),
            ("SourceTableArns", Vec::from_iter(viewed).join(",")),
            ("Sources", Vec::from_iter(sources).join(",")),
            ("Store", table.map_or("postgres", String::as_str).into()),
        ];
        parameters.extend(derived.map(|(name, value)| (name.to_owned(), value)));
        let of_store = table.map(|table| [table.clone(), state_table(table)]);
        let tables = streams.iter().map(|stream| &stream.table).chain(of_store.iter().flatten());
        let tables = tables.map(String::as_str).chain(events).collect();
        parameters.extend(keys::grants(clients, tables, secret, &parameters).await?);
        let reaches_store = found.is_some();
        Ok(Self {
            session,
            checked,
            reaches_store,
            stack,
            template,
            streams,
            code,
            place,
            previous,
            parameters,
        })
    }

    pub fn parameters(&self) -> Parameters {
        let arns = Vec::from_iter(self.streams.iter().map(|stream| &*stream.arn)).join(",");
        self.parameters.clone().into_iter().chain([("StreamArns".into(), arns)]).collect()
    }

    /// The generations of the stages that have been fed before, and whose stream this deploy maps anew. Nothing
    /// says what they have missed meanwhile.
    pub async fn stages_with_a_gap(&self) -> Result<Vec<u64>> {
        let (engine, mut generations) = (&self.checked.engine, Vec::new());
        let catalog = engine.registry.catalog().await?;
        for Stream { table, arn, to_turn_on, .. } in &self.streams {
            let name = engine.router.name_of(table);
            let is_new = members(&self.previous, "StreamArns").all(|mapped| mapped != arn);
            if to_turn_on.is_some() || (is_new && catalog.feeds.contains_key(name)) {
                generations.extend(catalog.stages_fed_by(name));
            }
        }
        Ok(generations)
    }

    /// Whether the function backfills views by itself.
    pub fn backfills(&self) -> bool {
        self.template.value(&self.parameters, "AutoBackfill") == "true"
    }

    pub fn number(&self, setting: &str) -> u64 {
        self.template.number(&self.parameters, setting)
    }
}
