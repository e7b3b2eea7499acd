//! `verify`, `repair` and `rebuild`.

use super::Exit;
use super::args::Verify;
use super::check::replaces;
use super::output::{counted, escape, progress, tell};
use super::session::{Session, Tables, stream_of, warn_unless_live};
use crate::history::{Audit, AuditOptions, Cause, Drift, Finding};
use crate::inspect::resolve_key;
use crate::registry::Role;
use crate::{App, Engine, Item, Result, Value};

async fn open(session: &Session, app: App, name: Option<String>) -> Result<(Engine, Vec<String>)> {
    let app = session.with_views(app)?;
    let mut names: Vec<String> =
        name.map_or_else(|| app.names().map(Into::into).collect(), |name| vec![name]);
    names.iter().try_for_each(|name| app.target(name).map(drop))?;
    let has_view = app.views.iter().any(|view| names.iter().any(|name| view.name == name));
    let engine =
        session.engine(app, Role::Inspector, if has_view { Tables::Needed } else { Tables::Unread }).await?;
    // With nothing else to audit they stay, and are refused. Otherwise this would succeed having checked nothing.
    let has_others = names.iter().any(|name| !replaces(&engine, name));
    for skipped in names.extract_if(.., |name| has_others && replaces(&engine, name)) {
        tell("note", format_args!("`{skipped}` is being replaced, and is left out"));
    }
    Ok((engine, names))
}

async fn options(session: &Session, engine: &Engine, args: &Verify) -> Result<AuditOptions> {
    let mut options =
        args.max_units.into_iter().fold(AuditOptions::default().hold(args.hold), AuditOptions::max_units);
    let Some(name) = &args.name else { return Ok(options) };
    if let Some(stream) = &args.stream {
        options = options.stream(stream_of(engine, name, stream)?);
    }
    if !args.key.is_empty() {
        let shape = session.running(engine, name).await?.find(name).map(|stage| stage.outline.shape());
        options = options.key(resolve_key(engine.reader(), (name, shape.as_ref()), &args.key).await?.values);
    }
    Ok(options)
}

async fn watched(name: &str, audit: impl Future<Output = Result<Audit>>) -> Result<Audit> {
    let _bar = progress(None).with_message(name.to_owned());
    Box::pin(audit).await
}

/// A key or a stream that was mistyped must not pass for a clean one.
fn warn_if_missed(options: &AuditOptions, audit: &Audit) {
    if options.is_partial() && audit.checked == 0 {
        tell("warning", "no row has that key or stream, and the source calls for none");
    }
}

pub(super) async fn verify(session: &Session, app: App, args: Verify) -> Result<Exit> {
    let ((engine, names), mut exit) = (open(session, app, args.name.clone()).await?, Exit::Done);
    let options = options(session, &engine, &args).await?;
    for name in &names {
        let audit = watched(name, engine.verify_with(name, args.settle, &options)).await?;
        print(session, &engine, name, &audit, false).await?;
        warn_if_missed(&options, &audit);
        warn_unless_live(&engine, name).await?;
        exit = exit.max(Exit::failed_if(!audit.is_clean()));
    }
    if exit != Exit::Done {
        for status in engine.status().await?.iter().filter(|status| names.contains(&status.name)) {
            if let held @ 1.. = status.halted + status.parked {
                let inputs = counted(held, "input");
                tell(
                    "note",
                    format_args!(
                        "`{}` has {inputs} halted or parked, which shows as lag; `parked` says why",
                        status.name
                    ),
                );
            }
        }
    }
    Ok(exit)
}

pub(super) async fn repair(session: &Session, app: App, args: Verify) -> Result<Exit> {
    let ((engine, names), mut exit) = (open(session, app, args.name.clone()).await?, Exit::Done);
    let options = options(session, &engine, &args).await?;
    session.announce_targets(&engine, |view| names.iter().any(|name| name == view));
    for name in &names {
        let audit = watched(name, engine.repair_with(name, &options)).await?;
        print(session, &engine, name, &audit, true).await?;
        warn_if_missed(&options, &audit);
        exit = exit.max(Exit::failed_if(audit.refused + audit.unchecked > 0));
    }
    // Removing a damaged ledger entry for one projection leaves the others of its table in need of repair.
    for name in engine.app.names() {
        let is_asked = names.iter().any(|asked| asked == name) && !options.is_partial();
        if is_asked
            && exit == Exit::Done
            && super::session::state_of(&engine, name)
                .await?
                .is_some_and(|(state, _)| state != Default::default())
        {
            print(session, &engine, name, &watched(name, engine.repair_with(name, &options)).await?, true)
                .await?;
        }
        exit = exit.max(Exit::failed_if(!warn_unless_live(&engine, name).await? && is_asked));
    }
    Ok(exit)
}

pub(super) async fn rebuild(session: &Session, app: App, name: &str, stream: Option<String>) -> Result<Exit> {
    let (engine, _) = open(session, app, Some(name.into())).await?;
    let stream = stream.map(|stream| stream_of(&engine, name, &stream)).transpose()?;
    let mut audit = watched(name, engine.rebuild(name, stream.as_ref())).await?;
    // That rows differ is the point of a rebuild, and no news.
    audit.findings.retain(|finding| matches!(finding.cause, Cause::Refused(_)));
    print(session, &engine, name, &audit, true).await?;
    Ok(Exit::failed_if(audit.refused + audit.unchecked > 0))
}

fn words(finding: &Finding) -> (&'static str, &'static str, &str) {
    let drift = match finding.drift {
        Drift::Missing => "missing",
        Drift::Extra => "extra",
        Drift::Different => "different",
        Drift::Bookkeeping => "bookkeeping",
    };
    match &finding.cause {
        Cause::Lag if finding.drift == Drift::Missing => {
            (drift, "lag", "a change is late or was never delivered, or its checkpoint was deleted")
        }
        Cause::Lag => (drift, "lag", "a change is late, or was never delivered"),
        Cause::Damage => (drift, "damage", "it is not as the engine left it"),
        Cause::Refused(reason) => (drift, "refused", reason),
    }
}

async fn print(
    session: &Session,
    engine: &Engine,
    name: &str,
    audit: &Audit,
    was_mended: bool,
) -> Result<()> {
    let rejected = super::warnings::rejected(engine, name).await?;
    let (out, Audit { checked, drifted, refused, findings, behind, unchecked, unchecked_keys }) =
        (&session.out, audit);
    if session.options.json {
        let finding = |finding: &Finding| {
            let (drift, cause, reason) = words(finding);
            let line = Item::new()
                .with("key", &finding.key)
                .with("drift", drift)
                .with("cause", cause)
                .with("reason", reason);
            line.with("expected", finding.expected.clone()).with("actual", finding.actual.clone()).into()
        };
        let line = Item::new()
            .with("name", name)
            .with("checked", *checked)
            .with("drifted", *drifted)
            .with("refused", *refused)
            .with("rejected", rejected);
        let line = line
            .with("mended", if was_mended { drifted - refused } else { 0 })
            .with("behind", *behind)
            .with("unchecked", *unchecked);
        let line = line.with("unchecked_keys", unchecked_keys.iter().map(Value::from).collect::<Vec<_>>());
        out.line(line.with("findings", findings.iter().map(finding).collect::<Vec<Value>>()));
        return out.finish();
    }
    let wrong = if was_mended { "mended" } else { "wrong" };
    let remarks = [
        (drifted - refused, wrong),
        (*refused, "refused"),
        (*behind, "behind in the feed"),
        (*unchecked, "unchecked"),
    ];
    let remarks: Vec<_> = remarks
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    let left_out = (rejected > 0).then(|| format!("; {} left out", counted(rejected, "rejected input")));
    out.line(format_args!(
        "{name}: {}, {}{}",
        counted(*checked, "row"),
        if remarks.is_empty() { "clean".into() } else { remarks.join(", ") },
        left_out.unwrap_or_default()
    ));
    for finding in findings {
        let (drift, cause, reason) = words(finding);
        let is_refused = matches!(finding.cause, Cause::Refused(_));
        let (label, cause) = if is_refused { (cause, String::new()) } else { (drift, format!("{cause}: ")) };
        out.line(escape(&format!("  {label} {} ({cause}{reason})", finding.key)));
        for (side, row) in [("expected", &finding.expected), ("actual  ", &finding.actual)] {
            row.iter().filter(|_| finding.expected != finding.actual).for_each(|row| {
                out.line(escape(&format!(
                    "    {side} {}",
                    Item::from_iter(row.sorted().into_iter().map(|(name, value)| (name, value.clone())))
                )))
            });
        }
    }
    unchecked_keys.iter().for_each(|key| {
        out.line(escape(&format!(
            "  unchecked {key} (it kept changing; raise --hold, or try again when its traffic pauses)"
        )))
    });
    out.finish()
}
