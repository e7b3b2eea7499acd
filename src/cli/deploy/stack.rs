//! A CloudFormation stack, which may not exist yet.

use std::collections::HashSet;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_cloudformation::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_cloudformation::types::{self, Capability, Parameter, StackEvent, TemplateStage};
use serde_json::Value;

use super::problem::{Problems, Result, command_line, program};
use super::template::Parameters;
use crate::aws;
use crate::cli::output::{tell, tell_more};

pub(super) struct Stack {
    pub name: String,
    client: aws_sdk_cloudformation::Client,
}

/// A stack of rowfold's, as it is now.
pub(super) struct Deployed {
    pub status: String,
    pub parameters: Parameters,
    pub failure_bucket: Option<String>,
}

fn says<E: ProvideErrorMetadata, R>(failure: &SdkError<E, R>, words: &str) -> bool {
    failure.message().is_some_and(|message| message.contains(words))
}

fn status_of(stack: &types::Stack) -> String {
    stack.stack_status().map(ToString::to_string).unwrap_or_default()
}

impl Stack {
    pub fn new(config: &SdkConfig, name: &str) -> Self {
        Self { name: name.into(), client: aws_sdk_cloudformation::Client::new(config) }
    }

    fn error<E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        failure: &SdkError<E>,
    ) -> Problems {
        aws::error(format_args!("stack `{}`", self.name), failure).into()
    }

    async fn describe(&self) -> Result<Option<types::Stack>> {
        match self.client.describe_stacks().stack_name(&self.name).send().await {
            Ok(reply) => {
                Ok(reply.stacks.into_iter().flatten().find(|stack| status_of(stack) != "DELETE_COMPLETE"))
            }
            Err(failure) if says(&failure, "does not exist") => Ok(None),
            Err(failure) => Err(self.error(&failure)),
        }
    }

    /// Refuses a stack of this name that is not rowfold's.
    pub async fn deployed(&self) -> Result<Option<Deployed>> {
        let Some(stack) = self.describe().await? else { return Ok(None) };
        let pair = |found: &Parameter| {
            Some((found.parameter_key()?.into(), found.parameter_value().unwrap_or_default().into()))
        };
        let parameters = Parameters::from_iter(stack.parameters().iter().filter_map(pair));
        if !(parameters.contains_key("Store") && parameters.contains_key("CreateStore")) {
            return Err(Problems::new(format_args!(
                "stack `{}` exists and is not a rowfold stack; if CDK made it, use `cdk`",
                self.name
            )));
        }
        let bucket = stack.outputs().iter().find(|output| output.output_key() == Some("FailureBucket"));
        let failure_bucket = bucket.and_then(|output| output.output_value.clone());
        Ok(Some(Deployed { status: status_of(&stack), parameters, failure_bucket }))
    }

    /// The stack's parameters, which are none if it does not exist. Refuses one that cannot be updated.
    pub async fn parameters(&self) -> Result<Parameters> {
        let (Some(Deployed { status, parameters, .. }), name) = (self.deployed().await?, &self.name) else {
            return Ok(Parameters::new());
        };
        if status == "ROLLBACK_COMPLETE" {
            let failed = format_args!("stack `{name}` failed when it was created. Remove it first:");
            return Err(Problems::with_cure(failed, [command_line([&*program(), "destroy", name])]));
        }
        if !status.ends_with("_COMPLETE") {
            return Err(Problems::new(format_args!("stack `{name}` is {status}, and cannot be updated now")));
        }
        Ok(parameters)
    }

    /// The template as it was sent, or null if that was not JSON.
    pub async fn template(&self) -> Result<Value> {
        let request =
            self.client.get_template().stack_name(&self.name).template_stage(TemplateStage::Original);
        let reply = request.send().await.map_err(|failure| self.error(&failure))?;
        Ok(serde_json::from_str(reply.template_body().unwrap_or_default()).unwrap_or_default())
    }

    pub async fn apply(&self, template: &Value, parameters: &Parameters, exists: bool) -> Result<()> {
        let parameter =
            |(name, value)| Parameter::builder().parameter_key(name).parameter_value(value).build();
        let parameters = Some(Vec::from_iter(parameters.iter().map(parameter)));
        let capabilities = Some(vec![Capability::CapabilityIam, Capability::CapabilityAutoExpand]);
        let (earlier, body) = (self.event_ids().await?, template.to_string());
        if exists {
            let update = self.client.update_stack().stack_name(&self.name).template_body(body);
            match update.set_parameters(parameters).set_capabilities(capabilities).send().await {
                Err(failure) if says(&failure, "No updates are to be performed") => {
                    tell("note", "the stack is up to date");
                    return Ok(());
                }
                sent => drop(sent.map_err(|failure| self.error(&failure))?),
            }
        } else {
            let create = self.client.create_stack().stack_name(&self.name).template_body(body);
            let sent = create.set_parameters(parameters).set_capabilities(capabilities).send().await;
            sent.map_err(|failure| self.error(&failure))?;
        }
        self.wait_for(if exists { "UPDATE_COMPLETE" } else { "CREATE_COMPLETE" }, earlier).await
    }

    pub async fn delete(&self) -> Result<()> {
        let earlier = self.event_ids().await?;
        self.client
            .delete_stack()
            .stack_name(&self.name)
            .send()
            .await
            .map_err(|failure| self.error(&failure))?;
        self.wait_for("DELETE_COMPLETE", earlier).await
    }

    /// The latest events, oldest first.
    async fn events(&self) -> Result<Vec<StackEvent>> {
        match self.client.describe_stack_events().stack_name(&self.name).send().await {
            Ok(reply) => Ok(reply.stack_events.into_iter().flatten().rev().collect()),
            Err(failure) if says(&failure, "does not exist") => Ok(Vec::new()),
            Err(failure) => Err(self.error(&failure)),
        }
    }

    async fn event_ids(&self) -> Result<HashSet<Option<String>>> {
        Ok(self.events().await?.into_iter().map(|event| event.event_id).collect())
    }

    /// Shows how each resource ends, until the operation does.
    async fn wait_for(&self, wanted: &str, mut seen: HashSet<Option<String>>) -> Result<()> {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let status = self.describe().await?.as_ref().map_or("DELETE_COMPLETE".into(), status_of);
            for event in self.events().await? {
                let outcome = event.resource_status().map_or("", |status| status.as_str());
                if !outcome.ends_with("_IN_PROGRESS") && seen.insert(event.event_id.clone()) {
                    let [resource, reason] = [event.logical_resource_id(), event.resource_status_reason()]
                        .map(Option::unwrap_or_default);
                    tell_more(format!("{resource}: {outcome} {reason}").trim_end());
                }
            }
            if status == wanted {
                return Ok(());
            }
            if !status.ends_with("_IN_PROGRESS") {
                return Err(Problems::new(format_args!("stack `{}` is {status}", self.name)));
            }
        }
    }
}
