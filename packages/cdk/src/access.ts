// What the function may do, and what a reader may. infra/template.yaml gives the reason for each odd statement.

import { Stack } from "aws-cdk-lib";
import type { ITable } from "aws-cdk-lib/aws-dynamodb";
import { Grant, type IGrantable, PolicyDocument, PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { ILogGroup } from "aws-cdk-lib/aws-logs";
import type { IBucket } from "aws-cdk-lib/aws-s3";
import type { ISecret } from "aws-cdk-lib/aws-secretsmanager";
import type { IQueue } from "aws-cdk-lib/aws-sqs";
import type { Construct } from "constructs";
import type { Sink } from "./sinks";
import type { Source } from "./sources";
import type { Store } from "./store";

export interface Needs {
  readonly store: Store;
  readonly sources: Source[];
  readonly sinks: Sink[];
  readonly secret?: ISecret;
  readonly hasVpc: boolean;
  readonly hasJobs: boolean;
  readonly tasks: IQueue;
  readonly failures: IBucket;
  readonly logs: ILogGroup;
}

const READ = ["GetItem", "BatchGetItem", "Query"];
const STORE = ["DescribeTable", ...READ, "Scan", "PutItem", "DeleteItem", "ConditionCheckItem"];
const NETWORK = [
  "CreateNetworkInterface",
  "DescribeNetworkInterfaces",
  "DescribeSubnets",
  "DeleteNetworkInterface",
  "AssignPrivateIpAddresses",
  "UnassignPrivateIpAddresses",
];

const of = (service: string, actions: string[]) => actions.map((action) => `${service}:${action}`);
const via = (service: string) => ({ StringLike: { "kms:ViaService": `${service}.*.amazonaws.com` } });
const keyArns = (keys: (IKey | undefined)[]) => keys.flatMap((key) => (key ? [key.keyArn] : []));

export function addRole(scope: Construct, needs: Needs): Role {
  const { store, sources, sinks, secret, failures } = needs;
  const { partition, region, account } = Stack.of(scope);
  const policy = new PolicyDocument();
  const allow = (sid: string, actions: string[], resources: string[], conditions?: Record<string, unknown>) => {
    if (resources.length > 0) policy.addStatements(new PolicyStatement({ sid, actions, resources, conditions }));
  };
  const viewed = sources.map((source) => source.table);
  const arns = (tables: ITable[]) => tables.map((table) => table.tableArn);

  allow("Store", of("dynamodb", STORE), arns(store.tables));
  if (secret) {
    // A secret that is imported by name has an ARN without the six characters at its end.
    allow("Secret", ["secretsmanager:GetSecretValue"], [secret.secretFullArn ?? `${secret.secretArn}-??????`]);
    allow("SecretKey", ["kms:Decrypt"], keyArns([secret.encryptionKey]), via("secretsmanager"));
  }
  if (needs.hasVpc) allow("Network", of("ec2", NETWORK), ["*"]);
  allow("SourceTables", of("dynamodb", ["DescribeTable", "Scan", "BatchGetItem"]), arns(viewed));
  if (needs.hasJobs)
    allow("FindBuses", ["events:DescribeEventBus"], [`arn:${partition}:events:${region}:${account}:*`]);
  allow(
    "Sinks",
    ["sqs:GetQueueUrl", "sqs:SendMessage*", "events:PutEvents"],
    sinks.map((sink) => sink.arn),
  );
  const tableKeys = keyArns([...viewed, ...store.tables].map((table) => table.encryptionKey));
  allow("TableKeys", ["kms:Decrypt"], tableKeys, via("dynamodb"));
  allow("QueueKeys", ["kms:Decrypt", "kms:GenerateDataKey"], keyArns(sinks.map((sink) => sink.key)), via("sqs"));
  const streams = sources.map((source) => source.streamArn);
  allow("Streams", of("dynamodb", ["DescribeStream", "GetRecords", "GetShardIterator"]), streams);
  allow("ListStreams", ["dynamodb:ListStreams"], ["*"]);
  allow("ListMappings", ["lambda:ListEventSourceMappings"], ["*"]);
  const queueing = of("sqs", ["SendMessage", "ReceiveMessage", "DeleteMessage", "GetQueueAttributes"]);
  allow("Tasks", queueing, [needs.tasks.queueArn]);
  allow("Failures", ["s3:PutObject", "s3:ListBucket"], [failures.bucketArn, failures.arnForObjects("*")], {
    StringEquals: { "s3:ResourceAccount": account },
  });
  allow("Logs", ["logs:CreateLogStream", "logs:PutLogEvents"], [needs.logs.logGroupArn]);

  const assumedBy = new ServicePrincipal("lambda.amazonaws.com");
  return new Role(scope, "Role", { assumedBy, inlinePolicies: { rowfold: policy } });
}

/** With no views, the grant is for all of them. */
export function grantRows(grantee: IGrantable, rows: ITable, views: string[]): Grant {
  if (rows.encryptionKey) {
    const resourceArns = [rows.encryptionKey.keyArn];
    Grant.addToPrincipal({ grantee, actions: ["kms:Decrypt"], resourceArns, conditions: via("dynamodb") });
  }
  // A pattern of `VIEW*` would take in every view whose name starts with this one's.
  const keys = views.flatMap((view) => [view, `${view}#*`, `${view}:top`, `${view}:top#*`]);
  const conditions = keys.length > 0 ? { "ForAllValues:StringLike": { "dynamodb:LeadingKeys": keys } } : undefined;
  return Grant.addToPrincipal({ grantee, actions: of("dynamodb", READ), resourceArns: [rows.tableArn], conditions });
}
