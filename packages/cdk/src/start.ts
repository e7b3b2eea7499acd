// Starts the function during a deploy, which fails if the function refuses its SQL, its store or its settings.

import { CustomResource, Duration } from "aws-cdk-lib";
import { PolicyDocument, PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import * as lambda from "aws-cdk-lib/aws-lambda";
import type { Construct } from "constructs";

const STARTER = `
import base64, hashlib, json, urllib.request

def start(name):
    import boto3, botocore.config
    # A sweep may be long. This leaves time to answer CloudFormation.
    config = botocore.config.Config(read_timeout=840, retries={"total_max_attempts": 1})
    reply = boto3.client("lambda", config=config).invoke(
        FunctionName=name, Payload='{"rowfold": "sweep"}', LogType="Tail")
    if "FunctionError" in reply:
        # Lambda reports only the exit status of a function that refuses to start. The reason is in its log.
        log = base64.b64decode(reply.get("LogResult", "")).decode(errors="replace")
        reasons = [line for line in log.splitlines() if "the function cannot run" in line]
        raise RuntimeError(" ".join(reasons[-1:] + [reply["Payload"].read().decode(errors="replace")]))

def handler(event, context):
    answer = {key: event[key] for key in ("StackId", "RequestId", "LogicalResourceId")}
    answer.update(Status="SUCCESS", PhysicalResourceId=event.get("PhysicalResourceId", "never-started"))
    if event["RequestType"] != "Delete":
        wanted = event["ResourceProperties"]
        # The id stands for what last started. A rollback to that is not checked, so it cannot get stuck here.
        digest = hashlib.sha256(json.dumps(wanted, sort_keys=True).encode()).hexdigest()
        try:
            if digest != answer["PhysicalResourceId"]:
                start(wanted["FunctionName"])
            answer["PhysicalResourceId"] = digest
        except Exception as error:
            # An answer may have 4096 bytes.
            reason = f"{wanted['FunctionName']} did not start: {error}".encode("ascii", "replace").decode()
            answer.update(Status="FAILED", Reason=reason[:1500])
    request = urllib.request.Request(
        event["ResponseURL"], json.dumps(answer).encode(), {"Content-Type": ""}, method="PUT")
    urllib.request.urlopen(request, timeout=30).close()
`;

/** Every mapping must depend on this. A filter narrowed for SQL that is then refused would drop changes for good. */
export function addStart(scope: Construct, handler: lambda.Function, digest: string): CustomResource {
  const invoke = new PolicyStatement({ actions: ["lambda:InvokeFunction"], resources: [handler.functionArn] });
  const starter = new lambda.Function(scope, "Starter", {
    description: "Starts rowfold's function during a deploy",
    code: lambda.Code.fromInline(STARTER),
    runtime: lambda.Runtime.PYTHON_3_13,
    handler: "index.handler",
    timeout: Duration.minutes(15),
    // It writes no log. Without this, CDK may add a group that outlives the stack.
    logGroup: handler.logGroup,
    role: new Role(scope, "StarterRole", {
      assumedBy: new ServicePrincipal("lambda.amazonaws.com"),
      inlinePolicies: { start: new PolicyDocument({ statements: [invoke] }) },
    }),
  });
  // These include what the app adds to the function later.
  const { environment, memorySize, timeout, vpcConfig } = handler.node.defaultChild as lambda.CfnFunction;
  const start = new CustomResource(scope, "Start", {
    resourceType: "Custom::RowfoldStart",
    serviceToken: starter.functionArn,
    properties: {
      FunctionName: handler.functionName,
      Code: digest,
      Settings: { environment, memorySize, timeout, vpcConfig },
    },
  });
  // With its parts, such as the rules of its security group.
  start.node.addDependency(handler);
  return start;
}
