//! `deploy` and `destroy`, for the CloudFormation stack of infra/template.yaml. Each first finds out all that it
//! needs, and changes nothing if that fails. `package` serves the CDK construct and the Terraform module.

mod apply;
mod code;
mod destroy;
mod fill;
mod keys;
mod package;
mod plan;
mod postgres;
mod prepare;
mod problem;
mod sinks;
mod stack;
mod streams;
mod template;

use destroy::Removal;
use prepare::Deployment;
use problem::{Problems, Result};

use super::Exit;
use super::args::{Deploy, Package};
use super::output::tell;
use super::session::Session;
use crate::App;

pub(super) async fn run(session: &Session, app: App, deploy: Deploy) -> Exit {
    let deployment = match Deployment::prepare(&session.options, app, &deploy).await {
        Ok(deployment) => deployment,
        Err(problems) => return refused(&problems),
    };
    if deploy.plan {
        return ended(plan::print(&deployment).await);
    }
    match apply::confirm(&deployment) {
        Ok(()) => ended(apply::run(deployment, !deploy.no_wait).await),
        Err(problems) => refused(&problems),
    }
}

pub(super) async fn package(session: &Session, app: App, package: Package) -> Exit {
    match package::run(session, app, package).await {
        Ok(()) => Exit::Done,
        Err(problems) => {
            problems.print();
            Exit::Refused
        }
    }
}

pub(super) async fn destroy(session: &Session, stack: &str, delete_rows: bool) -> Exit {
    match Removal::confirm(session, stack, delete_rows).await {
        Ok(removal) => ended(removal.run(session).await),
        Err(problems) => refused(&problems),
    }
}

fn refused(problems: &Problems) -> Exit {
    problems.print();
    tell("note", "nothing was changed");
    if problems.is_transient { Exit::Failed } else { Exit::Refused }
}

fn ended(result: Result<()>) -> Exit {
    Exit::failed_if(result.inspect_err(Problems::print).is_err())
}
