import { join } from "node:path";
import { CfnOutput, Duration, Names, RemovalPolicy, Stage } from "aws-cdk-lib";
import type { Alarm } from "aws-cdk-lib/aws-cloudwatch";
import type { ITable } from "aws-cdk-lib/aws-dynamodb";
import { Rule, RuleTargetInput, Schedule } from "aws-cdk-lib/aws-events";
import { LambdaFunction } from "aws-cdk-lib/aws-events-targets";
import type { Grant, IGrantable } from "aws-cdk-lib/aws-iam";
import * as lambda from "aws-cdk-lib/aws-lambda";
import { LogGroup } from "aws-cdk-lib/aws-logs";
import { BlockPublicAccess, Bucket, type IBucket } from "aws-cdk-lib/aws-s3";
import { Queue } from "aws-cdk-lib/aws-sqs";
import { Construct } from "constructs";
import { addRole, grantRows } from "./access";
import { addFunctionAlarms, addMappingAlarms } from "./alarms";
import { addDashboard } from "./dashboard";
import { makePackage } from "./program";
import type { ViewsProps } from "./props";
import { type Settings, settingsOf } from "./settings";
import { sinksOf } from "./sinks";
import { addMapping, keysOf, sourcesOf } from "./sources";
import { addStart } from "./start";
import { addStore } from "./store";

/** SQL views of DynamoDB tables, which a function fills and keeps up to date. */
export class Views extends Construct {
  /** The program for constructs that are given none. The Python package sets it to the one that pip installed. */
  public static defaultProgram?: string;

  /** The function. */
  public readonly handler: lambda.Function;
  /** The store, as the command line's `--store` takes it. */
  public readonly storeUrl: string;
  /** The table that readers use, unless the store is Postgres. */
  public readonly rowsTable?: ITable;
  /** Holds the records that Lambda gave up on, for `rowfold replay`. */
  public readonly failureBucket: IBucket;
  /** Every alarm, for actions of your own. */
  public readonly alarms: Alarm[];

  private readonly viewNames: string[];

  public constructor(scope: Construct, id: string, props: ViewsProps) {
    super(scope, id);
    const settings = settingsOf(props);
    const name = props.name ?? Names.uniqueResourceName(this, { maxLength: 64, separator: "-" });
    const store = addStore(this, name, props);
    const app = makePackage({
      program: props.program ?? Views.defaultProgram,
      sqlFile: props.sqlFile,
      // The program takes a zip that is there already, which makes the next synth quick.
      folder: join(Stage.of(this)?.assetOutdir ?? "cdk.out", ".rowfold"),
      keys: keysOf(props),
      include: props.postgres?.rootCertificate,
      binary: props.binary,
      arm64: props.architecture?.name === lambda.Architecture.ARM_64.name,
    });
    const [sources, sinks] = [sourcesOf(app.tables, props.tables), sinksOf(app.publish, props)];
    const [secret, hasJobs] = [props.postgres?.secret, app.runs_jobs || sinks.length > 0];

    const { failures, tasks, logs } = this.addSupport(name, settings);
    this.handler = new lambda.Function(this, "Function", {
      functionName: name,
      description: `rowfold, writing to ${store.tables.map((table) => table.tableName).join(" and ") || "Postgres"}`,
      code: lambda.Code.fromAsset(app.zip, { assetHash: app.digest }),
      runtime: lambda.Runtime.PROVIDED_AL2023,
      handler: "bootstrap",
      architecture: app.architecture === "arm64" ? lambda.Architecture.ARM_64 : lambda.Architecture.X86_64,
      memorySize: settings.memorySize,
      timeout: settings.timeout,
      role: addRole(this, { store, sources, sinks, secret, hasVpc: !!props.vpc, hasJobs, tasks, failures, logs }),
      logGroup: logs,
      vpc: props.vpc,
      vpcSubnets: props.vpcSubnets,
      securityGroups: props.securityGroups,
      environment: {
        ROWFOLD_STORE: store.url,
        // Secrets Manager may misread an ARN that lacks its last six characters.
        ...(secret && { ROWFOLD_PASSWORD_SECRET: secret.secretFullArn ?? secret.secretName }),
        ROWFOLD_SOURCES: sources
          .map((source) => `${source.name}=${source.table.tableName}`)
          .sort()
          .join(","),
        ROWFOLD_ON_POISON: settings.onPoison,
        ROWFOLD_LOG: settings.logLevel,
        ROWFOLD_TASK_QUEUE: tasks.queueUrl,
        ROWFOLD_AUTO_BACKFILL: `${settings.autoBackfill}`,
        ROWFOLD_BACKFILL_SEGMENTS: `${settings.backfillSegments}`,
        ROWFOLD_BACKFILL_MAX_UNITS: `${settings.backfillMaxUnits}`,
        ...(settings.vacuumOlderThan && { ROWFOLD_VACUUM_OLDER_THAN: settings.vacuumOlderThan }),
      },
    });

    const { functionName } = this.handler;
    this.alarms = addFunctionAlarms(this, functionName, hasJobs, settings);
    const start = addStart(this, this.handler, app.digest);
    for (const source of sources) {
      const mapping = addMapping(this, source, this.handler, failures, settings);
      mapping.node.addDependency(start);
      this.alarms.push(...addMappingAlarms(mapping, mapping.ref, settings));
    }
    // One task may take a whole invocation.
    new lambda.CfnEventSourceMapping(this, "TaskMapping", {
      functionName,
      eventSourceArn: tasks.queueArn,
      batchSize: 1,
    }).node.addDependency(start);
    const everyMinute = Schedule.rate(Duration.minutes(1));
    if (hasJobs || app.leaves_pending_work || settings.vacuumOlderThan) this.addRule("Sweep", everyMinute, "sweep");
    if (settings.autoBackfill) this.addRule("BackfillRule", everyMinute, "backfill");
    if (settings.auditSchedule) this.addRule("AuditRule", settings.auditSchedule, settings.audit);
    const dashboard = addDashboard(this, functionName).ref;
    const outputs = {
      Function: functionName,
      Store: store.url,
      FailureBucket: failures.bucketName,
      Dashboard: dashboard,
    };
    for (const [key, value] of Object.entries(outputs)) new CfnOutput(this, `${key}Output`, { value });

    this.storeUrl = store.url;
    this.rowsTable = store.tables[0];
    this.failureBucket = failures;
    this.viewNames = app.projections;
  }

  /**
   * Allows GetItem, BatchGetItem and Query on the table of rows.
   *
   * @param grantee The reader.
   * @param views The only views that it may read. With none, it may read them all.
   */
  public grantRead(grantee: IGrantable, ...views: string[]): Grant {
    if (!this.rowsTable) throw new Error("a Postgres store has no table to grant. Use the database's own GRANT");
    for (const view of views.filter((one) => !this.viewNames.includes(one))) {
      throw new Error(`the SQL stores no view \`${view}\`, only ${this.viewNames.join(", ")}`);
    }
    return grantRows(grantee, this.rowsTable, views);
  }

  private addSupport(name: string, settings: Settings) {
    // S3 is the only failure destination that keeps the records themselves.
    const failures = new Bucket(this, "FailureBucket", {
      blockPublicAccess: BlockPublicAccess.BLOCK_ALL,
      lifecycleRules: [{ expiration: Duration.days(30) }],
      removalPolicy: RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
    });
    // The function sends itself the parts of a backfill or an audit through this.
    const tasks = new Queue(this, "Tasks", {
      queueName: `${name}-tasks.fifo`,
      fifo: true,
      deliveryDelay: settings.backfillDelay,
      // It must outlast the longest invocation, or a task would come again while it runs.
      visibilityTimeout: Duration.minutes(16),
      // Audits wait for each other.
      retentionPeriod: Duration.hours(12),
    });
    const logs = new LogGroup(this, "Logs", {
      logGroupName: `/aws/lambda/${name}`,
      retention: settings.logRetention,
      removalPolicy: RemovalPolicy.DESTROY,
    });
    return { failures, tasks, logs };
  }

  private addRule(id: string, schedule: Schedule, command: string): void {
    const event = RuleTargetInput.fromObject({ rowfold: command });
    new Rule(this, id, { schedule, targets: [new LambdaFunction(this.handler, { event })] });
  }
}
