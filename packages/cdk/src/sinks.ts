// The queues and buses that views publish to.

import { Stack, Token } from "aws-cdk-lib";
import { CfnEventBus } from "aws-cdk-lib/aws-events";
import type { IKey } from "aws-cdk-lib/aws-kms";
import { CfnQueue } from "aws-cdk-lib/aws-sqs";
import type { IConstruct } from "constructs";
import type { ViewsProps } from "./props";

export interface Sink {
  readonly arn: string;
  readonly key?: IKey;
}

/** All that are given, and not only those in use, since jobs outlive the view that made them. */
export function sinksOf(targets: string[], { queues = {}, buses = {} }: ViewsProps): Sink[] {
  const sinks = new Map<string, Sink>();
  for (const [name, queue] of Object.entries(queues)) {
    checkName("queueName", name, realName(queue, queue.queueName));
    sinks.set(`sqs:${name}`, { arn: queue.queueArn, key: queue.encryptionMasterKey });
  }
  for (const [name, bus] of Object.entries(buses)) {
    checkName("eventBusName", name, realName(bus, bus.eventBusName));
    sinks.set(`eventbridge:${name}`, { arn: bus.eventBusArn });
  }
  for (const target of targets.filter((one) => !sinks.has(one))) {
    const prop = target.startsWith("sqs:") ? "queues" : "buses";
    throw new Error(`a view publishes to \`${target}\`, which is not in \`${prop}\``);
  }
  return [...sinks.values()];
}

/** It is undefined if CloudFormation would make one up, and not a string if only CloudFormation can tell. */
function realName(sink: IConstruct, attribute: string): unknown {
  const resource = sink.node.defaultChild;
  if (resource instanceof CfnQueue) return Stack.of(sink).resolve(resource.queueName);
  if (resource instanceof CfnEventBus) return Stack.of(sink).resolve(resource.name);
  return Token.isUnresolved(attribute) ? null : attribute;
}

function checkName(prop: string, wanted: string, found: unknown): void {
  if (found === undefined || (typeof found === "string" && found !== wanted)) {
    throw new Error(`the function finds \`${wanted}\` by name, so that must be its ${prop}`);
  }
}
